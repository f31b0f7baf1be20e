"""What a pose estimator offers."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from smarthome.preprocess.video.frames import Frame


@dataclass(frozen=True)
class Region:
    """A square of the frame around one person, turned so that they are upright in it."""

    centre: np.ndarray  # x, y in pixels
    side: float
    angle: float = 0.0  # radians, clockwise in the picture

    @property
    def axes(self) -> np.ndarray:
        """The matrix that turns the region's x and y into the frame's."""
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return np.array([[cos, -sin], [sin, cos]])

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        """From (n, 2) points that run from 0 to 1 across the region, to the frame's pixels."""
        return (points - 0.5) * self.side @ self.axes.T + self.centre


@dataclass(frozen=True)
class Pose:
    joints: np.ndarray  # (joints, 3): metres from the hips; x to the picture's left, y up, z away
    joints_px: np.ndarray  # (joints, 2)
    confidence: np.ndarray  # (joints,), from 0 to 1
    box: np.ndarray  # x0, y0, x1, y1 around the visible body
    score: float  # from 0 to 1: how well the picture bears the pose out
    next_region: Region  # where to look on the next frame


class PoseEstimator(Protocol):
    def find(self, frame: Frame, area: Region) -> list[Region]:
        """The people in an area of the frame, most prominent first."""

    def estimate(self, frame: Frame, region: Region) -> Pose | None:
        """None if the region holds nobody."""
