"""Linking candidate boxes into one track for each person."""

from dataclasses import dataclass, field
from itertools import pairwise, product

import numpy as np

from . import boxes
from .schema import CONFIDENT, Detections

_WEAK = 0.15
_LEAST_PERSON = 0.3
_FORGET_S = 20.0
_DASH_S = 2.0


@dataclass
class Track:
    frames: list[int] = field(default_factory=list)
    rows: list[np.ndarray] = field(default_factory=list)  # x0, y0, x1, y1, score

    def between(self, times_s: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """Boxes on the straight way between observations, held before the first and after the last."""
        observed = np.array(self.rows)[:, :4]
        return np.stack([np.interp(times_s[frames], times_s[self.frames], edge) for edge in observed.T], -1)


def score_threshold(detections: Detections, usual: float) -> float:
    """Where the detector is never sure, its best guesses are still better than the whole frame."""
    best = float(detections.candidates[:, 5].max(initial=0))
    return min(usual, 0.8 * best) if best >= _LEAST_PERSON else np.inf


def link(detections: Detections) -> list[Track]:
    """Confident boxes start tracks; weak ones can only continue one, forwards or backwards."""
    threshold, times_s = score_threshold(detections, CONFIDENT), detections.times_s
    tracks: list[Track] = []
    recent: list[Track] = []
    unused: dict[int, np.ndarray] = {}
    for before, frame in pairwise([-1, *detections.examined.tolist()]):
        rows = detections.at(frame)
        live = [track for track in recent if track.frames[-1] == before]
        if len(rows) == len(live) == 1 and _hardly_moved(live[0].rows[-1].tolist(), rows[0].tolist()):
            live[0].frames.append(frame)
            live[0].rows.append(rows[0])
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
