"""Running a detector on few frames: a regular beat, then more wherever the picture or the boxes change."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from smarthome.preprocess.video.decoding import Frame

from . import boxes
from .motion import MotionLog, changed, without_specks
from .schema import CONFIDENT, Detections, collect

# RGB images of one size in; for each, rows of x0, y0, x1, y1, score in its pixels.
Detector = Callable[[list[np.ndarray]], list[np.ndarray]]

_BEAT_S = 1.5
_SHORTEST_SPLIT_S = 0.5
_SAME_PLACE_IOU = 0.55
_EXCURSION_SHARE = 0.0015  # of the picture
_HELD_PIXELS = 40_000_000  # decoded frames wait in memory until their stretch is settled
_HELD_S = 4 * _BEAT_S
_BATCH = 8


@dataclass(frozen=True)
class _Held:
    frame: Frame
    thumbnail: np.ndarray


@dataclass(frozen=True)
class _Gap:
    """The held frames between two examined ones."""

    start: int
    end: int
    explained: np.ndarray | None = None  # change that the detector has already looked at


def detect(frames: Iterable[Frame], detector: Detector, short_side: int | None, every_frame: bool) -> Detections:
    search = _Search(detector, short_side)
    motion, times_s, held = MotionLog(), [], list[_Held]()
    settle = search.examine_all if every_frame else search.examine_keyframes
    for frame in frames:
        times_s.append(frame.time_s)
        held.append(_Held(frame, motion.see(frame)))
        pixels = len(held) * frame.size[0] * frame.size[1]
        full = len(held) > _BATCH if every_frame else frame.time_s - held[0].frame.time_s >= _HELD_S
        if full or (pixels > _HELD_PIXELS and len(held) > _BATCH):
            settle(held)
            held = held[-1:]
    settle(held)
    return collect(np.array(times_s), held[0].frame.size, search.found, motion.rows())


class _Search:
    def __init__(self, detector: Detector, short_side: int | None) -> None:
        self.detector, self.short_side = detector, short_side
        self.found: dict[int, np.ndarray] = {}

    def examine_all(self, held: list[_Held]) -> None:
        frames = [item.frame for item in held if item.frame.index not in self.found]
        for start in range(0, len(frames), _BATCH):
            batch = frames[start : start + _BATCH]
            images = [self._shrunk(frame.rgb()) for frame in batch]
            scale = [*np.tile(np.divide(batch[0].size, images[0].shape[1::-1]), 2), 1]
            self.found |= {frame.index: rows * scale for frame, rows in zip(batch, self.detector(images))}

    def examine_keyframes(self, held: list[_Held]) -> None:
        times_s = np.array([item.frame.time_s for item in held])
        beats = int(np.clip(np.ceil((times_s[-1] - times_s[0]) / _BEAT_S - 0.2), 1, len(held)))
        keys = np.unique(np.searchsorted(times_s, np.linspace(times_s[0], times_s[-1], beats + 1))).tolist()
        gaps = [_Gap(start, end) for start, end in zip(keys, keys[1:])]  # noqa: RUF007
        while keys:
            self.examine_all([held[key] for key in keys])
            splits = [(gap, split) for gap in gaps if gap.end - gap.start > 1 and (split := self._split(held, gap))]
            keys = [key for _, (key, _) in splits]
            gaps = [_Gap(*ends, seen) for gap, (key, seen) in splits for ends in ((gap.start, key), (key, gap.end))]

    def _split(self, held: list[_Held], gap: _Gap) -> tuple[int, np.ndarray | None] | None:
        """The frame of the gap that the detector should see next, if any."""
        first, last = held[gap.start], held[gap.end]
        before, after = (self._people(item.frame) for item in (first, last))
        # An excursion shows as pixels unlike both ends of the gap, outside the boxes at both ends.
        watched = np.ones_like(first.thumbnail) if gap.explained is None else 1 - gap.explained
        scale = np.tile(np.divide(watched.shape[::-1], first.frame.size), 2)
        for box in self._swept(before, after):
            x0, y0, x1, y1 = (boxes.grown(box, 0.03 * boxes.side(box)) * scale).round().clip(0).astype(int)
            watched[y0:y1, x0:x1] = 0
        strange = [
            without_specks(changed(item.thumbnail, first.thumbnail) & changed(item.thumbnail, last.thumbnail)) & watched
            for item in held[gap.start + 1 : gap.end]
        ]
        counts = np.array([np.count_nonzero(mask) for mask in strange])
        if (unusual := np.flatnonzero(counts > _EXCURSION_SHARE * watched.size)).size:
            chosen = max(unusual.tolist(), key=lambda inner: _reach(strange[inner], watched) * 1e6 + counts[inner])
            seen = cv2.dilate(strange[chosen], np.ones((15, 15), np.uint8))
            return gap.start + 1 + chosen, seen if gap.explained is None else seen | gap.explained
        if last.frame.time_s - first.frame.time_s > _SHORTEST_SPLIT_S and not _same_places(before, after):
            return (gap.start + gap.end) // 2, gap.explained
        return None

    def _people(self, frame: Frame) -> np.ndarray:
        rows = self.found[frame.index]
        return rows[rows[:, 4] >= CONFIDENT, :4]

    @staticmethod
    def _swept(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
        """The ground that each person covers on the straight way from one keyframe to the next."""
        swept = [*before, *after]
        if len(before) and len(after):
            distance = np.linalg.norm(boxes.centre(before)[:, None] - boxes.centre(after), axis=-1)
            mutual = [(a, b) for a, b in enumerate(distance.argmin(1)) if distance[:, b].argmin() == a]
            swept += [boxes.union(np.stack([before[a], after[b]])) for a, b in mutual]
        return swept

    def _shrunk(self, image: np.ndarray) -> np.ndarray:
        scale = (self.short_side or np.inf) / min(image.shape[:2])
        if scale >= 1:
            return np.ascontiguousarray(image)
        return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _reach(mask: np.ndarray, watched: np.ndarray) -> float:
    """How far the mask gets from what is already accounted for: the turning point of an excursion."""
    return 0.0 if watched.all() else float(cv2.distanceTransform(watched, cv2.DIST_C, 3)[mask > 0].max())


def _same_places(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the largest person at each end has a like box at the other."""
    if not len(before) or not len(after):
        return len(before) == len(after)
    overlap = boxes.iou(before[:, None], after)
    largest = overlap[boxes.area(before).argmax()].max(), overlap[:, boxes.area(after).argmax()].max()
    return min(largest) >= _SAME_PLACE_IOU
