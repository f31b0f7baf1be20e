"""Back ends whose boxes are read from a file, so that no network runs."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.detection.schema import Detections, collect
from smarthome.preprocess.detection.settings import DetectionSettings
from smarthome.preprocess.detection.tracking import loses_someone
from smarthome.preprocess.detection.watching import GivenBoxesWatch, needs_watching
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.video import decoding

from .base import Backend


class GivenBoxes(Backend):
    file_kind: ClassVar[str]

    @abstractmethod
    def read(self, file: Source, video: decoding.Survey) -> dict[int, np.ndarray]:
        """Rows of x0, y0, x1, y1, score, by frame, in the pixels of the frames."""

    def boxes_in(self, video: decoding.Survey, companion: Source) -> Detections:
        """Without motion."""
        with errors_about(companion):
            return collect(video.times_s, video.display.size, self.read(companion, video))

    def detect(
        self, video: Source, companion: Source | None, settings: DetectionSettings, resources: Resources
    ) -> Detections:
        if companion is None:
            raise SmarthomeError(f"{video}: has no {self.file_kind} file")
        detections = self.boxes_in(decoding.survey(video), companion)
        if not needs_watching(detections) and not loses_someone(detections):
            return detections  # so the video need not be decoded at all
        watch = GivenBoxesWatch(detections)
        decoded = decoding.survey_by_decoding(video, watch.see)
        if not np.array_equal(decoded.times_s, detections.times_s):  # damage has put the boxes on other frames
            watch = GivenBoxesWatch(self.boxes_in(decoded, companion))
            decoding.survey_by_decoding(video, watch.see)
        return watch.result()
