"""One video with its detections, from which crops are cut on demand."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from smarthome.data_manifests import Layout
from smarthome.preprocess.detection.schema import Detections
from smarthome.preprocess.detection.tracking import actor_boxes, occupied_frames
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.skeletons.schema import Skeleton
from smarthome.preprocess.timing import Span
from smarthome.preprocess.video import decoding

from .cutting import Crops, crop_spans
from .settings import CropSettings


@dataclass(frozen=True)
class CropRecording:
    video: Source
    settings: CropSettings
    detections: Detections
    figures: tuple[Skeleton, Layout] | None = None  # what `--privacy avatar` draws

    @property
    def times_s(self) -> np.ndarray:
        return self.detections.times_s

    def occupied(self) -> np.ndarray:
        return occupied_frames(self.detections)

    def flags(self) -> list[str]:
        actors = actor_boxes(self.detections, self.settings.track, self.settings.people)
        return ["no-person"] if np.isnan(actors).all() else []

    def clips(self, spans: Sequence[Span]) -> Iterator[Crops]:
        """Each span's crops, as soon as its last frame has been decoded."""
        return self.pieces(spans, most_frames=None)

    def pieces(self, spans: Sequence[Span], most_frames: int | None) -> Iterator[Crops]:
        """The same in runs of a few frames, so that a long span is never held in memory."""
        with errors_about(self.video):
            frames = decoding.read_frames(self.video)
            yield from crop_spans(frames, self.detections, spans, self.settings, self.figures, most_frames)
