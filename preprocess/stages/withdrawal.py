"""Deleting a row from a clip list withdraws that clip: it is wiped from every set that shows a person."""

from pathlib import Path

from smarthome.preprocess.catalog.recordings import Catalog
from smarthome.preprocess.io.atomic import sole_writer
from smarthome.preprocess.io.errors import first_few, log
from smarthome.preprocess.records import Record
from smarthome.preprocess.shards.inventory import Inventory, take_inventory
from smarthome.preprocess.shards.purge import purge

from . import STAGES, stage_named


def purge_withdrawn(catalog: Catalog, dataset_folder: Path) -> None:
    if not catalog.dataset.list_id:
        return  # in a download, a file that is gone may only be on an unplugged disk
    listed = {recording.id: {clip.id for clip in recording.clips} for recording in catalog.recordings}

    def is_withdrawn(record: Record) -> bool:
        return not listed.get(record.id, set()).issuperset(clip.id for clip in record.clips)

    for stage in STAGES:
        for folder in sorted((dataset_folder / stage).glob("*/")):
            inventory = take_inventory(folder)
            records = [record for shard in inventory.shards for record in shard.records]
            withdrawn = sorted({clip.id for r in records for clip in r.clips if clip.id not in listed.get(r.id, ())})
            if withdrawn and stage_named(stage).shows_people and _is_of(catalog, inventory):
                with sole_writer(folder):
                    purge(folder, take_inventory(folder), is_withdrawn)
                log.warning(f"Purged {len(withdrawn):,} clips that left the list from {folder}: {first_few(withdrawn)}")


def _is_of(catalog: Catalog, inventory: Inventory) -> bool:
    """Lists of one name in two folders share a dataset's name, but must leave each other's sets alone."""
    list_id = (inventory.header or inventory.shards[0].header).dataset.list_id
    if list_id:
        return list_id == catalog.dataset.list_id
    stored = {record.id for shard in inventory.shards for record in shard.records}
    return any(recording.id in stored for recording in catalog.recordings)
