"""Linking candidate boxes into one track for each person.

A frame has so few boxes that lists of numbers are several times as fast as arrays.
"""

import math
from dataclasses import dataclass, field
from itertools import pairwise, product

import numpy as np

from . import boxes
from .schema import CONFIDENT, Detections

# Scores. CONFIDENT starts a track.
_WEAK_SCORE = 0.15  # can continue a track: detectors grow unsure of someone who bends or lies down
_LEAST_PERSON_SCORE = 0.3  # a video whose best box is weaker shows nobody
_NEAR_BEST = 0.8  # of the video's best score: starts a track where the detector is never confident

# Two boxes on one frame are the same person if they overlap this much, or an unsure one lies inside a better one.
_DUPLICATE_IOU = 0.6
_DUPLICATE_SHARE_INSIDE = 0.9

# How far a track reaches for its next box. A stride is the longer side of a box, so about a body's length.
_FORGET_S = 20.0  # a box that turns up later is taken for somebody new
_JITTER = 1 / 6  # of a box's shorter side: edges that move less are plainly the same person's
_REACH_STRIDES = 0.5  # at once, as a box's centre jumps when furniture hides half of the body
_WALK_STRIDES_PER_S = 1.5  # a run
_LONGEST_WALK_STRIDES = 1.2  # or a track that is long lost would claim anybody in the room
_SIZE_RATIOS = (0.4, 2.5)  # new side to old: crouching, or coming nearer
_CONFIDENT_IOU = 0.15  # a confident box that overlaps this much may have any size
_WEAK_IOU = 0.25  # a weak box must overlap, since clutter gives weak boxes everywhere

# Where several boxes could continue a track, overlap weighs 1, and these break ties.
_SCORE_WEIGHT, _NEARNESS_WEIGHT, _RECENCY_WEIGHT = 0.5, 0.3, 0.1
_DASH_WEIGHT = 0.01  # below any box within reach

# A dash: someone gets out of reach between two keyframes.
_DASH_S = 2.0  # a little over the time between keyframes
_DASH_SIZE_RATIOS = (0.5, 2.0)  # stricter, as size is now the only likeness
_DASH_MOVED_SHARE = 0.3  # of each of the two boxes must have been in motion
_DASH_LAG_FRAMES = 4  # motion may be logged a few frames late


