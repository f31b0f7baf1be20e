"""Runs a detector on few frames: none while the picture is still, else one a stride, and more where boxes change."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np

from smarthome.preprocess.people import People, boxes
from smarthome.preprocess.people.motion import MotionGate, frame_difference, mask_of, without_specks
from smarthome.preprocess.people.observer import LONGEST_REST_S, Observer
from smarthome.preprocess.video.decoding import Frame

from .observing import FOR_DETECTORS, record
from .schema import CONFIDENT, Detections

# It takes RGB images of one size, and returns for each its rows of x0, y0, x1, y1, score.
Detector = Callable[[list[np.ndarray]], list[np.ndarray]]
BATCH = 8  # frames in one call of the detector

_STRIDE_S = 1.5  # between keyframes, where nothing calls for more
_STRIDE_SLACK = 0.2  # of a stride: a stretch that is only this much too long gets no further keyframe
_SHORTEST_SPLIT_S = 0.5  # over a shorter gap, the straight way between two boxes is near enough
_SAME_PLACE_IOU = 0.55  # boxes at two keyframes that overlap less have moved or changed shape
_EXCURSION_SHARE = 0.0015  # of the picture: about an arm's worth of pixels
_BOX_SLACK = 0.03  # of a box's side: hair and hands stick out of it
_LOOKED_AT = np.ones((15, 15), np.uint8)  # thumbnail pixels around an excursion that need no second look
_HELD_S, _HELD_PIXELS = 4 * _STRIDE_S, 40_000_000  # of frames wait in memory until their keyframes are chosen: 60 MB


def detect(frames: Iterator[Frame], detector: Detector, short_side: int | None, every_frame: bool) -> Detections:
    search, observer = _Search(detector, short_side), Observer(FOR_DETECTORS)
    searched = search.every_frame(frames) if every_frame else search.keyframes(frames)
    detections = record(searched, lambda frame: observer.update(frame, search.people_on(frame)), search.found)
    return replace(detections, rested=np.array(list(search.rested), np.int32))


class _Search:
    """Chooses the frames that the detector sees, and keeps what it finds. It yields each frame once that is settled."""

    def __init__(self, detector: Detector, short_side: int | None) -> None:
        self._detector, self._short_side = detector, short_side
        self.found: dict[int, np.ndarray] = {}  # the detector's rows, by frame
        self.rested: dict[int, np.ndarray] = {}  # the same, for keyframes that repeat the last look

    def people_on(self, frame: Frame) -> People | None:
        rows = self.found.get(frame.index, self.rested.get(frame.index))
        return None if rows is None else People.from_rows(rows)

    def every_frame(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        while batch := list(islice(frames, BATCH)):
            self._examine(*batch)
            yield from batch

    def keyframes(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        look = next(frames)
        self._examine(look)
        yield look
        held = [look]  # the first is always a keyframe
        for frame in frames:
            held.append(frame)
            is_large = len(held) > BATCH and len(held) * frame.size[0] * frame.size[1] > _HELD_PIXELS
            if is_large or frame.time_s - held[0].time_s >= _HELD_S:
                look = self._stride_through(held, look)
                yield from held[1:]
                held = [frame]
        self._stride_through(held, look)
        yield from held[1:]

    def _examine(self, *frames: Frame) -> None:
        images = [_shrunk(frame.rgb(), self._short_side) for frame in frames]
        scale_x, scale_y = np.divide(frames[0].size, images[0].shape[1::-1])
        for frame, rows in zip(frames, self._detector(images)):
            self.found[frame.index] = rows * [scale_x, scale_y, scale_x, scale_y, 1]

    def _stride_through(self, held: list[Frame], look: Frame) -> Frame:
        """Rests for as long as the picture is as at the last look, looks a stride later, and so on to the last look."""
        while len(held) > 1:
            gate, people = MotionGate(look.thumbnail), _on_thumbnail(self._boxes_on(look), look)
            still = 1
            for frame in held[1:]:
                if frame.time_s - look.time_s > LONGEST_REST_S or gate.opens_for(frame.thumbnail, people):
                    break
                still += 1
            self.rested |= {held[key].index: self.found[look.index] for key in _strides(held[:still])}
            held = held[still - 1 :]
            if len(held) > 1:
                key = _strides(held)[0]
                look = held[key]
                self._examine(look)
                self._split(held[: key + 1], explained=np.zeros(look.thumbnail.shape, bool))
                held = held[key:]
        return look

    def _split(self, gap: list[Frame], explained: np.ndarray) -> None:
        """Examines more frames between two keyframes. `explained` masks the change that was already looked at."""
        if len(gap) < 3:
            return
        before, after = self._boxes_on(gap[0]), self._boxes_on(gap[-1])
        swept = mask_of(_on_thumbnail(_swept(before, after), gap[0]), explained.shape)
        if excursion := _excursion(gap, ~explained & ~swept):
            key, pixels = excursion
            explained = explained | cv2.dilate(pixels.view(np.uint8), _LOOKED_AT).view(bool)
        elif gap[-1].time_s - gap[0].time_s > _SHORTEST_SPLIT_S and not _same_places(before, after):
            key = (len(gap) - 1) // 2
        else:
            return
        self._examine(gap[key])
        self._split(gap[: key + 1], explained)
        self._split(gap[key:], explained)

    def _boxes_on(self, keyframe: Frame) -> np.ndarray:
        people = self.people_on(keyframe)
        assert people is not None
        return people.boxes[people.scores >= CONFIDENT]


def _shrunk(image: np.ndarray, short_side: int | None) -> np.ndarray:
    scale = (short_side or np.inf) / min(image.shape[:2])
    if scale >= 1:
        return np.ascontiguousarray(image)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _strides(frames: list[Frame]) -> list[int]:
    """Returns the places of evenly timed frames after the first, up to the last."""
    times_s = [frame.time_s for frame in frames]
    count = max(1, int(np.ceil((times_s[-1] - times_s[0]) / _STRIDE_S - _STRIDE_SLACK)))
    return np.unique(np.searchsorted(times_s, np.linspace(times_s[0], times_s[-1], count + 1)))[1:].tolist()


def _on_thumbnail(people: np.ndarray, frame: Frame) -> np.ndarray:
    return boxes.padded(people, _BOX_SLACK) / frame.thumbnail_scale


def _swept(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Returns boxes over the ground that each person covers on the straight way from one keyframe to the next."""
    swept = [before, after]
    if len(before) and len(after):
        distance = np.linalg.norm(boxes.centre(before)[:, None] - boxes.centre(after), axis=-1)
        each_others_nearest = [(a, b) for a, b in enumerate(distance.argmin(1)) if distance[:, b].argmin() == a]
        swept += [boxes.union(np.stack([before[a], after[b]])) for a, b in each_others_nearest]
    return np.vstack(swept)


