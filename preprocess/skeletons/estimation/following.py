"""Following people from frame to frame. Each pose says where to look next; a detector only finds someone anew."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from smarthome.preprocess.video.frames import Frame

from .base import Pose, PoseEstimator, Region

# Boxes that a person detector saw on a frame, by the rank of their track: 0 is the most prominent in the recording.
Hints = Mapping[int, np.ndarray]

# The least `Pose.score`: to go on following, to start from a face, and to start from a bare box. Given any box, the
# network often draws a body in it, so the less else speaks for a person, the clearer the pose must be.
_KEEP, _START_FROM_FACE, _START_FROM_BOX = 0.2, 0.3, 0.45
_DOUBTFUL = 0.35  # below this, the detector is asked for a better start
_SEARCH_EVERY_S = 0.2
_JUST_LOST_S = 0.3  # for this long, someone who was lost is looked for on every frame
_RESERVED_S = 2.0  # for this long, their slot is kept for someone near the place where they were lost
_NEAR = 0.5  # of a region's side; this grows by as much again each second
_SAME_BODY = 0.08  # the mean distance between two poses' joints, as a share of the region's side
_IN_BOX = 0.6  # the share of a pose's joints that lie in a box of the same person
_BOX_MARGIN = 1.3  # from a box's longer side to its region's


@dataclass
class _Slot:
    pose: Pose | None = None  # on the present frame
    region: Region | None = None  # from the last pose
    seen_s: float = -math.inf
    rank: float = math.inf  # of the hint that it last agreed with

    def is_near(self, pose: Pose, time_s: float) -> bool:
        if self.region is None:
            return False
        reach = _NEAR * (1 + min(time_s - self.seen_s, _RESERVED_S)) * max(self.region.side, pose.next_region.side)
        return math.dist(self.region.centre, pose.next_region.centre) < reach


class PoseFollower:
    """Feed it frames in order. Each person keeps a slot."""

    def __init__(self, estimator: PoseEstimator, people: int) -> None:
        self._estimator, self._slots = estimator, [_Slot() for _ in range(people)]
        self._searched_s = -math.inf

    def step(self, frame: Frame, hints: Hints | None = None) -> list[Pose | None]:
        hints = hints or {}
        self._follow(frame)
        just_lost = any(not slot.pose and frame.time_s - slot.seen_s <= _JUST_LOST_S for slot in self._slots)
        if just_lost or frame.time_s - self._searched_s >= _SEARCH_EVERY_S - 1e-6:
            self._searched_s = frame.time_s
            self._recover(frame)
            self._note_ranks(hints)
            self._start_from_hints(frame, hints)
            self._start_anywhere(frame)
        for slot in self._slots:
            if slot.pose:
                slot.region, slot.seen_s = slot.pose.next_region, frame.time_s
        return [slot.pose for slot in self._slots]

    def _follow(self, frame: Frame) -> None:
        found = []
        for slot in self._slots:
            pose = self._estimator.estimate(frame, slot.pose.next_region) if slot.pose else None
            slot.pose = None
            if pose and pose.score >= _KEEP:
                found.append((slot, pose))
        # Where two slots end up on one body, it belongs to the one that it is nearer to.
        for slot, pose in sorted(found, key=lambda pair: _leap(*pair)):
            slot.pose = None if self._is_followed(pose) else pose

    def _recover(self, frame: Frame) -> None:
        """Look again where someone was just lost, or has a doubtful pose. Their region shows them upright."""
        for slot in self._slots:
            if slot.region is None or frame.time_s - slot.seen_s > _RESERVED_S:
                continue
            if slot.pose is None or slot.pose.score < _DOUBTFUL:
                former, slot.pose = slot.pose, None
                area = replace(slot.region, side=_BOX_MARGIN * slot.region.side)
                fresh = next(self._from_faces(frame, area), None)
                slot.pose = max(filter(None, [former, fresh]), key=lambda pose: pose.score, default=None)

    def _note_ranks(self, hints: Hints) -> None:
        for slot in self._slots:
            if slot.pose and (shares := {rank: _share_in(slot.pose, box) for rank, box in sorted(hints.items())}):
                best = max(shares, key=shares.__getitem__)
                slot.rank = best if shares[best] >= _IN_BOX else slot.rank

    def _start_from_hints(self, frame: Frame, hints: Hints) -> None:
        """Someone more prominent takes the slot of a bystander."""
        for rank, box in sorted(hints.items())[: len(self._slots)]:
            least = max(self._slots, key=lambda slot: slot.rank)
            has_room = not all(slot.pose for slot in self._slots) or rank < least.rank
            if not has_room or any(slot.pose and slot.rank == rank for slot in self._slots):
                continue
            if pose := self._from_box(frame, box):
                own = next((slot for slot in self._slots if slot.rank == rank), None)
                if slot := own or self._free_slot(pose, frame.time_s) or (least if rank < least.rank else None):
                    slot.pose, slot.rank = pose, rank

    def _start_anywhere(self, frame: Frame) -> None:
        if all(slot.pose for slot in self._slots):
            return
        for pose in self._from_faces(frame, Region(np.divide(frame.size, 2), max(frame.size))):
            if slot := self._free_slot(pose, frame.time_s):
                slot.pose, slot.rank = pose, slot.rank if slot.is_near(pose, frame.time_s) else math.inf
            if all(slot.pose for slot in self._slots):
                return

    def _free_slot(self, pose: Pose, time_s: float) -> _Slot | None:
        """That of someone who was lost nearby, or else the one that has been empty longest."""
        free = [slot for slot in self._slots if slot.pose is None]
        if near := [slot for slot in free if slot.is_near(pose, time_s)]:
            return min(near, key=lambda slot: _leap(slot, pose))
        released = [slot for slot in free if time_s - slot.seen_s > _RESERVED_S]
        return min(released, key=lambda slot: slot.seen_s, default=None)

    def _from_faces(self, frame: Frame, area: Region) -> Iterator[Pose]:
        for region in self._estimator.find(frame, area):
            known = any(slot.pose and _is_same_region(region, slot.pose.next_region) for slot in self._slots)
            if not known and (pose := self._settled(frame, region, _START_FROM_FACE)):
                yield pose

    def _from_box(self, frame: Frame, box: np.ndarray) -> Pose | None:
        """A box does not say which way up the body is, so a face in it is the better start."""
        width, height = box[2:] - box[:2]
        upright = Region((box[:2] + box[2:]) / 2, _BOX_MARGIN * max(width, height))
        faces = self._from_faces(frame, replace(upright, side=_BOX_MARGIN * upright.side))
        if pose := next((pose for pose in faces if _share_in(pose, box) >= _IN_BOX), None):
            return pose
        angles = (0.0, math.pi / 2, -math.pi / 2) if width > height else (0.0,)
        tried = (self._settled(frame, replace(upright, angle=angle), _START_FROM_BOX) for angle in angles)
        fitting = [pose for pose in tried if pose and _share_in(pose, box) >= _IN_BOX]
        return max(fitting, key=lambda pose: pose.score, default=None)

    def _settled(self, frame: Frame, region: Region, least_score: float) -> Pose | None:
        """A real body is found again from its own region. One that was drawn into furniture mostly is not."""
        first = self._estimator.estimate(frame, region)
        pose = first and self._estimator.estimate(frame, first.next_region)
        return pose if pose and pose.score >= least_score and not self._is_followed(pose) else None

    def _is_followed(self, pose: Pose) -> bool:
        apart_px = (np.linalg.norm(s.pose.joints_px - pose.joints_px, axis=1).mean() for s in self._slots if s.pose)
        return any(distance < _SAME_BODY * pose.next_region.side for distance in apart_px)


def _leap(slot: _Slot, pose: Pose) -> float:
    assert slot.region
    return math.dist(slot.region.centre, pose.next_region.centre)


def _is_same_region(a: Region, b: Region) -> bool:
    return math.dist(a.centre, b.centre) < _SAME_BODY * max(a.side, b.side)


def _share_in(pose: Pose, box: np.ndarray) -> float:
    """Each joint counts by its confidence, so legs that are out of the picture do not count at all."""
    inside = ((pose.joints_px >= box[:2]) & (pose.joints_px <= box[2:])).all(1)
    return float(pose.confidence[inside].sum() / max(pose.confidence.sum(), 1e-6))
