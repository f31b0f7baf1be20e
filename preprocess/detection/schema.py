"""Holds everything that is known about where people are in one video."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from smarthome.preprocess.people import People
from smarthome.preprocess.people.schema import LostPeople
from smarthome.preprocess.timing import WHOLE, Span, frames_in, from_zero

CERTAIN = 0.9  # a score that clutter seldom gets
CONFIDENT = 0.7  # the score from which a box is taken for a person
WEAKEST = 0.05  # the least score that is stored
NO_MOTION = np.empty((0, 5), np.int32)
LONGEST_STRIDE_S = 2.5  # keyframes are closer than this, so a box file that skips more has lost its person
_BORROWED_S = 2.0  # a segment's end takes the boxes of a keyframe this near


@dataclass(frozen=True)
class Detections:
    times_s: np.ndarray  # (frames,)
    frame_size: np.ndarray  # upright width, height
    candidates: np.ndarray  # float32 rows of frame, x0, y0, x1, y1, score; by frame, then best first
    examined: np.ndarray  # int32, the frames that the detector saw
    # int32 rows of frame, x0, y0, x1, y1: where the picture changed since the frame before
    motion: np.ndarray = field(default_factory=NO_MOTION.copy)
    # int32, keyframes that the detector was spared: nothing had changed since the examined frame before them
    rested: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    # The last two are None until the picture has been observed.
    # int32 rows of start, stop: the runs of frames with somebody in them
    occupied: np.ndarray | None = None
    # int32 rows of start, stop, x0, y0, x1, y1, and 1 where a lost person is or 0 where one only may be
    lost: np.ndarray | None = None

    @property
    def whole_frame(self) -> np.ndarray:
        return np.array([0, 0, *self.frame_size], float)

    @cached_property
    def keyframes(self) -> np.ndarray:
        """Returns the frames whose boxes are known: those examined, and those rested. They are not the codec's."""
        return np.union1d(self.examined, self.rested).astype(np.int64)  # or each search would convert it

    @cached_property
    def head_counts(self) -> np.ndarray:
        """Returns the number of confident boxes on each keyframe."""
        sure = self.candidates[self.candidates[:, 5] >= CONFIDENT, 0]
        looks = self.examined[self.examined.searchsorted(self.keyframes, "right") - 1]
        return sure.searchsorted(looks, "right") - sure.searchsorted(looks)

    @cached_property
    def _frames_of_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.candidates[:, 0].astype(np.int64), self.motion[:, 0].astype(np.int64)

    @cached_property
    def _last_looks(self) -> dict[int, int]:
        """Returns the examined frame that each rested one repeats."""
        return dict(zip(self.rested.tolist(), self.examined[self.examined.searchsorted(self.rested) - 1].tolist()))

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {item.name: getattr(self, item.name) for item in fields(self)}
        if not len(self.rested):
            del arrays["rested"]
        return {name: array for name, array in arrays.items() if array is not None}

    def at(self, frame: int) -> np.ndarray:
        """Returns a keyframe's rows of x0, y0, x1, y1, score."""
        frame = self._last_looks.get(frame, frame)
        return self.candidates[slice(*self._frames_of_rows[0].searchsorted((frame, frame + 1))), 1:]

    def people_on(self, frame: int) -> People | None:
        """Returns a keyframe's people, or None between keyframes. Some box files leave out the frames with nobody."""
        last_key = self.keyframes[: self.keyframes.searchsorted(frame, "right")][-1:]
        if frame in last_key:
            return People.from_rows(self.at(frame))
        is_left_out = self.times_s[frame] - self.times_s[last_key].max(initial=0) > LONGEST_STRIDE_S
        return People.from_rows() if is_left_out else None

    def motion_in(self, start: int, stop: int) -> np.ndarray:
        return self.motion[slice(*self._frames_of_rows[1].searchsorted((start, stop)))]

    def lost_in(self, start: int, stop: int) -> LostPeople:
        rows = np.empty((0, 7), np.int32) if self.lost is None else self.lost
        rows = rows[(rows[:, 0] < stop) & (rows[:, 1] > start)]
        return LostPeople(boxes=rows[:, 2:6], is_person=rows[:, 6] == 1)

    def cut(self, span: Span) -> "Detections":
        """Returns the span as a clip of its own. Its ends take the boxes of the keyframes just outside it."""
        if span == WHOLE:
            return self
        frames = frames_in(self.times_s, span)
        first, last = frames.start, frames.stop - 1
        taken_from = self._sources_of_boxes(first, last)
        found = {frame - first: self.at(source) for frame, source in taken_from.items()}
        motion = self.motion_in(first, last + 1) - np.array([first, 0, 0, 0, 0], np.int32)
        rested = np.setdiff1d(_between(self.rested, first, last), list(taken_from)) - first
        return replace(
            collect(from_zero(self.times_s[frames]), self.frame_size, found, motion),
            rested=rested.astype(np.int32),
            occupied=_runs_within(self.occupied, frames),
            lost=_runs_within(self.lost, frames),
        )

    def _sources_of_boxes(self, first: int, last: int) -> dict[int, int]:
        """Returns the frames of a segment that get boxes of their own, each with the keyframe that gives them."""
        inside = _between(self.keyframes, first, last)[:1].tolist() + _between(self.examined, first, last).tolist()
        sources = {frame: frame for frame in inside}
        before = self.keyframes[: self.keyframes.searchsorted(first, "right")][-1:]
        after = self.keyframes[self.keyframes.searchsorted(last) :][:1]
        for end, nearest in ((first, before), (last, after)):
            if len(nearest) and abs(self.times_s[nearest[0]] - self.times_s[end]) < _BORROWED_S:
                sources.setdefault(end, int(nearest[0]))
        return sources


def _between(frames: np.ndarray, first: int, last: int) -> np.ndarray:
    return frames[frames.searchsorted(first) : frames.searchsorted(last, "right")]


def _runs_within(runs: np.ndarray | None, frames: slice) -> np.ndarray | None:
    """Cuts rows that begin with a start and a stop to the frames, and counts them from the first of those."""
    if runs is None:
        return None
    runs = runs[(runs[:, 0] < frames.stop) & (runs[:, 1] > frames.start)]
    runs[:, :2] = runs[:, :2].clip(frames.start, frames.stop) - frames.start
    return runs


def collect(
    times_s: np.ndarray, size: Iterable[int], found: dict[int, np.ndarray], motion: np.ndarray = NO_MOTION
) -> Detections:
    """Makes detections from each examined frame's rows of x0, y0, x1, y1, score. Boxes are clipped to the frame."""
    examined = np.array(sorted(found), np.int32)
    boxes = np.concatenate([np.empty((0, 5)), *(found[frame] for frame in examined.tolist())])
    rows = np.column_stack([np.repeat(examined, [len(found[frame]) for frame in examined.tolist()]), boxes])
    rows[:, 1:5] = rows[:, 1:5].clip(0, [*size, *size])
    rows = rows[(rows[:, 3:5] > rows[:, 1:3]).all(1)]
    rows = rows[np.lexsort((-rows[:, 5], rows[:, 0]))].astype(np.float32)
    return Detections(times_s, np.array(size, np.int32), rows, examined, motion)
