"""Deleting a row from a clip list withdraws that clip: it is wiped from every set that shows a person."""

from functools import partial
from pathlib import Path

from smarthome.preprocess.catalog.recordings import Catalog
from smarthome.preprocess.io.atomic import sole_writer
from smarthome.preprocess.io.errors import first_few, log
from smarthome.preprocess.records import Record
from smarthome.preprocess.shards.inventory import take_inventory
from smarthome.preprocess.shards.purge import purge

from . import STAGES, stage_named


def purge_withdrawn(catalog: Catalog, dataset_folder: Path) -> None:
    listed = {recording.id: {clip.id for clip in recording.clips} for recording in catalog.recordings}

    for name, stage in ((name, stage_named(name)) for name in STAGES if (dataset_folder / name).exists()):
        is_withdrawn = partial(_is_withdrawn, listed, stage.clip_type.stored_by_clip)
        for folder in sorted((dataset_folder / name).glob("*/")) if stage.shows_people else ():
            inventory = take_inventory(folder)
            withdrawn = sorted({r.id for shard in inventory.shards for r in shard.records if is_withdrawn(r)})
            if withdrawn and inventory.is_of_list(folder, catalog.dataset.list_place, listed):
                with sole_writer(folder):
                    purge(folder, take_inventory(folder), is_withdrawn)
                log.warning(f"Purged from {folder} what left the list: {first_few(withdrawn)}")


def _is_withdrawn(listed: dict[str, set[str]], stored_by_clip: bool, record: Record) -> bool:
    if record.id not in listed:
        return True
    return stored_by_clip and any(clip.id not in listed[record.id] for clip in record.clips)
