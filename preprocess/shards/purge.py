"""Removing recordings from a set's files. HDF5 does not wipe what it deletes, so a shard is written anew."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from smarthome.preprocess.records import Record

from .format import opened, shard_sizes, write_index
from .inventory import Inventory, Shard, groups_of
from .writer import new_shard


def purge(folder: Path, inventory: Inventory, is_unwanted: Callable[[Record], bool]) -> None:
    """The caller holds the folder. After a kill at any point, the index still names whole shards."""
    contents = inventory.contents
    for shard in inventory.shards:
        wanted = [record for record in shard.records if not is_unwanted(record)]
        if wanted and len(wanted) == len(shard.records) and not shard.has_leftovers:
            continue
        moved = {record.id: record for record in _copied(folder, shard, wanted)} if wanted else {}
        if inventory.header and any(record.shard == shard.name for record in contents.records):
            after = (moved.get(record.id) if record.shard == shard.name else record for record in contents.records)
            records = [record for record in after if record]
            contents = replace(contents, records=records, shard_bytes=shard_sizes(folder, records))
            write_index(folder, inventory.header, contents)
        (folder / shard.name).unlink()


def _copied(folder: Path, shard: Shard, records: list[Record]) -> list[Record]:
    with new_shard(folder, shard.header) as copy, opened(folder / shard.name) as file:
        for record in records:
            for name in sorted(name for name in groups_of(record) if name in file):
                copy.copy_group(file[name])
            copy.records.append(replace(record, shard=copy.name))
    return copy.records
