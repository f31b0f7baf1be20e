"""Stretches of time with a name, and what turns frames into them."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from smarthome.preprocess.video.frames import Frame

NOT_RECORDED = "not recorded"


class Stretch(NamedTuple):
    start_s: float
    end_s: float
    activity: str
    confidence: float = 0.0  # of a named activity

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    def shifted(self, by_s: float) -> "Stretch":
        return self._replace(start_s=self.start_s + by_s, end_s=self.end_s + by_s)


class LastSeen(NamedTuple):
    """Where the same camera's last recording left somebody."""

    box: np.ndarray
    just_now: bool  # otherwise there was a gap, in which they may have gone


class Namer(Protocol):
    """Names what one fixed camera sees. Its stretches follow each other without a gap, a little behind the frames."""

    @property
    def last_box(self) -> np.ndarray | None:
        """Where somebody is, on the latest frame."""

    def see(self, frame: Frame) -> list[Stretch]: ...

    def settle(self, end_s: float) -> list[Stretch]:
        """Name all that is left, up to this time. More frames may follow, at once or after a gap."""


def extend(stretches: list[Stretch], more: Iterable[Stretch]) -> None:
    """Append, joining each stretch to the one before it if it goes on with the same activity."""
    for stretch in more:
        if stretch.length_s <= 0:
            continue
        if not stretches or stretches[-1].activity != stretch.activity:
            stretches.append(stretch)
            continue
        last = stretches[-1]
        share = stretch.length_s / (last.length_s + stretch.length_s)
        confidence = last.confidence + share * (stretch.confidence - last.confidence)
        stretches[-1] = Stretch(last.start_s, stretch.end_s, last.activity, confidence)


def within(stretches: Iterable[Stretch], start_s: float, end_s: float) -> list[Stretch]:
    cut = (each._replace(start_s=max(each.start_s, start_s), end_s=min(each.end_s, end_s)) for each in stretches)
    return [each for each in cut if each.length_s > 0]
