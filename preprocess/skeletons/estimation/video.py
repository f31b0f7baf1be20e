"""From a stream of frames to a skeleton on the video's own clock."""

from collections.abc import Callable, Iterable

import numpy as np

from smarthome.data_manifests import Layout
from smarthome.preprocess.skeletons.schema import Skeleton, landmark
from smarthome.preprocess.video.frames import Frame

from .base import Pose, PoseEstimator
from .following import Hints, PoseFollower
from .placement import hips_in_room, pixels_per_metre


class SkeletonLog:
    """Each frame's poses, packed as they come: a day of them is held in little more than their arrays' size."""

    def __init__(self, layout: Layout, people: int) -> None:
        self._layout, joints = layout, len(layout.joints)
        self._pose = np.dtype(
            [
                ("joints", np.float32, (joints, 3)),
                ("joints_px", np.float32, (joints, 2)),
                ("confidence", np.float32, joints),
                ("scale", np.float32),  # pixels a metre; 0 where nobody is
            ]
        )
        self._frame = np.dtype([("time_s", np.float64), ("poses", self._pose, (people,))])
        self._packed, self._frame_size = bytearray(), (1, 1)

    def add(self, frame: Frame, poses: list[Pose | None]) -> None:
        row = np.zeros((), self._frame)
        row["time_s"], row["poses"]["joints_px"] = frame.time_s, np.nan
        for slot, pose in enumerate(poses):
            if pose:
                row["poses"][slot] = (pose.joints, pose.joints_px, pose.confidence, pixels_per_metre(pose))
        self._packed += row.tobytes()
        self._frame_size = frame.size

    def skeleton(self) -> Skeleton:
        """The actor, who is seen longest and largest, comes first."""
        rows = np.frombuffer(self._packed, self._frame)
        times_s, poses = rows["time_s"].copy(), rows["poses"]
        order = np.argsort(-np.sqrt(poses["scale"]).sum(0), kind="stable")
        joints, joints_px, confidence, scales = (poses[name][:, order] for name in self._pose.names or ())
        present = scales > 0
        for person, seen in enumerate(present.T):
            hips_px = landmark(joints_px[:, person], self._layout, "pelvis")[seen]
            path = np.zeros((len(times_s), 1, 3), np.float32)
            path[seen, 0] = hips_in_room(times_s[seen], hips_px, scales[seen, person], self._frame_size)
            joints[:, person] += path
        return Skeleton(times_s, joints, present, confidence, joints_px)


def estimate_skeleton(
    frames: Iterable[Frame],
    estimator: PoseEstimator,
    layout: Layout,
    people: int = 1,
    hints_at: Callable[[int], Hints] | None = None,
) -> Skeleton:
    follower, log = PoseFollower(estimator, people), SkeletonLog(layout, people)
    for frame in frames:
        log.add(frame, follower.step(frame, hints_at(frame.index) if hints_at else None))
    return log.skeleton()
