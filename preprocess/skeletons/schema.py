"""One schema for the skeletons of every dataset."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from smarthome.data_manifests import Layout, SmarthomeError
from smarthome.preprocess.io import limits
from smarthome.preprocess.timing import Span, frames_in, from_zero


@dataclass(frozen=True)
class Skeleton:
    """The actor is person 0. Where `present` is False, the other arrays hold zeros that mean nothing."""

    times_s: np.ndarray  # (frames,)
    joints: np.ndarray  # float32 (frames, persons, joints, 2 or 3)
    present: np.ndarray  # bool (frames, persons)
    confidence: np.ndarray  # float32 (frames, persons, joints)
    joints_px: np.ndarray | None = None  # float32 (frames, persons, joints, 2); NaN where unknown

    def __post_init__(self) -> None:
        shape = self.joints.shape
        if (self.times_s.shape, self.present.shape, self.confidence.shape) != (shape[:1], shape[:2], shape[:3]):
            raise ValueError(f"arrays do not fit joints of shape {shape}")

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def cut(self, span: Span) -> "Skeleton":
        """The span as a clip of its own. If the actor is not in it at all, whoever is there acts."""
        frames = frames_in(self.times_s, span)
        seen = self.present[frames].any(0)
        persons = slice(None) if seen.all() else np.argsort(~seen, kind="stable")
        arrays = {name: array[frames][:, persons] for name, array in self.arrays().items() if name != "times_s"}
        return Skeleton(from_zero(self.times_s[frames]), **arrays)


def from_observations(
    times_s: np.ndarray, joints: np.ndarray, confidence: np.ndarray | None = None, joints_px: np.ndarray | None = None
) -> Skeleton:
    """Mark what was not observed: bodies that are all zero, and joints that are not finite.

    A missing joint of a body that is there keeps its offset from the rest, with confidence 0.
    """
    limits.refuse_above(len(joints), limits.FRAMES, "frames")
    flat = joints.reshape(*joints.shape[:2], joints.shape[2] * joints.shape[3])  # (frames, persons, values)
    finite = np.isfinite(flat)
    present = ((flat != 0) & finite).any(-1)
    limits.refuse_above(np.abs(flat).max(initial=0, where=finite), limits.COORDINATE, "as a coordinate")
    joints = joints.astype(np.float32)
    weight = np.ones(joints.shape[:3], np.float32) if confidence is None else confidence.astype(np.float32)
    if not finite[present].all():
        observed = np.isfinite(joints).all(-1)
        present &= observed.any(-1)
        weight[~observed] = 0
        for person, frames in enumerate(present.T):
            joints[frames, person] = _fill_joints(joints[frames, person], observed[frames, person])
    joints[~present], weight[~present] = 0, 0
    if joints_px is not None:
        usable = present[..., None, None] & (np.abs(joints_px) < limits.COORDINATE)
        joints_px = np.where(usable, joints_px, np.nan).astype(np.float32)
    return Skeleton(times_s, joints, present, weight, joints_px)


def _fill_joints(body: np.ndarray, observed: np.ndarray) -> np.ndarray:
    steady = observed.all(0)
    anchors = np.broadcast_to(steady, observed.shape) if steady.any() else observed
    centre = np.where(anchors[..., None], body, 0).sum(1) / anchors.sum(1, keepdims=True)  # (frames, axes)
    for joint in np.flatnonzero(~steady):
        seen, unseen = np.flatnonzero(observed[:, joint]), np.flatnonzero(~observed[:, joint])
        offsets = body[seen, joint] - centre[seen]
        body[unseen, joint] = centre[unseen]
        if len(seen):
            body[unseen, joint] += np.stack([np.interp(unseen, seen, axis) for axis in offsets.T], -1)
    return body


def landmark(joints: np.ndarray, layout: Layout, name: str) -> np.ndarray:
    """(..., joints, axes) to (..., axes)."""
    indices = layout.landmark(name)
    return reduce(np.add, (joints[..., index, :] for index in indices)) / len(indices)


def map_joints(skeleton: Skeleton, source: Layout, target: Layout) -> Skeleton:
    """The same bodies with another layout's joints, matched by name."""
    if missing := [name for name in target.joints if name not in source.joints and name not in source.midpoints]:
        raise SmarthomeError(f"its layout has nothing to map to {', '.join(missing)}")

    def mapped(array: np.ndarray) -> np.ndarray:
        return np.stack([landmark(array, source, name) for name in target.joints], axis=2)

    return replace(
        skeleton,
        joints=mapped(skeleton.joints),
        confidence=mapped(skeleton.confidence[..., None])[..., 0],
        joints_px=None if skeleton.joints_px is None else mapped(skeleton.joints_px),
    )
