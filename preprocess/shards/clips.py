"""The clips that `open_shards` hands out. Arrays are read on first use."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from smarthome.data_manifests import LAYOUTS
from smarthome.preprocess.detection.schema import Detections
from smarthome.preprocess.records import ClipInfo, Header, Record
from smarthome.preprocess.skeletons.schema import Skeleton
from smarthome.preprocess.skeletons.views import normalise
from smarthome.preprocess.timing import Span
from smarthome.preprocess.video.jpeg import decode_frames

from .format import naming_damage
from .storage import Stored


class Clip:
    def __init__(self, folder: Path, header: Header, record: Record, info: ClipInfo) -> None:
        self.id, self.label, self.subject, self.camera = info.id, info.label, info.subject, info.camera
        self.info, self.record, self.header = info, record, header
        self.span: Span = (info.start_s, info.end_s)
        self.stored = Stored(folder / record.shard, info.id if header.stage == "crops" else record.id)

    @property
    def flags(self) -> list[str]:
        return self.record.facts_of(self.id).flags

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r}, label={self.label!r})"


class SkeletonClip(Clip):
    @cached_property
    def _whole(self) -> tuple[Skeleton, bool]:
        arrays, attributes = self.stored.load()
        return Skeleton(**arrays), bool(attributes.get("centre"))

    def window(self, span: Span) -> Skeleton:
        """A span of an untrimmed recording, normalised as a trimmed clip would be."""
        whole, centre = self._whole
        settings = self.header.settings
        return normalise(whole.cut(span), LAYOUTS[settings["layout"]], settings["view"], centre)

    def segment(self, info: ClipInfo) -> Skeleton:
        """Any clip of the same recording, without reading the recording again."""
        return self.window((info.start_s, info.end_s)) if self.record.untrimmed else self._whole[0]

    @cached_property
    def skeleton(self) -> Skeleton:
        return self.segment(self.info)

    @property
    def recording_times_s(self) -> np.ndarray:
        """The whole recording's clock, on which spans are given."""
        return self._whole[0].times_s

    @property
    def times_s(self) -> np.ndarray:
        return self.skeleton.times_s

    @property
    def joints(self) -> np.ndarray:
        return self.skeleton.joints

    @property
    def present(self) -> np.ndarray:
        return self.skeleton.present

    @property
    def confidence(self) -> np.ndarray:
        return self.skeleton.confidence

    @property
    def joints_px(self) -> np.ndarray | None:
        return self.skeleton.joints_px


def load_detections(stored: Stored) -> Detections:
    return Detections(**stored.load()[0])


class DetectionClip(Clip):
    @cached_property
    def detections(self) -> Detections:
        return load_detections(self.stored).cut(self.span)

    @property
    def times_s(self) -> np.ndarray:
        return self.detections.times_s

    @property
    def candidates(self) -> np.ndarray:
        return self.detections.candidates

    @property
    def examined(self) -> np.ndarray:
        return self.detections.examined


class CropClip(Clip):
    @cached_property
    def times_s(self) -> np.ndarray:
        return self.stored.array("times_s")

    @cached_property
    def windows(self) -> np.ndarray:
        return self.stored.array("windows")

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.stored.array("jpeg_bytes"), dtype=np.int64)])

    def frames(self, indices: Sequence[int] | np.ndarray | slice) -> np.ndarray:
        """uint8 (n, size, size, 3), RGB. Indices may repeat, and come in any order."""
        offsets, everything = self._offsets, np.arange(len(self._offsets) - 1)
        chosen = everything[indices if isinstance(indices, slice) else np.asarray(indices, np.intp)]
        wanted, jpegs = np.unique(chosen), dict[int, memoryview]()
        # One read for each run of nearby frames costs less than one for each frame.
        for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > 4) + 1) if len(wanted) else []:
            start = offsets[run[0]]
            data = self.stored.array("jpeg", slice(start, offsets[run[-1] + 1])).data
            jpegs |= {index: data[offsets[index] - start : offsets[index + 1] - start] for index in run.tolist()}
        with naming_damage(self.stored.path):
            return decode_frames(jpegs, chosen.tolist(), self.header.settings["size"])


CLIP_TYPES: dict[str, type[Clip]] = {"skeletons": SkeletonClip, "detections": DetectionClip, "crops": CropClip}
