"""Where a dataset and its prepared sets lie."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.datasets import open_catalog
from smarthome.preprocess.catalog.recordings import Catalog, dataset_name, is_clip_list
from smarthome.preprocess.io.errors import log
from smarthome.preprocess.io.sources import place_from
from smarthome.preprocess.shards.format import set_folder
from smarthome.preprocess.skeletons.settings import ReadingOptions

from .withdrawal import purge_withdrawn


@dataclass(frozen=True, kw_only=True)
class Workspace:
    dataset: str = "smarthome"
    data: Path = Path("data")
    shards: Path = Path("shards")
    jobs: int | None = None  # None: every core

    def set_folder(self, stage: str, name: str) -> Path:
        return set_folder(self.shards, dataset_name(self.dataset), stage, name)

    def catalog(self, reading: ReadingOptions, skeletons: bool = True) -> Catalog:
        return open_catalog(
            self.dataset,
            self.data,
            source=reading.source,
            layout=reading.layout,
            frame_rate=reading.fps,
            skeletons=skeletons,
        )

    def catalog_to_prepare(self, reading: ReadingOptions, skip_bad: bool, skeletons: bool = True) -> Catalog:
        """The whole catalog, after wiping from the dataset's sets any clips that have left its list."""
        catalog = self.catalog(reading, skeletons)
        for cause in catalog.damaged_archives:
            if not skip_bad:
                raise SmarthomeError(f"{cause}. It may hold clips: mend or move it, or add --skip-bad")
            log.warning(f"Skipped {cause}")
        if is_clip_list(self.dataset):  # in a download, a file that is gone may only be on an unplugged disk
            folder = self.shards / dataset_name(self.dataset)
            place = place_from(folder.resolve(), Path(self.dataset).resolve())
            catalog = replace(catalog, dataset=msgspec.structs.replace(catalog.dataset, list_place=place))
            purge_withdrawn(catalog, folder)
        return catalog
