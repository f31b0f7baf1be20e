"""Recording, frame by frame, what the picture adds to a detector's boxes: motion, and people whom it has lost."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from smarthome.preprocess.video.decoding import Footage, Frame

from .linking import score_threshold
from .motion import MotionLog, MotionOnDemand
from .presence import Presence
from .schema import CERTAIN, CONFIDENT, LONGEST_BEAT_S, Detections
from .tracking import loses_someone

_DOUBT_S = 2.0  # in all; the boxes alone bridge less, so that the video need not be decoded for it


def needs_watching(detections: Detections) -> bool:
    """Whether the boxes leave it open for a while who is there, and the picture has not yet been asked.

    That is so while fewer people are found than earlier, while no box is sure to be more than clutter, and while
    the detector does not look. Following someone who is missed for a moment needs the picture too.
    """
    return detections.lost is None and (_leave_doubt(detections) or loses_someone(detections))


def _leave_doubt(detections: Detections) -> bool:
    counts, keyframes = detections.head_counts, detections.keyframes
    if not counts.any():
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


def watched(detections: Detections, footage: Footage) -> Detections:
    """With all that the picture adds. Given boxes are stored without it, and so are those of the first revision."""
    return _watch(detections, footage) if needs_watching(detections) else detections


def watched_on_demand(detections: Detections, footage: Footage) -> Detections:
    """Enough to follow actors through the whole video, which seldom needs more than the motion of a few frames."""
    return _OnDemand(detections, footage) if detections.lost is None else detections


def _watch(detections: Detections, footage: Footage) -> Detections:
    motion, presence = MotionLog(), PresenceLog(score_threshold(detections, CONFIDENT))
    keyframes, keyframe_s = set(detections.keyframes.tolist()), 0.0
    for frame in footage.look():
        found = None
        if frame.index in keyframes:
            found, keyframe_s = detections.at(frame.index), frame.time_s
        elif frame.time_s - keyframe_s > LONGEST_BEAT_S:
            found = np.empty((0, 5))  # some box files leave out the frames on which nobody was found
        presence.see(frame, motion.see(frame), found)
    return presence.added_to(replace(detections, motion=motion.rows()))


class _OnDemand(Detections):
    """Its `motion_in` and `lost_in` ask the picture."""

    def __init__(self, boxes: Detections, footage: Footage) -> None:
        super().__init__(boxes.times_s, boxes.frame_size, boxes.candidates, boxes.examined, rested=boxes.rested)
        self._boxes, self._footage = boxes, footage
        self._motion = MotionOnDemand(footage.look()) if footage.is_short else None

    def motion_in(self, start: int, stop: int) -> np.ndarray:
        return self._motion.rows_in(start, stop) if self._motion else self._with_motion.motion_in(start, stop)

    def lost_in(self, start: int, stop: int) -> np.ndarray:
        nobody_is_lost_yet = stop <= 1
        return (self._boxes if nobody_is_lost_yet else self._watched).lost_in(start, stop)

    @cached_property
    def _watched(self) -> Detections:
        return _watch(self._boxes, self._footage)

    @cached_property
    def _with_motion(self) -> Detections:
        if "_watched" in vars(self):
            return self._watched
        motion = MotionLog()
        for frame in self._footage.look():
            motion.see(frame)
        return replace(self._boxes, motion=motion.rows())