@dataclass
class Track:
    """The frames on which one person was seen, in order, and their box on each."""

    frames: list[int] = field(default_factory=list)
    rows: list[np.ndarray] = field(default_factory=list)  # x0, y0, x1, y1, score

    def add(self, frame: int, row: np.ndarray) -> None:
        self.frames.append(frame)
        self.rows.append(row)

    def between(self, times_s: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Boxes on the straight way between observations, held before the first and after the last."""
        observed = np.array(self.rows)[:, :4]
        return np.stack([np.interp(times_s[frames], times_s[self.frames], edge) for edge in observed.T], -1)


def score_threshold(detections: Detections, usual: float) -> float:
    """Where the detector is never sure, its best guesses are still better than the whole frame."""
    best = float(detections.candidates[:, 5].max(initial=0))
    return min(usual, _NEAR_BEST * best) if best >= _LEAST_PERSON_SCORE else np.inf


def link(detections: Detections) -> list[Track]:
    """Confident boxes start tracks; weak ones can only continue one, forwards or backwards."""
    threshold = score_threshold(detections, CONFIDENT)
    tracks: list[Track] = []
    remembered: list[Track] = []
    unclaimed: dict[int, np.ndarray] = {}  # the weak boxes that continued no track, by frame
    for previous, frame in pairwise([-1, *detections.keyframes.tolist()]):
        rows = _distinct(detections.at(frame))
        in_view = [track for track in remembered if track.frames[-1] == previous]
        if len(rows) == len(in_view) == 1 and _hardly_moved(in_view[0].rows[-1].tolist(), rows[0].tolist()):
            in_view[0].add(frame, rows[0])
            continue
        remembered = [track for track in remembered if _is_remembered(track, previous, frame, detections)]
        left_over = _continue_tracks(remembered, frame, rows, threshold, detections)
        if len(left_over):
            started = [Track([frame], [row]) for row in left_over[left_over[:, 4] >= threshold]]
            tracks += started
            remembered += started
            unclaimed[frame] = left_over[left_over[:, 4] < threshold]
    for track in tracks:
        _extend_backwards(track, detections, unclaimed)
    return tracks


def _is_remembered(track: Track, previous: int, frame: int, detections: Detections) -> bool:
    """For a while after its last box, and then for as long as a lost person is next to that box."""
    if detections.times_s[frame] - detections.times_s[track.frames[-1]] < _FORGET_S:
        return True
    lost = detections.lost_in(previous, frame)
    reach = boxes.grown(track.rows[-1], _REACH_STRIDES * boxes.side(track.rows[-1]))
    return bool(boxes.iou(reach, lost[lost[:, 4] == 1]).any())


def _hardly_moved(last: list[float], row: list[float]) -> bool:
    """The usual case."""
    slack = _JITTER * min(last[2] - last[0], last[3] - last[1])
    return all(abs(new - old) < slack for new, old in zip(row[:4], last))


def _distinct(rows: np.ndarray) -> np.ndarray:
    """One frame's boxes, best first, without the weakest and without second boxes on the same person."""
    listed = rows.tolist()
    kept = [
        place
        for place, row in enumerate(listed)
        if row[4] >= _WEAK_SCORE and not any(_repeats(row, better) for better in listed[:place])
    ]
    return rows if len(kept) == len(rows) else rows[kept]


def _repeats(row: list[float], better: list[float]) -> bool:
    is_inside = _shared_area(row, better) > _DUPLICATE_SHARE_INSIDE * _shared_area(row, row)
    return _iou(row, better) > _DUPLICATE_IOU or (is_inside and row[4] < CONFIDENT)


def _shared_area(a: list[float], b: list[float]) -> float:
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return width * height if width > 0 and height > 0 else 0.0


def _iou(a: list[float], b: list[float]) -> float:
    shared = _shared_area(a, b)
    return shared and shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def _continue_tracks(
    tracks: list[Track], frame: int, rows: np.ndarray, threshold: float, detections: Detections
) -> np.ndarray:
    """Give each track at most one of the frame's boxes, the best pairs first. Returns the boxes that are left."""
    if not tracks or not len(rows):
        return rows
    gaps_s = [float(detections.times_s[frame] - detections.times_s[track.frames[-1]]) for track in tracks]
    last_rows, new_rows = [track.rows[-1].tolist() for track in tracks], rows.tolist()
    affinities = {
        (track, row): affinity
        for track, row in product(range(len(tracks)), range(len(rows)))
        if (affinity := _affinity(last_rows[track], gaps_s[track], new_rows[row], threshold))
    }
    lone_tracks = sorted(set(range(len(tracks))) - {track for track, _ in affinities})
    lone_rows = sorted(set(range(len(rows))) - {row for _, row in affinities})
    for track, row in product(lone_tracks, lone_rows):
        if rows[row, 4] >= threshold and _dashed(tracks[track], frame, rows[row], detections):
            affinities[track, row] = _DASH_WEIGHT / (1 + gaps_s[track])

    left = list(range(len(rows)))
    for track, row in sorted(affinities, key=lambda pair: -affinities[pair]):
        if row in left and tracks[track].frames[-1] != frame:
            tracks[track].add(frame, rows[row])
            left.remove(row)
    return rows[left]


def _affinity(last: list[float], gap_s: float, row: list[float], threshold: float) -> float:
    """How well a box continues the track that ends with `last`; 0 if it cannot."""
    overlap, score = _iou(last, row), row[4]
    last_side, side = max(last[2] - last[0], last[3] - last[1]), max(row[2] - row[0], row[3] - row[1])
    distance_px = math.hypot(last[0] + last[2] - row[0] - row[2], last[1] + last[3] - row[1] - row[3]) / 2
    strides = distance_px / max(last_side, side, 1e-6)

    within_reach = strides < _REACH_STRIDES + min(_WALK_STRIDES_PER_S * gap_s, _LONGEST_WALK_STRIDES)
    like_size = _SIZE_RATIOS[0] * last_side < side < _SIZE_RATIOS[1] * last_side
    possible_if_confident = (within_reach and like_size) or overlap > _CONFIDENT_IOU
    if not (possible_if_confident if score >= threshold else overlap > _WEAK_IOU):
        return 0.0
    return overlap + _NEARNESS_WEIGHT / (1 + strides) + _SCORE_WEIGHT * score + _RECENCY_WEIGHT / (1 + gap_s)


def _dashed(track: Track, frame: int, box: np.ndarray, detections: Detections) -> bool:
    """Whether a box out of a track's reach is still its person: the picture changed both where they were and here."""
    last_box, last_frame = track.rows[-1], track.frames[-1]
    if detections.times_s[frame] - detections.times_s[last_frame] > _DASH_S:
        return False
    if not _DASH_SIZE_RATIOS[0] < boxes.side(box) / boxes.side(last_box) < _DASH_SIZE_RATIOS[1]:
        return False
    moved = detections.motion_in(last_frame, frame + _DASH_LAG_FRAMES)[:, 1:]
    return all(boxes.share_inside(end, moved).max(initial=0) > _DASH_MOVED_SHARE for end in (last_box, box))


def _extend_backwards(track: Track, detections: Detections, unclaimed: dict[int, np.ndarray]) -> None:
    """Add the weak boxes that lead up to the track's first confident one."""
    earlier = detections.keyframes[: detections.keyframes.searchsorted(track.frames[0])]
    for frame in earlier[::-1].tolist():
        rows = unclaimed.get(frame, np.empty((0, 5)))
        overlap = boxes.iou(rows, track.rows[0])
        if overlap.max(initial=0) <= _WEAK_IOU:
            return
        track.frames.insert(0, frame)
        track.rows.insert(0, rows[overlap.argmax()])
