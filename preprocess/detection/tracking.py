"""Choosing the actors among the tracks, and their box on each frame. See docs/methods.md."""

from itertools import pairwise

import numpy as np

from . import boxes
from .linking import Track, link, score_threshold
from .schema import Detections

_TOP_SCORE = 0.5
_TOP_GAP_FRAMES = 60
_LOST_AFTER_S = 0.2
_UNEXAMINED_S = 2.5
_STILL_THERE_S = 2.0
_SWAY = 0.04  # of the box's side: allows for coarse keyframe boxes, and for straying between them


def actor_boxes(detections: Detections, method: str, people: int) -> np.ndarray:
    """(frames, 4), around up to `people` actors; NaN on frames that have no box."""
    found = _follow(detections, people) if method == "follow" else _top(detections, people)
    return boxes.union(np.stack(found)) if found else np.full((len(detections.times_s), 4), np.nan)


def loses_someone(detections: Detections) -> bool:
    """Whether following would look for motion: someone who is not clutter is missed for a while."""
    return any(_lost_stretches(track, detections) for track in _actors(link(detections), detections, 2))


def occupied_frames(detections: Detections) -> np.ndarray:
    """Whether somebody is in each frame. Someone who is lost away from the frame's sides still counts for a moment."""
    occupied = np.zeros(len(detections.times_s), bool)
    for track in link(detections):
        for start, end, box in zip(track.frames, [*track.frames[1:], len(occupied)], track.rows):
            if _missed_between(detections, start, end) and _at_side(box, detections, 0.08):
                end = start + 1
            occupied[start:end] |= detections.times_s[start:end] - detections.times_s[start] < _STILL_THERE_S
    return occupied


def _top(detections: Detections, people: int) -> list[np.ndarray]:
    """The paper's way: each frame's best box, repeated across short gaps unless it touches the border."""
    threshold, count = score_threshold(detections, _TOP_SCORE), len(detections.times_s)
    track = Track()
    for frame in detections.examined.tolist():
        rows = detections.at(frame)
        if len(rows := rows[rows[:, 4] >= threshold][:people]):
            track.frames.append(frame)
            track.rows.append(boxes.union(rows))
    if not track.frames:
        return []
    path = track.between(detections.times_s, np.arange(count))
    for (start, end), box in zip(pairwise(track.frames), track.rows):
        if _missed_between(detections, start, end):
            inside = (box[:2] > 1).all() and (box[2:] < detections.frame_size - 1).all()
            path[start + 1 : end] = box if inside and end - start - 1 < _TOP_GAP_FRAMES else np.nan
    if _missed_between(detections, -1, track.frames[0]):
        path[: track.frames[0]] = np.nan
    if _missed_between(detections, track.frames[-1], count):
        path[track.frames[-1] + 1 :] = np.nan
    return [path]


def _missed_between(detections: Detections, start: int, end: int) -> bool:
    examined = detections.examined
    return bool(examined.searchsorted(end) > examined.searchsorted(start, "right"))


def _follow(detections: Detections, people: int) -> list[np.ndarray]:
    tracks = link(detections)
    paths = []
    for track in _actors(tracks, detections, people):
        path = track.between(detections.times_s, np.arange(len(detections.times_s)))
        sway = _SWAY if len(detections.examined) < len(path) / 2 else 0
        paths.append(boxes.intersection(boxes.grown(path, sway * boxes.side(path)), detections.whole_frame))
        for anchor, frames in _lost_stretches(track, detections):
            _keep_up_with_motion(path, anchor, frames, detections, [other for other in tracks if other is not track])
        paths.append(path)
    return paths


def _actors(tracks: list[Track], detections: Detections, people: int) -> list[Track]:
    """The most prominent tracks. A second actor must be comparable to the first, or clutter would fill the place."""
    edges_s = np.r_[0, detections.times_s[detections.examined], detections.times_s[-1]]
    stands_for_s = (edges_s[2:] - edges_s[:-2]) / 2 + 1e-3
    scored = sorted(((_prominence(t, detections, stands_for_s), t) for t in tracks), key=lambda pair: -pair[0])
    return [track for prominence, track in scored[:people] if prominence >= 0.15 * scored[0][0]]


def _prominence(track: Track, detections: Detections, stands_for_s: np.ndarray) -> float:
    """Time in view, size and confidence, marked down for never moving and for only passing through."""
    rows = np.array(track.rows)
    seen = stands_for_s[detections.examined.searchsorted(track.frames)] * rows[:, 4] ** 2 * np.sqrt(boxes.area(rows))
    change = np.ptp(np.percentile(rows[:, :4], [5, 95], axis=0), axis=0).max() / np.median(boxes.side(rows))
    life = np.interp(change, [0.03, 0.25], [0.35, 1])
    arrives = track.frames[0] > detections.examined[0] and _at_side(rows[0], detections, 0.08)
    leaves = track.frames[-1] < detections.examined[-1] and _at_side(rows[-1], detections, 0.08)
    return float(seen.sum() * life * 0.45 ** (int(arrives) + int(leaves)))


def _at_side(box: np.ndarray, detections: Detections, share: float) -> bool:
    width = detections.frame_size[0]
    return bool(box[0] <= share * width or box[2] >= (1 - share) * width)


def _lost_stretches(track: Track, detections: Detections) -> list[tuple[int, range]]:
    """Each run of frames on which the person was missed, going away from a frame on which they were seen."""
    times_s, count = detections.times_s, len(detections.times_s)
    stretches = [
        (start, range(start + 1, end))
        for start, end in pairwise(track.frames)
        if end - start > 1
        and (_missed_between(detections, start, end) or times_s[end] - times_s[start] > _UNEXAMINED_S)
    ]
    first, last = track.frames[0], track.frames[-1]
    stretches += [(first, range(first - 1, -1, -1)), (last, range(last + 1, count))]
    return [(seen, run) for seen, run in stretches if run and abs(times_s[run[-1]] - times_s[seen]) > _LOST_AFTER_S]


def _keep_up_with_motion(
    path: np.ndarray, seen: int, frames: range, detections: Detections, others: list[Track]
) -> None:
    """Grow the last box over whatever moves next to it, as far as a falling body can reach."""
    region = path[seen].copy()
    height = float(boxes.side(region))
    reach = boxes.intersection(boxes.grown(region, height), detections.whole_frame)
    low, high = min(frames[0], frames[-1]), max(frames[0], frames[-1])
    others = [other for other in others if other.frames[0] <= high and other.frames[-1] >= low]
    elsewhere = [(other, other.between(detections.times_s, np.arange(low, high + 1))) for other in others]
    former = np.empty((0, 4))
    for frame in frames:
        moved = detections.motion_in(frame, frame + 1)[:, 1:].astype(float)
        if len(moved):
            # A body keeps moving in one place from frame to frame; a dragged rug or a flash of shadow does not.
            now, before = np.repeat(moved, len(former), 0), np.tile(former, (len(moved), 1))
            blobs, former = boxes.intersection(now, boxes.grown(before, 0.02 * height)), moved
            touching = boxes.intersection(boxes.union(np.stack([now, before])), boxes.grown(region, 0.05 * height))
            ours = (boxes.area(blobs) > 0) & (boxes.area(touching) > 0)
            for other, their_path in elsewhere:
                if other.frames[0] <= frame <= other.frames[-1]:
                    ours &= boxes.share_inside(blobs, boxes.grown(their_path[frame - low], 0.05 * height)) < 0.5
            region = boxes.intersection(boxes.union(np.vstack([region, blobs[ours]])), reach)
        path[frame] = boxes.union(np.stack([path[frame], region]))
