"""Back ends whose boxes are read from a file, so that no network runs."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

import numpy as np

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.detection.motion import MotionLog
from smarthome.preprocess.detection.schema import Detections, collect
from smarthome.preprocess.detection.settings import DetectionSettings
from smarthome.preprocess.detection.tracking import loses_someone
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.video import decoding

from .base import Backend


class GivenBoxes(Backend):
    file_kind: ClassVar[str]

    @abstractmethod
    def read(self, file: Source, frames: int) -> dict[int, np.ndarray]:
        """Rows of x0, y0, x1, y1, score, by frame."""

    def detect(
        self, video: Source, companion: Source | None, settings: DetectionSettings, resources: Resources
    ) -> Detections:
        if companion is None:
            raise SmarthomeError(f"{video}: has no {self.file_kind} file")
        times_s, size = decoding.scan(video)
        with errors_about(companion):
            found = self.read(companion, len(times_s))
        detections = collect(times_s, size, found)
        if not loses_someone(detections):
            return detections  # so the video need not be decoded at all
        motion = MotionLog()
        for frame in decoding.read_frames(video, draft=True):
            motion.see(frame)
        return replace(detections, motion=motion.rows())
