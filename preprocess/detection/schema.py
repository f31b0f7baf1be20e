"""Everything that is known about where people are in one video."""

from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from smarthome.preprocess.timing import WHOLE, Span, frames_in, from_zero

CONFIDENT = 0.7
WEAKEST = 0.05


@dataclass(frozen=True)
class Detections:
    times_s: np.ndarray  # (frames,)
    frame_size: np.ndarray  # upright width, height
    candidates: np.ndarray  # float32 rows of frame, x0, y0, x1, y1, score; by frame, then best first
    examined: np.ndarray  # int32, the frames that the detector saw
    # int32 rows of frame, x0, y0, x1, y1: where the picture changed since the frame before
    motion: np.ndarray = field(default_factory=lambda: np.empty((0, 5), np.int32))

    @property
    def whole_frame(self) -> np.ndarray:
        return np.array([0, 0, *self.frame_size], float)

    @cached_property
    def head_counts(self) -> np.ndarray:
        """The number of confident boxes on each examined frame."""
        sure = self.candidates[self.candidates[:, 5] >= CONFIDENT, 0]
        return sure.searchsorted(self.examined, "right") - sure.searchsorted(self.examined)

    @cached_property
    def _frames_of_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.candidates[:, 0].astype(np.int64), self.motion[:, 0].astype(np.int64)

    def arrays(self) -> dict[str, np.ndarray]:
        return {item.name: getattr(self, item.name) for item in fields(self)}

    def at(self, frame: int) -> np.ndarray:
        """Rows of x0, y0, x1, y1, score."""
        return self.candidates[slice(*self._frames_of_rows[0].searchsorted((frame, frame + 1))), 1:]

    def motion_in(self, start: int, stop: int) -> np.ndarray:
        return self.motion[slice(*self._frames_of_rows[1].searchsorted((start, stop)))]

    def cut(self, span: Span) -> "Detections":
        """The span as a clip of its own. Its ends take the boxes of the keyframes just outside it."""
        if span == WHOLE:
            return self
        frames = frames_in(self.times_s, span)
        first, last = frames.start, frames.stop - 1
        inside = self.examined[(self.examined >= first) & (self.examined <= last)]
        taken_from = {int(frame): int(frame) for frame in inside}
        for end, outside in (
            (first, self.examined[self.examined < first][-1:]),
            (last, self.examined[self.examined > last][:1]),
        ):
            if len(outside) and abs(self.times_s[outside[0]] - self.times_s[end]) < 2:
                taken_from.setdefault(end, int(outside[0]))
        found = {frame - first: self.at(source) for frame, source in taken_from.items()}
        motion = self.motion_in(first, last + 1) - np.array([first, 0, 0, 0, 0], np.int32)
        return collect(from_zero(self.times_s[frames]), self.frame_size, found, motion)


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
