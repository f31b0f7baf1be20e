"""Lists what a set's folder really holds, which can be more than its index names."""

import os
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from smarthome.core.errors import SmarthomeError
from smarthome.preprocess import migrations
from smarthome.preprocess.catalog.forgotten import require_forget_finished
from smarthome.preprocess.records import Contents, Header, Record

from .format import INDEX, DamagedFileError, get_header, get_json, group_of, opened, read_index, shard_files
from .storage import read_array


@dataclass(frozen=True)
class Shard:
    name: str
    header: Header
    records: list[Record]  # as the index has them, where it names them; a recording may have several
    groups: set[str]  # all that it holds, also of a recording that failed half-way


@dataclass
class Inventory:
    header: Header | None = None  # None: the index is missing or damaged
    contents: Contents = field(default_factory=lambda: Contents("unfinished"))
    shards: list[Shard] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)

    def records(self, settings: dict[str, Any] | None = None) -> list[Record]:
        """Returns what is stored, or what is stored with these settings. What the index names comes first."""
        found = [r for shard in self.shards if settings in (None, shard.header.settings) for r in shard.records]
        named = {(record.shard, record.id) for record in (*self.contents.records, *self.contents.unlisted)}
        return sorted(found, key=lambda record: (record.shard, record.id) not in named)

    def is_of_list(self, folder: Path, place: str, recordings: Container[str]) -> bool:
        """Returns whether the set was made from the clip list at `place`.

        Lists of one name in two folders share a dataset's name, but must leave each other's sets alone. Where the set's
        own list is unknown or has moved, the recordings that they have in common decide.
        """
        dataset = (self.header or self.shards[0].header).dataset
        former = dataset.list_place
        if former == place:
            return True
        if not dataset.listing:  # a built-in dataset of this name
            return False
        if former and Path(os.path.normpath(folder.resolve().parents[1] / former)).exists():
            return False
        return any(record.id in recordings for shard in self.shards for record in shard.records)


def take_inventory(folder: Path) -> Inventory:
    """Returns what a set's folder holds. A file that the system cannot read just now is an error, and not damaged."""
    try:
        inventory = Inventory(*read_index(folder)) if (folder / INDEX).exists() else Inventory()
    except DamagedFileError:
        inventory = Inventory(damaged=[folder / INDEX])
    return with_shards(inventory, folder)


def with_shards(inventory: Inventory, folder: Path) -> Inventory:
    """Adds the folder's shards to an inventory that has only its index. The records named there are not held twice."""
    indexed = defaultdict(list)
    for record in (*inventory.contents.records, *inventory.contents.unlisted):
        indexed[record.shard].append(record)
    for path in shard_files(folder):
        try:
            with opened(path) as file:
                header, records = get_header(file), get_json(file, "records", list[Record])
                groups = {f"clips/{name}" for name in file.get("clips", ())}
        except DamagedFileError:
            inventory.damaged.append(path)
            continue
        migrations.upgrade_records(header, records)
        named = {record.id for record in indexed[path.name]}
        others = [record for record in records if record.id not in named]
        inventory.shards.append(Shard(path.name, header, indexed[path.name] + others, groups))
    return inventory


def stored_header(folder: Path) -> Header | None:
    """Returns the header of the set in `folder`, or None if it has no sound index."""
    if (folder / INDEX).exists():
        with suppress(DamagedFileError), opened(folder / INDEX) as index:
            return get_header(index)
    return None


def stored_anywhere(shards: Path, stage: str, settings: dict[str, Any]) -> Iterator[tuple[Path, Record]]:
    """Yields each result that a stage has stored with these settings, in any set of any dataset, with its folder."""
    for holder in (stage, *migrations.FORMER_HOLDERS.get(stage, ())):
        for index in sorted(shards.absolute().glob(f"*/{holder}/*/{INDEX}")):
            try:
                require_forget_finished(index.parents[2])
                header, contents = read_index(index.parent)
            except SmarthomeError:
                continue  # it may be somebody else's, or damaged
            records = [*contents.records, *contents.unlisted]
            if holder != stage:
                records = migrations.poses_in_skeletons(header, records, settings)
            elif header.settings != settings:
                continue
            yield from ((index.parent, record) for record in records)


def is_intact(folder: Path, record: Record) -> bool:
    """Returns whether the record's checksums hold, by reading all its arrays a chunk at a time."""
    try:
        with opened(folder / record.shard) as file:
            names = set(map(group_of, (record.id, *record.facts)))  # it is stored whole, or by clip
            for group in (file[name] for name in names if name in file):
                for key in (key for key in group if group[key].size):
                    for chunk in group[key].iter_chunks():
                        read_array(group, key, chunk[0])
    except DamagedFileError:
        return False
    return True
