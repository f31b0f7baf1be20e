"""Detections as hints for the pose estimator: who is where on each frame, and who matters most."""

import numpy as np

from .linking import link
from .schema import Detections
from .tracking import by_prominence


class TrackHints:
    def __init__(self, detections: Detections) -> None:
        tracks = by_prominence(link(detections), detections)
        self._times_s = detections.times_s
        self._spans = np.array([(track.frames[0], track.frames[-1]) for track in tracks]).reshape(-1, 2)
        self._sightings = [(self._times_s[track.frames], np.array(track.rows)[:, :4].T.copy()) for track in tracks]

    def __call__(self, frame: int) -> dict[int, np.ndarray]:
        """The box of each track that runs through the frame, by the track's rank."""
        ranks = np.flatnonzero((self._spans[:, 0] <= frame) & (frame <= self._spans[:, 1]))
        return {rank: self._box(rank, self._times_s[frame]) for rank in ranks.tolist()}

    def _box(self, rank: int, time_s: float) -> np.ndarray:
        seen_s, edges = self._sightings[rank]
        return np.array([np.interp(time_s, seen_s, edge) for edge in edges])
