"""From candidate boxes to one box a frame around the actors. See docs/methods.md."""

from dataclasses import dataclass, field
from itertools import pairwise, product

import numpy as np

from . import boxes
from .detections import CONFIDENT, Detections

_WEAK = 0.15
_LEAST_PERSON = 0.3
_TOP_SCORE = 0.5
_TOP_GAP_FRAMES = 60
_LOST_AFTER_S = 0.2
_UNEXAMINED_S = 2.5
_FORGET_S = 20.0
_DASH_S = 2.0
_STILL_THERE_S = 2.0
_SWAY = 0.04  # of the box's side: allows for coarse keyframe boxes, and for straying between them


@dataclass
class Track:
    frames: list[int] = field(default_factory=list)
    rows: list[np.ndarray] = field(default_factory=list)  # x0, y0, x1, y1, score

    def between(self, times_s: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Boxes on the straight way between observations, held before the first and after the last."""
        observed = np.array(self.rows)[:, :4]
        return np.stack([np.interp(times_s[frames], times_s[self.frames], edge) for edge in observed.T], -1)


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


def _threshold(detections: Detections, usual: float) -> float:
    """Where the detector is never sure, its best guesses are still better than the whole frame."""
    best = float(detections.candidates[:, 5].max(initial=0))
    return min(usual, 0.8 * best) if best >= _LEAST_PERSON else np.inf


def _top(detections: Detections, people: int) -> list[np.ndarray]:
    """The paper's way: each frame's best box, repeated across short gaps unless it touches the border."""
    threshold, count = _threshold(detections, _TOP_SCORE), len(detections.times_s)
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


def link(detections: Detections) -> list[Track]:
    """Confident boxes start tracks; weak ones can only continue one, forwards or backwards."""
    threshold, times_s = _threshold(detections, CONFIDENT), detections.times_s
    tracks: list[Track] = []
    recent: list[Track] = []
    unused: dict[int, np.ndarray] = {}
    for frame in detections.examined.tolist():
        rows = detections.at(frame)
        if len(rows) == len(recent) == 1 and _hardly_moved(recent[0].rows[-1].tolist(), rows[0].tolist()):
            recent[0].frames.append(frame)
            recent[0].rows.append(rows[0])
            continue
        rows = _distinct(rows)
        free = np.ones(len(rows), bool)
        recent = [track for track in recent if times_s[frame] - times_s[track.frames[-1]] < _FORGET_S]
        if recent and len(rows):
            last = np.array([track.rows[-1] for track in recent])
            gaps_s = times_s[frame] - times_s[[track.frames[-1] for track in recent]]
            affinity = _affinity(last, gaps_s, rows, threshold)
            for chosen, row in product(np.flatnonzero(~affinity.any(1)), np.flatnonzero(~affinity.any(0))):
                if rows[row, 4] >= threshold and _dashed(recent[chosen], frame, rows[row], detections):
                    affinity[chosen, row] = 0.01 / (1 + gaps_s[chosen])
            while affinity.max() > 0:
                chosen, row = np.unravel_index(affinity.argmax(), affinity.shape)
                recent[chosen].frames.append(frame)
                recent[chosen].rows.append(rows[row])
                affinity[chosen], affinity[:, row], free[row] = 0, 0, False
        if free.any():
            started = [Track([frame], [row]) for row in rows[free & (rows[:, 4] >= threshold)]]
            tracks += started
            recent += started
            unused[frame] = rows[free & (rows[:, 4] < threshold)]
    for track in tracks:
        _extend_backwards(track, detections, unused)
    return tracks


def _hardly_moved(last: list[float], row: list[float]) -> bool:
    """The usual case, settled without the cost of array arithmetic."""
    slack = min(last[2] - last[0], last[3] - last[1]) / 6
    return row[4] >= _WEAK and all(abs(new - old) < slack for new, old in zip(row[:4], last))


def _distinct(rows: np.ndarray) -> np.ndarray:
    """Without second boxes on the same person."""
    rows = rows[rows[:, 4] >= _WEAK]
    if len(rows) < 2:
        return rows
    inside = boxes.share_inside(rows[:, None], rows) > 0.9
    same = (boxes.iou(rows[:, None], rows) > 0.6) | (inside & (rows[:, 4:] < CONFIDENT))
    return rows[~np.tril(same, -1).any(1)]


def _affinity(last: np.ndarray, gaps_s: np.ndarray, rows: np.ndarray, threshold: float) -> np.ndarray:
    """(tracks, rows): how well each box continues each track; 0 where it cannot."""
    last = last[:, None]
    overlap = boxes.iou(last, rows)
    strides = np.linalg.norm(boxes.centre(last) - boxes.centre(rows), axis=-1) / np.maximum(
        boxes.side(last), boxes.side(rows)
    )
    size_ratio = boxes.side(rows) / boxes.side(last)
    within_reach = (strides < 0.5 + np.minimum(1.5 * gaps_s, 1.2)[:, None]) & (size_ratio > 0.4) & (size_ratio < 2.5)
    possible = np.where(rows[:, 4] >= threshold, within_reach | (overlap > 0.15), overlap > 0.25)
    return possible * (overlap + 0.3 / (1 + strides) + 0.5 * rows[:, 4] + 0.1 / (1 + gaps_s[:, None]))


def _dashed(track: Track, frame: int, box: np.ndarray, detections: Detections) -> bool:
    """Whether a box out of a track's reach is still its person: the picture changed both where they were and here."""
    last, since = track.rows[-1], track.frames[-1]
    if (
        detections.times_s[frame] - detections.times_s[since] > _DASH_S
        or not 0.5 < boxes.side(box) / boxes.side(last) < 2
    ):
        return False
    moved = detections.motion_in(since, frame + 4)[:, 1:]
    return all(boxes.share_inside(end, moved).max(initial=0) > 0.3 for end in (last, box))


def _extend_backwards(track: Track, detections: Detections, unused: dict[int, np.ndarray]) -> None:
    for frame in detections.examined[: detections.examined.searchsorted(track.frames[0])][::-1].tolist():
        rows = unused.get(frame, np.empty((0, 5)))
        overlap = boxes.iou(rows, track.rows[0])
        if overlap.max(initial=0) <= 0.25:
            return
        track.frames.insert(0, frame)
        track.rows.insert(0, rows[overlap.argmax()])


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
