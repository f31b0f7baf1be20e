"""AlphaPose's results: one list of poses, each with its picture's name. A frame without a person is left out."""

import msgspec

from .poses import COCO_FAMILY, Reading, decode, frame_numbers, linked, triples


class _Pose(msgspec.Struct, gc=False):
    image_id: str | int
    keypoints: msgspec.Raw


def read(data: bytes, frame_rate: float) -> Reading:
    poses = decode(data, list[_Pose])
    frames = frame_numbers([str(pose.image_id) for pose in poses])
    return linked(frames, [triples(pose.keypoints) for pose in poses], COCO_FAMILY, 0, frame_rate)
