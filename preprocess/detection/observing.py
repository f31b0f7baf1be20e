"""Records what the picture adds to a detector's boxes: motion, who is there, and where people were lost."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.people.motion import blobs_in, frame_difference
from smarthome.preprocess.people.observer import Observation, Observer, ObserverSettings
from smarthome.preprocess.people.schema import LostPeople
from smarthome.preprocess.video.decoding import BufferedVideo, Frame

from .linking import score_threshold
from .schema import CERTAIN, CONFIDENT, NO_MOTION, Detections, collect

FOR_DETECTORS = ObserverSettings(least_score=CONFIDENT, certain_score=CERTAIN)
_LEAST_LAG_S = 0.03  # between frames that are compared; at high frame rates, neighbours differ too little


def record(
    frames: Iterable[Frame], observe: Callable[[Frame], Observation], found: dict[int, np.ndarray]
) -> Detections:
    """Observes every frame. By the last, `found` must hold the detector's rows for each frame that it examined."""
    times_s, motion, occupied, lost = [], [NO_MOTION], _Runs(), _Runs()
    for frame, earlier in _with_earlier(frames):
        times_s.append(frame.time_s)
        if earlier and len(rows := _motion_rows(frame, earlier)):
            motion.append(rows)
        observation = observe(frame)
        if observation.is_occupied:
            occupied.add(frame.index)
        for box, is_person in zip(observation.lost.boxes.tolist(), observation.lost.is_person.tolist()):
            lost.add(frame.index, *box, is_person)
    detections = collect(np.array(times_s), frame.size, found, np.concatenate(motion))
    return replace(detections, occupied=occupied.array(columns=2), lost=lost.array(columns=7))


def observed(detections: Detections, video: Source | BufferedVideo) -> Detections:
    """Returns the detections with all that the picture adds. Given boxes are stored without it."""
    if detections.lost is not None:
        return detections
    if isinstance(video, Source):
        video = BufferedVideo(video, detections.times_s, detections.frame_size)
    observer = Observer(replace(FOR_DETECTORS, least_score=score_threshold(detections, CONFIDENT)))
    result = record(video.look(), lambda frame: observer.update(frame, detections.people_on(frame.index)), {})
    return replace(detections, motion=result.motion, occupied=result.occupied, lost=result.lost)


class ObservedOnDemand(Detections):
    """Looks at the picture only when asked. Following an actor seldom needs more than the motion of a few frames."""

    def __init__(self, given: Detections, video: BufferedVideo) -> None:
        super().__init__(**given.arrays())
        self._given, self._video = given, video

    def motion_in(self, start: int, stop: int) -> np.ndarray:
        if self._video.is_short:
            return self._measure_motion(start, stop)
        return self._with_motion.motion_in(start, stop)

    def lost_in(self, start: int, stop: int) -> LostPeople:
        nobody_is_lost_yet = stop <= 1
        return (self._given if nobody_is_lost_yet else self._observed).lost_in(start, stop)

    def _measure_motion(self, start: int, stop: int) -> np.ndarray:
        pairs = islice(_with_earlier(self._video.look()), start, stop)
        return np.concatenate([NO_MOTION, *(_motion_rows(frame, earlier) for frame, earlier in pairs if earlier)])

    @cached_property
    def _with_motion(self) -> Detections:
        return replace(self._given, motion=self._measure_motion(0, len(self.times_s)))

    @cached_property
    def _observed(self) -> Detections:
        return observed(self._given, self._video)


class _Runs:
    """Collects rows of start, stop and some values: one for each run of frames on which those values were added."""

    def __init__(self) -> None:
        self._rows: list[list[int]] = []
        self._latest: dict[tuple[int, ...], list[int]] = {}

    def add(self, frame: int, *values: int) -> None:
        if values not in self._latest or self._latest[values][1] < frame:
            self._latest[values] = [frame, frame, *values]
            self._rows.append(self._latest[values])
        self._latest[values][1] = frame + 1

    def array(self, columns: int) -> np.ndarray:
        return np.array(self._rows, np.int32).reshape(-1, columns)


def _with_earlier(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Frame | None]]:
    """Yields each frame with the one that its motion is measured from, or with None if it is too soon after that."""
    earlier = None
    for frame in frames:
        if earlier and frame.time_s - earlier.time_s < _LEAST_LAG_S:
            yield frame, None
        else:
            yield frame, earlier
            earlier = frame


def _motion_rows(frame: Frame, earlier: Frame) -> np.ndarray:
    blobs = blobs_in(frame_difference(earlier.thumbnail, frame.thumbnail)) * frame.thumbnail_scale
    return np.column_stack([np.full(len(blobs), frame.index), blobs.round()]).astype(np.int32)
