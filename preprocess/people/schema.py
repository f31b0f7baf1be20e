"""Defines `People`, which detectors, pose estimators and the tracker hand to each other."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

NO_TRACK = -1

_LEFT_OUT: Any = None
_EMPTY_ENTRIES = {"keypoints": (0, 2), "confidence": (0,), "joints": (0, 3), "memory": (0,), "times_s": ()}


@dataclass
class People:
    """Holds a row for each person in a frame or, with `times_s`, for each person in each frame of a recording.

    It is indexed like an array, and the result is always a `People`: `people[people.scores > 0.5]`, or `people[0]`.
    """

    boxes: np.ndarray  # (people, 4): x0, y0, x1, y1
    scores: np.ndarray  # (people,), from 0 to 1
    track_ids: np.ndarray = _LEFT_OUT  # (people,)
    keypoints: np.ndarray = _LEFT_OUT  # (people, joints, 2 or 3), in the boxes' units; NaN where not observed
    confidence: np.ndarray = _LEFT_OUT  # (people, joints), from 0 to 1
    joints: np.ndarray = _LEFT_OUT  # (people, joints, 3): metres from the hips; x to the picture's left, y up, z away
    memory: np.ndarray = _LEFT_OUT  # (people, any): what a pose model wants back when it looks for them again
    times_s: np.ndarray = _LEFT_OUT  # (people,): when they were seen

    def __post_init__(self) -> None:
        count = len(self.boxes)
        if self.track_ids is _LEFT_OUT:
            self.track_ids = np.full(count, NO_TRACK)
        for name, array in vars(self).items():
            if array is _LEFT_OUT:
                setattr(self, name, np.zeros((count, *_EMPTY_ENTRIES[name])))
            elif len(array) != count:
                raise ValueError(f"{name} has {len(array)} rows for {count} boxes")
        if self.boxes.shape[1:] != (4,) or self.scores.ndim != 1 or self.keypoints.shape[2:] not in ((2,), (3,)):
            raise ValueError("expected boxes of (people, 4), scores of (people,) and keypoints of (people, joints, 2)")

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> "People":
        if isinstance(rows, int | np.integer):
            rows = [rows]
        chosen = object.__new__(People)  # the tracker does this often, and the shapes need no second check
        chosen.__dict__ = {name: array[rows] for name, array in vars(self).items()}
        return chosen

    def __iter__(self) -> Iterator["People"]:
        return (self[row] for row in range(len(self)))

    @classmethod
    def from_rows(cls, rows: Any = ()) -> "People":
        """Makes people from rows of x0, y0, x1, y1, score. Without rows, there is nobody."""
        rows = np.reshape(rows, (-1, 5))
        return cls(rows[:, :4], rows[:, 4])

    @classmethod
    def concatenate(cls, parts: Iterable["People"]) -> "People":
        fields = [vars(part).values() for part in parts if len(part)]
        return cls(*map(np.concatenate, zip(*fields))) if fields else cls.from_rows()

    def rows_by_track(self) -> dict[int, np.ndarray]:
        """Returns each track's row numbers, in order. Rows without a track are left out."""
        order = np.argsort(self.track_ids, kind="stable")
        ids, starts = np.unique(self.track_ids[order], return_index=True)
        return {id: rows for id, rows in zip(ids.tolist(), np.split(order, starts[1:])) if id != NO_TRACK}

    def state(self) -> dict[str, list[Any]]:
        """Returns the people as plain lists, which `from_state` reads back."""
        return {name: array.tolist() for name, array in vars(self).items() if array.size}

    @classmethod
    def from_state(cls, state: dict[str, list[Any]]) -> "People":
        arrays = {name: np.array(values, int if name == "track_ids" else float) for name, values in state.items()}
        return cls(**arrays) if arrays else cls.from_rows()


class LostPeople(NamedTuple):
    """Holds the places in which the detector once found somebody, and which have not been vacated."""

    boxes: np.ndarray  # int32 (places, 4)
    is_person: np.ndarray  # otherwise it is probably clutter, or is hidden behind someone who is seen
    track_ids: np.ndarray | None = None  # stored detections have none
