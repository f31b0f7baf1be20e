"""Choosing among a dataset's prepared sets, and refusing those that are partial or stale."""

from pathlib import Path

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.recordings import dataset_name, listing_of
from smarthome.preprocess.io.errors import first_few
from smarthome.preprocess.shards.format import INDEX, read_index, set_folder, set_names
from smarthome.preprocess.shards.reader import ShardSet, open_shards

_COMMANDS = {"skeletons": "skeletons --rotate", "detections": "detect", "crops": "crops --mode full"}


def choose_set(shards: Path, dataset: str, stage: str, named: str | None, preferred: str) -> Path:
    """The named set; without a name, the preferred one, or else the only one."""
    name = dataset_name(dataset)
    names = set_names(shards, name, stage)
    if not names:
        raise SmarthomeError(
            f"{shards / name}: has no {stage}. Run: smarthome-prep {_COMMANDS[stage]} --dataset {dataset}"
        )
    chosen = named or (names[0] if len(names) == 1 else preferred)
    if chosen not in names:
        raise SmarthomeError(f"{shards / name / stage}: has no set {chosen}. Pass --{stage} {'|'.join(names)}")
    return set_folder(shards, name, stage, chosen)


def open_complete_set(shards: Path, dataset: str, stage: str, named: str | None, preferred: str) -> ShardSet:
    clips = open_shards(choose_set(shards, dataset, stage, named, preferred))
    if clips.header.dataset.listing != listing_of(dataset):
        raise SmarthomeError(
            f"{dataset}: has changed since {clips.folder} was prepared. Repeat the command that prepared it"
        )
    return require_complete(clips)


def require_complete(clips: ShardSet) -> ShardSet:
    if clips.contents.state != "finished":
        raise SmarthomeError(
            f"{clips.folder}: unfinished, as {first_few(clips.contents.unreadable)} could not be read. "
            "Mend or remove those files and prepare it again, or prepare it with --skip-bad"
        )
    boxes = clips.folder.parents[1] / "detections" / clips.header.boxes_from
    if clips.header.boxes_from and (boxes / INDEX).exists():
        current = {record.id: record.facts[record.id].content for record in read_index(boxes)[1].records}
        if stale := [
            name for name, record in clips.records.items() if record.depends.partition(":")[0] != current.get(name)
        ]:
            raise SmarthomeError(f"{clips.folder}: the boxes of {first_few(stale)} have changed since. Run crops again")
    return clips