def _excursion(gap: list[Frame], unexplained: np.ndarray) -> tuple[int, np.ndarray] | None:
    """Returns the turning point of a movement that neither end of the gap shows: its frame's place, and its pixels."""
    excursions = []
    for key, frame in enumerate(gap[1:-1], 1):
        since_first, until_last = (frame_difference(end.thumbnail, frame.thumbnail) for end in (gap[0], gap[-1]))
        pixels = without_specks(since_first & until_last) & unexplained
        if np.count_nonzero(pixels) > _EXCURSION_SHARE * pixels.size:
            excursions.append((key, pixels))
    if not excursions:
        return None
    # It is the frame that gets furthest from what is explained; among equals, the one that changed most.
    distance: np.ndarray = np.zeros(unexplained.shape)
    if not unexplained.all():
        distance = cv2.distanceTransform(unexplained.view(np.uint8), cv2.DIST_C, 3)
    return max(excursions, key=lambda found: (distance[found[1]].max(), np.count_nonzero(found[1])))


def _same_places(before: np.ndarray, after: np.ndarray) -> bool:
    """Returns whether the largest person at each end has a like box at the other."""
    if not len(before) or not len(after):
        return len(before) == len(after)
    overlap = boxes.iou(before[:, None], after)
    largest_before, largest_after = boxes.area(before).argmax(), boxes.area(after).argmax()
    return min(overlap[largest_before, :].max(), overlap[:, largest_after].max()) >= _SAME_PLACE_IOU
