"""How skeleton files are read and normalised."""

from dataclasses import dataclass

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
    frame_rate: float | None = None
    source: str = ""

    @property
    def default_name(self) -> str:
        return {None: "raw", "paper": "rotated"}.get(self.view, f"rotated-{self.view}")
