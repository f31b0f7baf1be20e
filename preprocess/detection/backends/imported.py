"""`--boxes`: boxes that some other detector found."""

import numpy as np

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.recordings import Recording
from smarthome.preprocess.detection.box_files import box_file_for, find_box_files, read_boxes
from smarthome.preprocess.detection.settings import DetectionSettings
from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.io.sources import Source

from .given import GivenBoxes

_SPARE_FRAMES = 2  # decoders differ by this much in how many frames they get from a file


class ImportedBoxes(GivenBoxes):
    file_kind = "box"

    def verify(self, settings: DetectionSettings, resources: Resources) -> None:
        if not resources.boxes:
            raise SmarthomeError("these boxes were first imported; pass their folder with --boxes")

    def companions(self, recordings: list[Recording], resources: Resources) -> list[Source | None]:
        files = find_box_files(resources.boxes) if resources.boxes else {}
        return [recording.video and box_file_for(files, recording.id, recording.video) for recording in recordings]

    def read(self, file: Source, frames: int) -> dict[int, np.ndarray]:
        found = read_boxes(file)
        if max(found, default=0) >= frames + _SPARE_FRAMES:
            raise SmarthomeError(f"has boxes up to frame {max(found)}, but its video has {frames} frames")
        return {frame: rows for frame, rows in found.items() if frame < frames}


IMPORTED_BOXES = ImportedBoxes("imported")
