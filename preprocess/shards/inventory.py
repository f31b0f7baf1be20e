"""What a set's folder really holds, which can be more than its index lists."""

import os
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

from smarthome.preprocess.records import Contents, Header, Record

from .format import INDEX, DamagedFileError, get_header, get_json, group_of, opened, read_index, shard_files
from .storage import read_array


@dataclass(frozen=True)
class Shard:
    name: str
    header: Header
    records: list[Record]  # as the index has them, where it lists them
    has_leftovers: bool  # arrays of a recording that failed half-way


@dataclass
class Inventory:
    header: Header | None = None  # None: the index is missing or damaged
    contents: Contents = field(default_factory=lambda: Contents("unfinished"))
    shards: list[Shard] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)

    def unlisted(self) -> list[str]:
        """The recordings that are stored, but are no longer part of the set."""
        stored = {record.id for shard in self.shards for record in shard.records}
        return sorted(stored - {record.id for record in self.contents.records})

    def is_of_list(self, folder: Path, place: str, recordings: Container[str]) -> bool:
        """Lists of one name in two folders share a dataset's name, but must leave each other's sets alone.

        Where the set's own list is unknown or has moved, recordings in common tell.
        """
        former = (self.header or self.shards[0].header).dataset.list_place
        if former == place:
            return True
        if former and Path(os.path.normpath(folder.resolve().parents[1] / former)).exists():
            return False
        return any(record.id in recordings for shard in self.shards for record in shard.records)


def take_inventory(folder: Path) -> Inventory:
    """A file that the system cannot read just now is an error, and is never taken for damaged."""
    inventory = Inventory()
    try:
        if (folder / INDEX).exists():
            inventory.header, inventory.contents = read_index(folder)
    except DamagedFileError:
        inventory.damaged.append(folder / INDEX)
    indexed = {(record.shard, record.id): record for record in inventory.contents.records}
    for path in shard_files(folder):
        try:
            with opened(path) as file:
                header, records = get_header(file), get_json(file, "records", list[Record])
                groups = {f"clips/{name}" for name in file.get("clips", ())}
        except DamagedFileError:
            inventory.damaged.append(path)
            continue
        leftovers = groups.difference(*map(groups_of, records))
        current = [indexed.get((path.name, record.id), record) for record in records]
        inventory.shards.append(Shard(path.name, header, current, bool(leftovers)))
    return inventory


def groups_of(record: Record) -> set[str]:
    """Where its arrays may lie: under its own id, or under those of its clips."""
    return {group_of(name) for name in (record.id, *record.facts)}


def is_intact(folder: Path, record: Record) -> bool:
    """Reads every array of the record, a chunk at a time, which checks its checksums."""
    try:
        with opened(folder / record.shard) as file:
            for group in (file[name] for name in groups_of(record) if name in file):
                for key, array in ((key, group[key]) for key in group):
                    for chunk in array.iter_chunks() if array.size else ():
                        read_array(group, key, chunk[0])
    except DamagedFileError:
        return False
    return True
