"""The default activities: the words for each, and what the skeleton and its movement say against them."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from smarthome.data_manifests import LAYOUTS
from smarthome.preprocess.skeletons.estimation.base import Pose
from smarthome.preprocess.skeletons.estimation.placement import pixels_per_metre

STANDING, SITTING, IN_BED, ON_FLOOR = "standing or walking", "sitting", "lying in bed", "lying on the floor"
# Each is said of "a person". The best fitting one counts.
POSTURES = {
    STANDING: ("standing", "walking", "bending over"),
    SITTING: ("sitting", "sitting on a chair", "sitting on a sofa", "sitting on a bed"),
    IN_BED: ("lying in bed", "sleeping in a bed", "lying on a sofa"),
    ON_FLOOR: ("lying on the floor", "collapsed on the floor", "lying face down on the floor", "lying on a carpet"),
}

# Every cue is a doubt of about this size, in the encoder's logits, and never a veto: a clear picture outweighs it.
# The skeleton is often wrong on the floor, and from a high camera someone who lies feet first looks upright.
_DOUBT = 2.0
_UNSURE_POSE, _SURE_POSE = 0.3, 0.55  # Pose.score
_WALKING_M_PER_S = (0.25, 0.5)
_MOVEMENT_S = 1.0
_JOINTS = LAYOUTS["mediapipe33"].joints
_SHOULDERS, _HIPS, _KNEES, _ANKLES = (
    [_JOINTS.index(f"{side}_{joint}") for side in ("left", "right")] for joint in ("shoulder", "hip", "knee", "ankle")
)


def _ramp(value: float, none_at: float, full_at: float) -> float:
    return float(np.clip((value - none_at) / (full_at - none_at), 0, 1))


def _degrees_from_upright(limb: np.ndarray) -> float:
    return math.degrees(math.atan2(math.hypot(limb[0], limb[2]), limb[1]))


@dataclass(frozen=True)
class _Body:
    time_s: float
    torso: float  # degrees from upright
    thigh: float  # of the more upright one
    shin: float
    hips_px: np.ndarray
    feet_px: np.ndarray  # the lower one
    pixels_per_metre: float

    @classmethod
    def of(cls, time_s: float, pose: Pose) -> "_Body":
        joints, ankles_px = pose.joints, pose.joints_px[_ANKLES]
        return cls(
            time_s,
            torso=_degrees_from_upright(joints[_SHOULDERS].mean(0) - joints[_HIPS].mean(0)),
            thigh=min(map(_degrees_from_upright, joints[_HIPS] - joints[_KNEES])),
            shin=min(map(_degrees_from_upright, joints[_KNEES] - joints[_ANKLES])),
            hips_px=pose.joints_px[_HIPS].mean(0),
            feet_px=ankles_px[ankles_px[:, 1].argmax()],
            pixels_per_metre=pixels_per_metre(pose),
        )


class BodyCues:
    """Feed `see` every pose of one person, in order."""

    def __init__(self) -> None:
        self._recent = deque[_Body]()
        self._pose: Pose | None = None
        self._on_feet: _Body | None = None  # when they last stood, or sat with their feet down

    def see(self, time_s: float, pose: Pose) -> None:
        is_unchanged = pose is self._pose
        body, self._pose = replace(self._recent[-1], time_s=time_s) if is_unchanged else _Body.of(time_s, pose), pose
        self._recent.append(body)
        while time_s - self._recent[0].time_s > _MOVEMENT_S:
            self._recent.popleft()
        if pose.score >= _SURE_POSE and body.torso < 35 and body.shin < 45 and body.thigh < 100:
            self._on_feet = body

    def doubts(self, pose: Pose | None, box: np.ndarray) -> dict[str, float]:
        """What to take from each posture's logit."""
        doubts = dict.fromkeys(POSTURES, 0.0)
        if pose:
            body, trust = self._recent[-1], _ramp(pose.score, _UNSURE_POSE, _SURE_POSE)
            on_straight_legs = _ramp(body.thigh, 40, 20)
            walks = _ramp(self._speed_m_per_s(), *_WALKING_M_PER_S) * _ramp(body.torso, 50, 30)
            is_flat = _ramp(body.torso, 50, 70) * _ramp(body.thigh, 40, 60)
            upright = trust * max(on_straight_legs, walks)
            doubts[STANDING] = trust * is_flat
            doubts[SITTING] = max(upright, trust * is_flat)
            doubts[IN_BED] = doubts[ON_FLOOR] = upright
        if (height_m := self._height_m(box)) is not None:
            doubts[IN_BED] += _ramp(height_m, 0.35, 0.15)
            doubts[ON_FLOOR] += _ramp(height_m, 0.4, 0.6) / 2  # less sure: who falls away from the camera seems as high
        return {name: _DOUBT * doubt for name, doubt in doubts.items()}

    def _speed_m_per_s(self) -> float:
        """Of hips and feet together, across the picture. Only the hips move in sitting down."""
        first, last = self._recent[0], self._recent[-1]
        moved_px = min(math.dist(first.hips_px, last.hips_px), math.dist(first.feet_px, last.feet_px))
        return moved_px / last.pixels_per_metre / _MOVEMENT_S

    def _height_m(self, box: np.ndarray) -> float | None:
        """How far the body's middle is, in the picture, above where its feet last were. A bed is about 0.5 m high."""
        if self._on_feet is None:
            return None
        return float(self._on_feet.feet_px[1] - (box[1] + box[3]) / 2) / self._on_feet.pixels_per_metre
