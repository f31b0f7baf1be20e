"""Skeletons from video: a pose estimator, following people with it, and placing them in the room."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from .base import PoseEstimator
from .blazepose import BlazePose


@dataclass(frozen=True)
class EstimatorSpec:
    layout: str
    build: Callable[[Path | None], PoseEstimator]  # from a folder of weights, or else from a download


ESTIMATORS = {"blazepose": EstimatorSpec("mediapipe33", BlazePose)}


@lru_cache(maxsize=1)
def load_estimator(name: str, weights: Path | None) -> PoseEstimator:
    """One for each process."""
    return ESTIMATORS[name].build(weights)
