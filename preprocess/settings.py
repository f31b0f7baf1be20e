"""The settings of each stage. A set stores them, and so does a run, for `predict` to prepare new files alike."""

from typing import Any, Literal

import msgspec


class _Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def stored(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)


class SkeletonSettings(_Settings, frozen=True):
    layout: str  # of the stored joints
    file_layout: str  # of files that do not tell their own
    view: str | None = None
    format: str = ""
    frame_rate: float | None = None
    source: str = ""

    @property
    def default_name(self) -> str:
        return {None: "raw", "paper": "rotated"}.get(self.view, f"rotated-{self.view}")


class DetectionSettings(_Settings, frozen=True):
    detector: str = "maskrcnn"
    every_frame: bool = False
    resolution: int | None = None  # the shorter side that the network sees; None is its own usual one
    weights: str = ""  # fingerprints of the user's files
    config: str = ""
    source: str = ""  # the release of the skeletons that `pose` read


class CropSettings(_Settings, frozen=True):
    mode: Literal["full", "frame"] = "full"
    track: Literal["follow", "top"] = "follow"
    people: int = 1
    size: int = 256
    margin: float = 0.0
    min_side: int = 0
    privacy: Literal["blur", "avatar"] | None = None
    detection: DetectionSettings = DetectionSettings()

    @property
    def default_name(self) -> str:
        return f"{self.mode}-{self.privacy}" if self.privacy else self.mode
