"""How skeleton files are read and normalised."""

from dataclasses import dataclass
from typing import Any

from smarthome.preprocess.records import Settings


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """What the user says about the skeleton files."""

    source: str | None = None  # the release, where a dataset has several
    layout: str | None = None  # of files that do not tell their own
    fps: float | None = None


class SkeletonSettings(Settings, frozen=True):
    layout: str  # of the stored joints
    file_layout: str  # of files that do not tell their own
    view: str | None = None
    format: str = ""
    frame_rate: float | None = None  # from --fps or the manifest; see clock.py
    source: str = ""
    rate_formats: tuple[str, ...] = ()  # without `format`: the formats whose usual rate `frame_rate` replaced

    def stored(self) -> dict[str, Any]:
        """Settings are compared as they are stored, and most sets have no `rate_formats`."""
        stored = super().stored()
        if formats := stored.pop("rate_formats"):
            stored["rate_formats"] = list(formats)
        return stored

    @property
    def default_name(self) -> str:
        return {None: "raw", "paper": "rotated"}.get(self.view, f"rotated-{self.view}")
