"""From `--dataset` to its catalog."""

from dataclasses import replace
from pathlib import Path

from smarthome.preprocess.io.errors import log

from .clip_list import read_clip_list
from .manifest_scan import scan_download
from .recordings import Catalog, dataset_name, is_clip_list


def open_catalog(
    dataset: str,
    data: Path,
    *,
    source: str | None = None,
    layout: str | None = None,
    frame_rate: float | None = None,
    skeletons: bool = True,
) -> Catalog:
    dataset_name(dataset)
    if is_clip_list(dataset):
        catalog = read_clip_list(Path(dataset))
    else:
        catalog = scan_download(dataset, data, source, skeletons, frame_rate)
    for note in catalog.notes:
        log.warning(note)
    return replace(catalog, layout=layout or catalog.layout, frame_rate=frame_rate or catalog.frame_rate)
