"""The commands of smarthome-prep that write sets."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smarthome.data_manifests import LAYOUTS

from .common import dataset_options, detector_file_options, device_option, layout_options, together

if TYPE_CHECKING:
    from smarthome.preprocess.catalog.recordings import Catalog
    from smarthome.preprocess.shards.build import BuildOptions

Given = dict[str, Any]

source_option = click.option(
    "--source", metavar="v1.1|v1.2", help="The release of the skeletons, where there are several."
)
_writing_options = together(
    click.option("--name", help="The set's name, in place of the usual one."),
    click.option("--overwrite", is_flag=True, help="Replace a set of this name that has other settings."),
    click.option("--skip-bad", is_flag=True, help="Finish the set without the files that cannot be read."),
    click.option("--shard-mb", type=click.FloatRange(0, min_open=True), default=256, help="A shard ends at this size."),
    click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster, which must share the file system."),
)
_detector_options = together(
    click.option(
        "--detector", type=click.Choice(["maskrcnn", "detectron2", "detr", "ssd", "pose"]), help="[default: maskrcnn]"
    ),
    detector_file_options,
    click.option("--every-frame", is_flag=True, help="Detect on every frame at full resolution, as the paper does."),
    click.option("--resolution", type=click.IntRange(32, 4096), help="The shorter side that the detector sees."),
    device_option,
    source_option,
)


def catalog_from(given: Given, skeletons: bool = True) -> "Catalog":
    from smarthome.preprocess.catalog.datasets import open_catalog

    catalog = open_catalog(
        given["dataset"],
        given["data"],
        source=given["source"],
        layout=given.get("layout"),
        frame_rate=given.get("fps"),
        skeletons=skeletons,
    )
    for cause in catalog.damaged_archives if "skip_bad" in given else ():  # check lists them itself
        if not given["skip_bad"]:
            raise click.ClickException(f"{cause}. It may hold clips: mend or move it, or add --skip-bad")
        click.echo(f"Skipped {cause}", err=True)
    return catalog


def _build_options(given: Given) -> "BuildOptions":
    from smarthome.preprocess.shards.build import BuildOptions
    from smarthome.preprocess.shards.workers import Workers

    return BuildOptions(
        workers=Workers(given["jobs"], given["scheduler"]),
        overwrite=given["overwrite"],
        skip_bad=given["skip_bad"],
        shard_bytes=int(given["shard_mb"] * 2**20),
    )


def _folder(given: Given, stage: str, name: str) -> Path:
    from smarthome.preprocess.catalog.recordings import dataset_name
    from smarthome.preprocess.shards.format import set_folder

    return set_folder(given["shards"], dataset_name(given["dataset"]), stage, name)


def _report(folder: Path) -> None:
    from smarthome.reports.summaries import describe_set

    click.echo(describe_set(folder))


@click.command()
@dataset_options()
@click.option("--rotate", is_flag=True, help="Normalise the view.")
@click.option(
    "--view", type=click.Choice(["paper", "literal", "ntu", "shoulders"]), help="Implies --rotate.  [default: paper]"
)
@source_option
@layout_options
@click.option("--map-to", type=click.Choice(list(LAYOUTS)), help="Store this layout's joints, matched by name.")
@_writing_options
def skeletons(rotate: bool, view: str | None, map_to: str | None, **given: Any) -> None:
    """Read skeletons, and optionally turn them to face the camera."""
    from smarthome.preprocess.stages.skeletons import build_skeletons, skeleton_settings

    catalog = catalog_from(given)
    settings = skeleton_settings(catalog, view or ("paper" if rotate else None), map_to)
    folder = _folder(given, "skeletons", given["name"] or settings.default_name)
    build_skeletons(catalog, settings, folder, _build_options(given))
    _report(folder)


def _detector_name(given: Given) -> str:
    name = "imported" if given["boxes"] else given["detector"] or "maskrcnn"
    if given["boxes"] and given["detector"]:
        raise click.UsageError("--boxes takes the place of --detector; pass one of them")
    if name in ("imported", "pose") and (given["weights"] or given["resolution"]):
        raise click.UsageError("--weights and --resolution are for the neural detectors")
    if given["config"] and name != "detectron2":
        raise click.UsageError("--config is for --detector detectron2")
    return name


def _detect(given: Given, catalog: "Catalog", folder: Path, keep_settings: bool = False) -> None:
    from smarthome.preprocess.detection.finding import DetectorFiles
    from smarthome.preprocess.stages.detections import build_detections, detection_settings, stored_settings

    paths = [given[key] and given[key].absolute() for key in ("weights", "config", "boxes")]
    files = DetectorFiles(paths[0], paths[1], paths[2], given["device"])
    settings = (keep_settings and stored_settings(folder)) or detection_settings(
        _detector_name(given), files, given["every_frame"], given["resolution"], catalog.skeleton_source
    )
    build_detections(catalog, settings, files, folder, _build_options(given))


@click.command()
@dataset_options()
@_detector_options
@_writing_options
def detect(**given: Any) -> None:
    """Find the people in each video. Every candidate is kept; crops chooses the actor."""
    detector = _detector_name(given)
    folder = _folder(given, "detections", given["name"] or detector)
    _detect(given, catalog_from(given, skeletons=detector == "pose"), folder)
    _report(folder)


@click.command()
@dataset_options()
@click.option("--mode", type=click.Choice(["full", "frame"]), default="full", help="One square a clip, or one a frame.")
@click.option("--track", type=click.Choice(["follow", "top"]), default="follow", help="top is the paper's way.")
@click.option("--people", type=click.IntRange(1), help="Actors to keep in the crop.  [default: the dataset's, or 1]")
@click.option("--size", type=click.IntRange(16, 2048), default=256, help="The side of the stored frames.")
@click.option("--margin", type=click.FloatRange(0, 10), help="Added to the side.  [default: full 0, frame 0.2]")
@click.option("--min-side", type=click.IntRange(0, 8192), default=0, metavar="PX", help="The smallest square to cut.")
@click.option("--privacy", type=click.Choice(["blur", "avatar"]), help="Hide people before anything is stored.")
@click.option("--detections", metavar="SET", help="Use this detections set as it is.")
@_detector_options
@click.option("--layout", type=click.Choice(list(LAYOUTS)), help="The joints of .npy skeletons, for avatars.")
@_writing_options
def crops(detections: str | None, margin: float | None, people: int | None, **given: Any) -> None:
    """Cut squares around the actor, after running detect if its boxes are missing."""
    from smarthome.preprocess import open_shards
    from smarthome.preprocess.settings import CropSettings, DetectionSettings
    from smarthome.preprocess.shards.build import BadClipsError
    from smarthome.preprocess.stages.crops import build_crops
    from smarthome.preprocess.stages.detections import stored_settings

    detector = _detector_name(given)
    boxes = _folder(given, "detections", detections or detector)
    tuning = ["source"] if detector == "pose" else ["weights", "config", "every_frame", "resolution"]
    tuned = any(given[key] for key in tuning)
    if not given["source"] and (former := stored_settings(boxes)):
        given["source"] = former.source or None
    catalog = catalog_from(given, skeletons=(detector == "pose" and not detections) or given["privacy"] == "avatar")
    if not detections:
        with suppress(BadClipsError):  # the others are still cropped, and these are then reported
            _detect(given, catalog, boxes, keep_settings=not tuned)
    found = open_shards(boxes)
    settings = CropSettings(
        people=people or catalog.dataset.people or 1,
        margin={"full": 0.0, "frame": 0.2}[given["mode"]] if margin is None else margin,
        detection=DetectionSettings(**found.header.settings),
        **{key: given[key] for key in ("mode", "track", "size", "min_side", "privacy")},
    )
    folder = _folder(given, "crops", given["name"] or settings.default_name)
    build_crops(catalog, settings, found, folder, _build_options(given))
    _report(folder)
