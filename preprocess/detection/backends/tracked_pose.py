"""Implements `--detector blazepose`, which puts boxes around the one person whom the pose estimator follows."""

from collections.abc import Callable

import numpy as np

from smarthome.preprocess.detection.observing import record
from smarthome.preprocess.detection.schema import CERTAIN, Detections
from smarthome.preprocess.detection.settings import DetectionSettings
from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.people import People
from smarthome.preprocess.people.motion import frame_difference
from smarthome.preprocess.people.observer import STRIDE_S, Observation, Observer, ObserverSettings
from smarthome.preprocess.people.poses import PoseFollower
from smarthome.preprocess.skeletons.estimation import load_estimator
from smarthome.preprocess.video.decoding import Frame, in_runs, read_frames

from .base import Backend

_LONGEST_STRIDE_S = 1.0  # between keyframes, while little moves
_MOVED_SHARE = 0.004  # of the picture: about an arm


class TrackedPose(Backend):
    finds_everyone = False

    def start(self, settings: DetectionSettings, resources: Resources) -> None:
        load_estimator(self.name, resources.pose_weights)

    def detect(
        self, video: Source, companion: Source | None, settings: DetectionSettings, resources: Resources
    ) -> Detections:
        follower = PoseFollower(load_estimator(self.name, resources.pose_weights), most_people=1)
        return self.detect_from(video, settings, follower.update)

    def detect_from(self, video: Source, settings: DetectionSettings, poses: Callable[[Frame], People]) -> Detections:
        """Returns the boxes of each frame's poses. All are scored as certain, as the follower rejects doubtful ones."""
        observer, found = Observer(ObserverSettings()), {}
        keyframe: Frame | None = None

        def observe(frame: Frame) -> Observation:
            nonlocal keyframe
            if keyframe and not settings.every_frame and not _is_next_keyframe(frame, keyframe):
                return observer.update(frame)
            keyframe, people = frame, poses(frame)
            found[frame.index] = np.column_stack([people.boxes, CERTAIN + (1 - CERTAIN) * people.scores])
            return observer.update(frame, people)

        return record(in_runs(read_frames(video)), observe, found)


def _is_next_keyframe(frame: Frame, keyframe: Frame) -> bool:
    waited_s = frame.time_s - keyframe.time_s
    if waited_s < STRIDE_S:
        return False
    return waited_s >= _LONGEST_STRIDE_S or frame_difference(keyframe.thumbnail, frame.thumbnail).mean() > _MOVED_SHARE


BLAZEPOSE = TrackedPose("blazepose", options=("every_frame",))
