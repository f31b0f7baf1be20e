"""Watches a fixed camera frame by frame: who is seen, who is lost, and whether the picture is still or dark."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from smarthome.preprocess.video.frames import Frame

from . import boxes, saving
from .background import BackgroundModel
from .distances import BoxDistance
from .motion import MotionGate, blobs_in, changed_pixels, is_dark, without_gaps, without_specks
from .poses import Hints
from .presence import Presence
from .schema import LostPeople, People
from .tracker import Tracker, TrackerSettings

Finder = Callable[[Frame, Hints], People]  # such as PoseFollower.update
STRIDE_S = 0.16  # between steps; a falling body is then still near its last box
STILL_STRIDE_S = 0.45  # the same, once the picture is still
LONGEST_REST_S = 60.0  # of the finder in a still picture, so that the room is learnt in today's light
_SETTLING_S = 2.0  # without motion, after which a picture is still; a lost body has come to rest by then
_HINT_EVERY_S = 0.5
_HINT_LOOKS = 4  # what has changed over this many looks is tried for a person
_HINT_GAP_PX = 9  # of a thumbnail, between the parts of one moving body
_TRAIL, _LEAST_NEWCOMER = 0.25, 0.005  # of a seen box's longer side; of the picture


@dataclass(frozen=True, kw_only=True)
class ObserverSettings:
    """Holds an observer's thresholds. The default scores suit a pose follower, which gives no doubtful boxes."""

    people: int = 1  # the finder is given hints while it sees fewer
    least_score: float = 0.0  # a box with a lower score is passed over
    certain_score: float = 0.0  # a box with a lower score is clutter, unless it is new to the room


class Observation(NamedTuple):
    seen: People  # at the last look, best first, with their track ids
    lost: LostPeople
    is_occupied: bool  # by anybody, seen or lost
    is_still: bool
    is_dark: bool  # so that nothing can be told
    is_step: bool  # otherwise `is_still` and `is_dark` are those of the last step, and the finder was not asked
    headcount: int = 0  # of those who are seen, without clutter and second boxes


@dataclass
class _Memory:
    frame_size: tuple[int, int]
    presence: Presence
    gate: MotionGate  # from the last motion
    recent: list[np.ndarray] = field(default_factory=list)  # the thumbnails of the finder's latest looks
    stepped_s: float = -math.inf
    looked_s: float = -math.inf
    hinted_s: float = -math.inf
    is_dark: bool = False


