"""Running a detector on few frames: none while the picture is still, else a beat, and more where the boxes change."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from smarthome.preprocess.video.decoding import Frame

from . import boxes
from .motion import MotionLog, changed, without_specks
from .room import WAKING_PIXELS, mask_of, stirred
from .schema import CONFIDENT, Detections, collect
from .watching import PresenceLog

# RGB images of one size in; for each, rows of x0, y0, x1, y1, score in its pixels.
Detector = Callable[[list[np.ndarray]], list[np.ndarray]]

_BEAT_S = 1.5  # between keyframes, where nothing calls for more
_BEAT_SLACK = 0.2  # of a beat: a stretch that is only this much too long gets no further keyframe
_SHORTEST_SPLIT_S = 0.5  # over a shorter gap, the straight way between two boxes is near enough
_SAME_PLACE_IOU = 0.55  # boxes at two keyframes that overlap less have moved or changed shape
_EXCURSION_SHARE = 0.0015  # of the picture: about an arm's worth of pixels
_BOX_SLACK = 0.03  # of a box's side: hair and hands stick out of it
_LOOKED_AT = np.ones((15, 15), np.uint8)  # thumbnail pixels around an excursion that need no second look

# The detector rests while the picture is as at its last look.
_LONGEST_REST_S = 60.0  # so that neither one mistake of the detector nor the light of one moment lasts
_FIDGET_SHARE = 0.15  # of a person's box may change, as when they breathe or turn a page, without moving the box

# Decoded frames wait in memory until their stretch is settled.
_HELD_S = 4 * _BEAT_S
_HELD_PIXELS = 40_000_000  # 60 MB
BATCH = 8  # frames in one call of the detector


@dataclass(frozen=True)
class _Held:
    frame: Frame
    thumbnail: np.ndarray


@dataclass(frozen=True)
class _Gap:
    """Two examined frames with none between them, by their places among the held frames."""

    start: int
    end: int
    explained: np.ndarray  # a mask of the change that the detector has already looked at


def detect(frames: Iterable[Frame], detector: Detector, short_side: int | None, every_frame: bool) -> Detections:
    search, motion, presence = _Search(detector, short_side), MotionLog(), PresenceLog()

    def settle(held: list[_Held]) -> None:
        if every_frame:
            search.examine_all(held)
        else:
            search.examine_keyframes(held)
        for item in held if len(held) == len(times_s) else held[1:]:  # later stretches repeat a frame
            presence.see(item.frame, item.thumbnail, search.boxes_on(item.frame))

    times_s: list[float] = []
    held: list[_Held] = []
    for frame in frames:
        times_s.append(frame.time_s)
        held.append(_Held(frame, motion.see(frame)))
        if _is_full(held, every_frame):
            settle(held)
            held = held[-1:]  # the next stretch starts where this one ends
    settle(held)
    detections = collect(np.array(times_s), held[0].frame.size, search.found, motion.rows())
    return presence.added_to(replace(detections, rested=np.array(list(search.rested), np.int32)))


def _is_full(held: list[_Held], every_frame: bool) -> bool:
    first, last = held[0].frame, held[-1].frame
    if len(held) > BATCH and (every_frame or len(held) * last.size[0] * last.size[1] > _HELD_PIXELS):
        return True
    return not every_frame and last.time_s - first.time_s >= _HELD_S


class _Search:
    """Chooses which held frames the detector sees, and keeps what it finds."""

    def __init__(self, detector: Detector, short_side: int | None) -> None:
        self.detector, self.short_side = detector, short_side
        self.found: dict[int, np.ndarray] = {}  # rows of x0, y0, x1, y1, score, by frame
        self.rested: dict[int, np.ndarray] = {}  # the same for keyframes that repeat the last look
        self._last_look: _Held | None = None

    def boxes_on(self, frame: Frame) -> np.ndarray | None:
        """Best first; None unless it is a keyframe."""
        rows = self.found.get(frame.index, self.rested.get(frame.index))
        return None if rows is None else rows[np.argsort(-rows[:, 4], kind="stable")]

    def examine_all(self, held: list[_Held]) -> None:
        frames = [item.frame for item in held if item.frame.index not in self.found]
        for start in range(0, len(frames), BATCH):
            batch = frames[start : start + BATCH]
            images = [_shrunk(frame.rgb(), self.short_side) for frame in batch]
            scale_x, scale_y = np.divide(batch[0].size, images[0].shape[1::-1])
            for frame, rows in zip(batch, self.detector(images)):
                self.found[frame.index] = rows * [scale_x, scale_y, scale_x, scale_y, 1]

    def examine_keyframes(self, held: list[_Held]) -> None:
        """The beat first. Then, in rounds so that the detector gets batches, a frame in each gap that needs one."""
        gaps = self._examine_beat(held)
        while gaps:
            halves = [pair for gap in gaps if (pair := self._split(held, gap))]
            self.examine_all([held[first_half.end] for first_half, _ in halves])
            gaps = [half for pair in halves for half in pair]

    def _examine_beat(self, held: list[_Held]) -> list[_Gap]:
        """Rest for as long as the picture allows, look a beat later, and so on. Returns the gaps before the looks."""
        look = self._last_look or held[0]
        if self._last_look is None:
            self.examine_all([look])
        gaps, key = [], 0
        while key < len(held) - 1:
            people, start = self._people(look.frame), key
            while key < len(held) - 1 and _can_rest(look, people, held[key + 1]):
                key += 1
            for still in _beat(held, start, key):
                self.rested[held[still].frame.index] = self.found[look.frame.index]
            if key < len(held) - 1:
                gaps.append(_Gap(key, _beat(held, key, len(held) - 1)[0], np.zeros_like(look.thumbnail)))
                key = gaps[-1].end
                look = held[key]
                self.examine_all([look])
        self._last_look = look
        return gaps

    def _split(self, held: list[_Held], gap: _Gap) -> tuple[_Gap, _Gap] | None:
        """The gaps on each side of the frame that the detector should see next, if there is one."""
        if gap.end - gap.start < 2:
            return None
        first, last = held[gap.start].frame, held[gap.end].frame
        before, after = self._people(first), self._people(last)
        if excursion := _excursion(held, gap, _swept(before, after)):
            key, pixels = excursion
            explained = gap.explained | cv2.dilate(pixels, _LOOKED_AT)
        elif last.time_s - first.time_s > _SHORTEST_SPLIT_S and not _same_places(before, after):
            key, explained = (gap.start + gap.end) // 2, gap.explained
        else:
            return None
        return _Gap(gap.start, key, explained), _Gap(key, gap.end, explained)

    def _people(self, frame: Frame) -> np.ndarray:
        rows = self.boxes_on(frame)
        assert rows is not None
        return rows[rows[:, 4] >= CONFIDENT, :4]


def _shrunk(image: np.ndarray, short_side: int | None) -> np.ndarray:
    scale = (short_side or np.inf) / min(image.shape[:2])
    if scale >= 1:
        return np.ascontiguousarray(image)
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _beat(held: list[_Held], start: int, end: int) -> list[int]:
    """The places of evenly timed frames after `start`, of which `end` is the last."""
    times_s = np.array([item.frame.time_s for item in held])
    beats = max(1, int(np.ceil((times_s[end] - times_s[start]) / _BEAT_S - _BEAT_SLACK)))
    keys = np.unique(np.searchsorted(times_s, np.linspace(times_s[start], times_s[end], beats + 1)))
    return keys[keys > start].tolist()


def _can_rest(look: _Held, people: np.ndarray, now: _Held) -> bool:
    """Whether the detector would find the people of its last look again, and nobody else."""
    if now.frame.time_s - look.frame.time_s > _LONGEST_REST_S:
        return False
    changes = stirred(look.thumbnail, now.thumbnail)
    if np.count_nonzero(changes) < WAKING_PIXELS:
        return True
    for box in people:
        inside = _mask_of([box], look)
        if np.count_nonzero(changes & inside) > _FIDGET_SHARE * np.count_nonzero(inside):
            return False
    return bool(np.count_nonzero(changes & ~_mask_of(list(people), look)) < WAKING_PIXELS)


def _mask_of(people: list[np.ndarray], item: _Held) -> np.ndarray:
    """The pixels of a thumbnail that these boxes of its frame cover."""
    scale = np.tile(np.divide(item.thumbnail.shape[::-1], item.frame.size), 2)
    return mask_of([boxes.grown(box, _BOX_SLACK * boxes.side(box)) * scale for box in people], item.thumbnail.shape)


def _swept(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """The ground that each person covers on the straight way from one keyframe to the next."""
    swept = [*before, *after]
    if len(before) and len(after):
        distance = np.linalg.norm(boxes.centre(before)[:, None] - boxes.centre(after), axis=-1)
        each_others_nearest = [(a, b) for a, b in enumerate(distance.argmin(1)) if distance[:, b].argmin() == a]
        swept += [boxes.union(np.stack([before[a], after[b]])) for a, b in each_others_nearest]
    return swept


def _excursion(held: list[_Held], gap: _Gap, swept: list[np.ndarray]) -> tuple[int, np.ndarray] | None:
    """The turning point of a movement that neither end of the gap shows: its frame's place, and its pixels."""
    first, last = held[gap.start], held[gap.end]
    watched = 1 - gap.explained
    watched[_mask_of(swept, first)] = 0

    excursions = []
    for key in range(gap.start + 1, gap.end):
        thumbnail = held[key].thumbnail
        unlike_both_ends = changed(thumbnail, first.thumbnail) & changed(thumbnail, last.thumbnail)
        pixels = without_specks(unlike_both_ends) & watched
        if np.count_nonzero(pixels) > _EXCURSION_SHARE * pixels.size:
            excursions.append((key, pixels))
    if not excursions:
        return None
    # The frame that gets furthest from what is already accounted for; among equals, the one that changed most.
    distance = np.zeros_like(watched) if watched.all() else cv2.distanceTransform(watched, cv2.DIST_C, 3)
    return max(excursions, key=lambda found: (distance[found[1] > 0].max(), np.count_nonzero(found[1])))


def _same_places(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the largest person at each end has a like box at the other."""
    if not len(before) or not len(after):
        return len(before) == len(after)
    overlap = boxes.iou(before[:, None], after)
    largest_before, largest_after = boxes.area(before).argmax(), boxes.area(after).argmax()
    return min(overlap[largest_before, :].max(), overlap[:, largest_after].max()) >= _SAME_PLACE_IOU
