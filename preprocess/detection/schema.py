"""Everything that is known about where people are in one video."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from smarthome.preprocess.timing import WHOLE, Span, frames_in, from_zero

CERTAIN = 0.9  # a score that clutter seldom gets
CONFIDENT = 0.7
WEAKEST = 0.05
LONGEST_BEAT_S = 2.5  # keyframes are closer than this, so a box file that skips more has lost its person
_BORROWED_S = 2.0  # a segment's end takes the boxes of a keyframe this near


@dataclass(frozen=True)
class Detections:
    times_s: np.ndarray  # (frames,)
    frame_size: np.ndarray  # upright width, height
    candidates: np.ndarray  # float32 rows of frame, x0, y0, x1, y1, score; by frame, then best first
    examined: np.ndarray  # int32, the frames that the detector saw
    # int32 rows of frame, x0, y0, x1, y1: where the picture changed since the frame before
    motion: np.ndarray = field(default_factory=lambda: np.empty((0, 5), np.int32))
    # int32, keyframes that the detector was spared: nothing had changed since the examined frame before them
    rested: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    # The last two are None if the picture was not watched for people whom the detector loses.
    # int32 rows of start, stop: the runs of frames with somebody in them
    occupied: np.ndarray | None = None
    # int32 rows of start, stop, x0, y0, x1, y1, and 1 where a lost person is or 0 where one only may be
    lost: np.ndarray | None = None

    @property
    def whole_frame(self) -> np.ndarray:
        return np.array([0, 0, *self.frame_size], float)

    @cached_property
    def keyframes(self) -> np.ndarray:
        """The frames whose boxes are known: those examined, and those rested."""
        return np.union1d(self.examined, self.rested)

    @cached_property
    def head_counts(self) -> np.ndarray:
        """The number of confident boxes on each keyframe."""
        sure = self.candidates[self.candidates[:, 5] >= CONFIDENT, 0]
        looks = self.examined[self.examined.searchsorted(self.keyframes, "right") - 1]
        return sure.searchsorted(looks, "right") - sure.searchsorted(looks)

    @cached_property
    def _frames_of_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.candidates[:, 0].astype(np.int64), self.motion[:, 0].astype(np.int64)

    @cached_property
    def _last_looks(self) -> dict[int, int]:
        """The examined frame that each rested one repeats."""
        return dict(zip(self.rested.tolist(), self.examined[self.examined.searchsorted(self.rested) - 1].tolist()))

    def arrays(self) -> dict[str, np.ndarray]:
        """What is stored. Boxes that needed no watching keep to the first five."""
        arrays = {item.name: getattr(self, item.name) for item in fields(self)}
        if not len(self.rested):
            del arrays["rested"]
        return {name: array for name, array in arrays.items() if array is not None}

    def at(self, frame: int) -> np.ndarray:
        """A keyframe's rows of x0, y0, x1, y1, score."""
        frame = self._last_looks.get(frame, frame)
        return self.candidates[slice(*self._frames_of_rows[0].searchsorted((frame, frame + 1))), 1:]

    def motion_in(self, start: int, stop: int) -> np.ndarray:
        return self.motion[slice(*self._frames_of_rows[1].searchsorted((start, stop)))]

    def lost_in(self, start: int, stop: int) -> np.ndarray:
        """Rows of x0, y0, x1, y1, and 1 or 0 as in `lost`."""
        if self.lost is None:
            return np.empty((0, 5), np.int32)
        return self.lost[(self.lost[:, 0] < stop) & (self.lost[:, 1] > start), 2:]

    def cut(self, span: Span) -> "Detections":
        """The span as a clip of its own. Its ends take the boxes of the keyframes just outside it."""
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
        """The frames of a segment that get boxes of their own, each with the keyframe that it takes them from."""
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
    """Rows that begin with a start and a stop, cut to the frames and counted from the first of them."""
    if runs is None:
        return None
    runs = runs[(runs[:, 0] < frames.stop) & (runs[:, 1] > frames.start)]
    runs[:, :2] = runs[:, :2].clip(frames.start, frames.stop) - frames.start
    return runs


def collect(
    times_s: np.ndarray,
    size: tuple[int, int] | np.ndarray,
    found: dict[int, np.ndarray],
    motion: np.ndarray | None = None,
) -> Detections:
    """From each examined frame's rows of x0, y0, x1, y1, score. Boxes are clipped to the frame."""
    examined = np.array(sorted(found), np.int32)
    boxes = np.concatenate([np.empty((0, 5)), *(found[frame] for frame in examined.tolist())])
    rows = np.column_stack([np.repeat(examined, [len(found[frame]) for frame in examined.tolist()]), boxes])
    rows[:, 1:5] = rows[:, 1:5].clip(0, [*size, *size])
    rows = rows[(rows[:, 3:5] > rows[:, 1:3]).all(1)]
    rows = rows[np.lexsort((-rows[:, 5], rows[:, 0]))].astype(np.float32)
    motion = np.empty((0, 5), np.int32) if motion is None else motion
    return Detections(times_s, np.array(size, np.int32), rows, examined, motion)
