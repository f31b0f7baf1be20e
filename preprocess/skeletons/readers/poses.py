"""What the readers of pose estimators' files share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TypeVar

import msgspec
import numpy as np

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.io import limits
from smarthome.preprocess.skeletons.schema import Skeleton, from_observations
from smarthome.preprocess.skeletons.tracks import find_persons

T = TypeVar("T")
_MOST_SHARE = 2  # of the picture: estimates stray outside it
# Whole-body models add the face and hands after the body.
COCO_FAMILY = {17: "coco17", 133: "coco17", 26: "halpe26", 68: "halpe26", 136: "halpe26"}


@dataclass(frozen=True)
class Reading:
    """A file's skeleton, with what else the file tells."""

    skeleton: Skeleton
    layout: str = ""
    in_shares: bool = False  # x and y run from 0 to 1 across the picture
    # The 2D poses of those who are not in the skeleton, and the frame of each.
    passers_px: np.ndarray = field(default_factory=lambda: np.empty((0, 1, 2), np.float32))
    passers_frames: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def is_2d(self) -> bool:
        return self.skeleton.joints.shape[-1] == 2

    def scaled(self, factors: np.ndarray) -> "Reading":
        """With the picture's x and y multiplied."""
        skeleton, factors = self.skeleton, factors.astype(np.float32)
        if skeleton.joints_px is None or (factors == 1).all():
            return self
        joints = skeleton.joints * factors if self.is_2d else skeleton.joints
        skeleton = replace(skeleton, joints=joints, joints_px=skeleton.joints_px * factors)
        return replace(self, skeleton=skeleton, passers_px=self.passers_px * factors, in_shares=False)


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Python's json module writes NaN and Infinity, which JSON has no words for."""
    text = bytes(data).replace(b"NaN", b"null").replace(b"-Infinity", b"null").replace(b"Infinity", b"null")
    return msgspec.json.decode(text, type=kind, strict=False)


def triples(numbers: msgspec.Raw) -> np.ndarray:
    """(joints, x y score). Each pose is decoded apart, since Python's floats take eight times the memory."""
    values = np.array(decode(numbers, list[float | None]), np.float32)
    if len(values) % 3:
        raise SmarthomeError(f"a pose has {len(values)} numbers; expected x, y and a score for each joint")
    return values.reshape(-1, 3)


def frame_numbers(pictures: Sequence[str]) -> list[int]:
    """From the pictures' names. A tool calls a video's frames 0.jpg, 1.jpg and so on; FFmpeg counts from 1."""
    stems = [PurePosixPath(name).stem for name in pictures]
    matches = [re.fullmatch(r"(.*?)([0-9]+)([^0-9]*)", stem) for stem in stems]
    numbers = [int(match[2]) for match in matches if match]
    if len(numbers) < len(stems) or len({(match[1], match[3]) for match in matches if match}) > 1:
        raise SmarthomeError(f"its pictures, such as {pictures[-1]!r}, are not the numbered frames of one video")
    from_zero = 0 in numbers or all(stem == str(number) for stem, number in zip(stems, numbers))
    return numbers if from_zero else [number - 1 for number in numbers]


def linked(
    frames: Sequence[int], poses: Sequence[np.ndarray], layouts: dict[int, str], frame_count: int, frame_rate: float
) -> Reading:
    """Each pose is (joints, 2 or 3 coordinates and a score). `layouts` is by the number of joints."""
    frame_count = max(frame_count, max(frames, default=-1) + 1)
    limits.refuse_above(min(frame_count, 1e18), limits.FRAMES, "frames")
    if min(frames, default=0) < 0:
        raise SmarthomeError("a frame's number is below 0")
    times_s = np.arange(frame_count) / frame_rate
    if not len(poses):
        return Reading(nobody(times_s, joint_count=1))
    if len({pose.shape for pose in poses}) > 1:
        raise SmarthomeError("its poses differ in their number of joints")
    count = len(poses[0])
    if count not in layouts:
        raise SmarthomeError(f"its poses have {count} joints; expected {' or '.join(map(str, sorted(layouts)))}")
    layout = layouts[count]
    kept = len(LAYOUTS[layout].joints) if layout else count
    order = np.argsort(frames, kind="stable")
    values = np.array([poses[row][:kept] for row in order], np.float32)
    points, scores, frame_of = values[..., :-1], np.nan_to_num(values[..., -1]).clip(0, 1), np.array(frames)[order]
    is_2d = points.shape[-1] == 2
    missing = (scores == 0) | ~np.isfinite(points).all(-1) | (is_2d & ~points.any(-1))
    points[missing], scores[missing] = np.nan, 0
    limits.refuse_above(np.abs(points).max(initial=0, where=~missing[..., None]), limits.COORDINATE, "as a coordinate")

    persons = find_persons(frame_of, points, scores)
    joints = np.zeros((frame_count, max(len(persons), 1), *points.shape[1:]), np.float32)
    confidence, passing = np.zeros(joints.shape[:3], np.float32), ~missing.all(1)
    for slot, rows in enumerate(persons):
        joints[frame_of[rows], slot], confidence[frame_of[rows], slot] = points[rows], scores[rows]
        passing[rows] = False
    skeleton = from_observations(times_s, joints, confidence, joints.copy() if is_2d else None, copy=False)
    if not is_2d:
        return Reading(skeleton, layout)
    in_shares = bool(persons) and bool(np.nanmax(np.abs(points)) <= _MOST_SHARE)
    if in_shares and np.nanpercentile(points, 10) < -0.1:
        raise SmarthomeError("its coordinates run from -1 to 1; have the tool write pixels")
    return Reading(skeleton, layout, in_shares, points[passing], frame_of[passing])


def nobody(times_s: np.ndarray, joint_count: int) -> Skeleton:
    joints = np.zeros((len(times_s), 1, joint_count, 2), np.float32)
    return from_observations(times_s, joints, joints_px=joints)
