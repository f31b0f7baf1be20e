"""Finding the people in one video, in memory. The shard writer and `predict` both come through here."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.settings import DetectionSettings
from smarthome.preprocess.skeletons.readers import read_skeleton
from smarthome.preprocess.video import decoding

from . import boxes, keyframes
from .backends import Request, load_detector
from .box_files import read_boxes
from .motion import MotionLog
from .schema import Detections, collect
from .tracking import loses_someone

IMPORTED = "imported"
_POSE_PADDING = 0.1  # joints lie inside the body: this reaches the crown, hands and feet
_SPARE_FRAMES = 2


@dataclass(frozen=True)
class DetectorFiles:
    """What a detector needs from this machine; the settings keep only fingerprints."""

    weights: Path | None = None
    config: Path | None = None
    boxes: Path | None = None
    device: str = "auto"

    def fingerprints(self) -> dict[str, str]:
        files = {"weights": self.weights, "config": self.config}
        return {name: Source(path).fingerprint().content if path else "" for name, path in files.items()}

    def verify(self, settings: DetectionSettings) -> None:
        for name, given in self.fingerprints().items():
            if given != getattr(settings, name):
                used = (
                    f"a {name} file; pass that very file with --{name}" if getattr(settings, name) else f"no --{name}"
                )
                raise SmarthomeError(f"these boxes were first detected with {used}")
        if settings.detector == IMPORTED and not self.boxes:
            raise SmarthomeError("these boxes were first imported; pass their folder with --boxes")

    def request(self, settings: DetectionSettings) -> Request:
        return Request(settings.detector, settings.resolution, self.weights, self.config, self.device)


def find_people(
    source: Source, companion: Source | None, settings: DetectionSettings, files: DetectorFiles
) -> Detections:
    """`companion` is the box file for imported boxes, and the skeleton file for `pose`."""
    if settings.detector not in (IMPORTED, "pose"):
        detector = load_detector(files.request(settings))
        return keyframes.detect(decoding.read_frames(source), detector, settings.resolution, settings.every_frame)
    if companion is None:
        raise SmarthomeError(f"{source}: has no {'box' if settings.detector == IMPORTED else 'skeleton'} file")
    times_s, size = decoding.scan(source)
    with errors_about(companion):
        found = (_imported if settings.detector == IMPORTED else _from_pose)(companion, len(times_s))
    detections = collect(times_s, size, found)
    if not loses_someone(detections):
        return detections  # so the video need not be decoded at all
    motion = MotionLog()
    for frame in decoding.read_frames(source, draft=True):
        motion.see(frame)
    return replace(detections, motion=motion.rows())


def _imported(source: Source, frames: int) -> dict[int, np.ndarray]:
    found = read_boxes(source)
    if max(found, default=0) >= frames + _SPARE_FRAMES:
        raise SmarthomeError(f"has boxes up to frame {max(found)}, but its video has {frames} frames")
    return {frame: rows for frame, rows in found.items() if frame < frames}


def _from_pose(source: Source, frames: int) -> dict[int, np.ndarray]:
    skeleton = read_skeleton(source)[0]
    if skeleton.joints_px is None:
        raise SmarthomeError("has no 2D joints, which --detector pose needs")
    if not len(skeleton.times_s):
        return {frame: np.empty((0, 5)) for frame in range(frames)}
    # The two may differ in length, so they are aligned by relative time.
    pixels = skeleton.joints_px[np.linspace(0, len(skeleton.times_s) - 1, frames).round().astype(int)]
    tight = np.concatenate([np.fmin.reduce(pixels, 2), np.fmax.reduce(pixels, 2)], -1)  # (frames, persons, 4)
    scores = np.full((*tight.shape[:2], 1), 0.9)
    scores[:, 0] = 1
    rows = np.concatenate([boxes.grown(tight, _POSE_PADDING * boxes.side(tight)), scores], -1)
    return {frame: persons[np.isfinite(persons).all(1)] for frame, persons in enumerate(rows)}