class Observer:
    """Follows the people before one fixed camera. It holds a few thumbnails, however long it runs.

    With a finder, it asks that at each step while the picture moves, and does next to nothing while it is still.
    Without one, the caller hands it the people of whichever frames a detector has seen.
    """

    def __init__(self, settings: ObserverSettings, find: Finder | None = None, state: bytes | None = None) -> None:
        self._settings, self._find, self._saved = settings, find, state
        self._memory: _Memory | None = None
        self._tracker = Tracker(BoxDistance(), TrackerSettings(forget_after_s=math.inf))
        self._seen, self._lost = People.from_rows(), LostPeople(np.empty((0, 4), np.int32), np.empty(0, bool))

    def state(self) -> bytes | None:
        """Returns what a new observer needs to go on from here. It holds no picture in which anybody can be seen."""
        if self._memory is None:
            return self._saved
        return saving.save((self._memory, self._seen.state(), self._tracker.state()))

    def update(self, frame: Frame, found: People | None = None) -> Observation:
        """Takes the next frame, with the people whom a detector found in it, if one looked."""
        if self._memory is None and self._saved and is_dark(frame.thumbnail):  # restoring needs a picture
            return Observation(self._seen, self._lost, is_occupied=False, is_still=True, is_dark=True, is_step=True)
        if self._memory is None or self._memory.frame_size != frame.size:
            self._memory = self._begin(frame)
        memory, time_s = self._memory, frame.time_s
        stride_s = STILL_STRIDE_S if self._is_still(memory) else STRIDE_S
        if is_step := time_s - memory.stepped_s >= stride_s:
            memory.stepped_s, memory.is_dark = time_s, is_dark(frame.thumbnail)
            if memory.gate.opens_for(frame.thumbnail):
                memory.gate = MotionGate(frame.thumbnail, time_s)
            if self._find and (not self._is_still(memory) or time_s - memory.looked_s >= LONGEST_REST_S):
                found = self._find(frame, self._hints(frame, memory))
                memory.recent, memory.looked_s = [*memory.recent, frame.thumbnail][-_HINT_LOOKS:], time_s
        if found is not None or (memory.presence.lost and not self._find):
            self._follow(frame, found, memory.presence)
        is_occupied, is_still = memory.presence.is_occupied, self._is_still(memory)
        headcount = sum(figure.is_person for figure in memory.presence.seen)
        return Observation(self._seen, self._lost, is_occupied, is_still, memory.is_dark, is_step, headcount)

    def keep(self, frame: Frame, box: np.ndarray) -> None:
        """Takes someone whom the finder cannot see for lost, in this box of the latest frame."""
        assert self._memory
        self._memory.presence.keep(frame.time_s, frame.thumbnail, box / frame.thumbnail_scale)
        self._lost = _lost_people(frame, self._memory.presence)

    def _is_still(self, memory: _Memory) -> bool:
        return memory.stepped_s - memory.gate.time_s >= _SETTLING_S

    def _begin(self, frame: Frame) -> _Memory:
        """Returns the saved memory, or a new one if there is none of a picture of this size."""
        if self._saved:
            memory, seen, tracker = saving.restore(self._saved, tuple[_Memory, Any, Any], frame.thumbnail)
            self._saved = None
            if memory.frame_size == frame.size:
                memory.presence.background.resume()
                self._tracker.restore(tracker)
                self._seen, self._lost = People.from_state(seen), _lost_people(frame, memory.presence)
                return memory
        presence = Presence(BackgroundModel.starting_from(frame.thumbnail), self._settings.certain_score)
        return _Memory(frame.size, presence, MotionGate(frame.thumbnail, frame.time_s))

    def _follow(self, frame: Frame, found: People | None, presence: Presence) -> None:
        if found is not None:
            best_first = np.argsort(-found.scores, kind="stable")
            found = found[best_first[found.scores[best_first] >= self._settings.least_score]]
            self._seen = self._tracker.update(frame.time_s, found)
            found = replace(self._seen, boxes=self._seen.boxes / frame.thumbnail_scale)
        presence.update(frame.time_s, frame.thumbnail, found)
        self._lost, tracks = _lost_people(frame, presence), self._tracker.tracks
        if len(tracks) > len(self._seen):  # a track lasts for as long as its person is seen or lost
            self._tracker.tracks = tracks[np.isin(tracks.track_ids, np.r_[self._seen.track_ids, self._lost.track_ids])]

    def _hints(self, frame: Frame, memory: _Memory) -> Hints:
        """Returns boxes on what moves and on lost people, as an estimator finds small or lying people only in a box."""
        missing = self._settings.people - len(self._seen)
        if missing <= 0 or frame.time_s - memory.hinted_s < _HINT_EVERY_S or not memory.recent:
            return {}
        memory.hinted_s = frame.time_s
        changed = without_specks(changed_pixels(memory.recent[0], frame.thumbnail))
        moving = blobs_in(without_gaps(changed, _HINT_GAP_PX)) * frame.thumbnail_scale
        if len(self._seen):  # most of what moves is then their shadow, or the place that they have just left
            near = boxes.iou(moving[:, None], boxes.padded(self._seen.boxes, _TRAIL)).any(1)
            moving = moving[~near & (boxes.area(moving) >= _LEAST_NEWCOMER * math.prod(frame.size))]
        lost = sorted(self._lost.boxes[self._lost.is_person].astype(float), key=boxes.area, reverse=True)
        hints = [box for box in [*moving, *lost] if not boxes.iou(box, self._seen.boxes).any()]
        return dict(enumerate(hints[:missing]))


def _lost_people(frame: Frame, presence: Presence) -> LostPeople:
    places = np.reshape([lost.place for lost in presence.lost], (-1, 4)) * frame.thumbnail_scale
    is_person = np.array([lost.figure.is_person and not lost.is_hidden for lost in presence.lost], bool)
    track_ids = np.array([lost.figure.track_id for lost in presence.lost], int)
    return LostPeople(places.round().astype(np.int32), is_person, track_ids)
