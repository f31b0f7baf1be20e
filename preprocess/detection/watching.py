"""Recording, frame by frame, what the picture adds to a detector's boxes: motion, and people whom it has lost."""

from dataclasses import replace

import numpy as np

from smarthome.preprocess.video.decoding import Frame

from .linking import score_threshold
from .motion import MotionLog
from .presence import Presence
from .schema import CERTAIN, CONFIDENT, LONGEST_BEAT_S, Detections

_DOUBT_S = 2.0  # in all; the boxes alone bridge less, so that the video need not be decoded for it


def needs_watching(detections: Detections) -> bool:
    """Whether the boxes leave it open for a while who is there, and the picture has not yet been asked.

    That is so while fewer people are found than earlier, while no box is sure to be more than clutter, and while
    the detector does not look.
    """
    counts, keyframes = detections.head_counts, detections.keyframes
    if detections.lost is not None or not counts.any():
        return False
    certain = np.isin(keyframes, detections.candidates[detections.candidates[:, 5] >= CERTAIN, 0])
    in_doubt = (counts < np.maximum.accumulate(counts)) | ((counts > 0) & ~certain)
    until_next_s = np.diff(detections.times_s[keyframes], append=detections.times_s[-1])
    return bool(until_next_s[in_doubt].sum() > _DOUBT_S or until_next_s.max() > LONGEST_BEAT_S)


class PresenceLog:
    """Feed it every frame in order. It keeps a row for each change, and none for a frame like the one before."""

    def __init__(self, confident: float = CONFIDENT) -> None:
        self._confident = confident
        self._presence: Presence | None = None
        self._occupied: list[list[int]] = []
        self._lost: list[list[int]] = []
        self._open_rows: dict[tuple[int, ...], list[int]] = {}  # the rows of `_lost` that reach the latest frame

    def see(self, frame: Frame, thumbnail: np.ndarray, found: np.ndarray | None) -> None:
        """`found` is as for `Presence.see`."""
        self._presence = self._presence or Presence(frame.size, self._confident)
        self._presence.see(frame.time_s, thumbnail, found)
        if self._presence.somebody:
            if not self._occupied or self._occupied[-1][1] < frame.index:
                self._occupied.append([frame.index, frame.index])
            self._occupied[-1][1] = frame.index + 1

        open_before, self._open_rows = self._open_rows, {}
        for place in map(tuple, self._presence.lost.tolist()):
            row = open_before.get(place)
            if row is None:
                row = [frame.index, frame.index, *place]
                self._lost.append(row)
            row[1] = frame.index + 1
            self._open_rows[place] = row

    def added_to(self, detections: Detections) -> Detections:
        occupied, lost = np.array(self._occupied, np.int32), np.array(self._lost, np.int32)
        return replace(detections, occupied=occupied.reshape(-1, 2), lost=lost.reshape(-1, 7))


class GivenBoxesWatch:
    """For boxes that are known before the video is decoded. Feed `see` every frame in order, then take `result`."""

    def __init__(self, detections: Detections) -> None:
        self._detections, self._examined = detections, set(detections.examined.tolist())
        self._motion, self._presence = MotionLog(), PresenceLog(score_threshold(detections, CONFIDENT))
        self._examined_s = 0.0

    def see(self, frame: Frame) -> None:
        found = None
        if frame.index in self._examined:
            found, self._examined_s = self._detections.at(frame.index), frame.time_s
        elif frame.time_s - self._examined_s > LONGEST_BEAT_S:
            found = np.empty((0, 5))  # some box files leave out the frames on which nobody was found
        self._presence.see(frame, self._motion.see(frame), found)

    def result(self) -> Detections:
        return self._presence.added_to(replace(self._detections, motion=self._motion.rows()))
