"""What a room looks like without its people, and where a thumbnail differs from an earlier one in other light."""

import cv2
import numpy as np

from .motion import CHANGED_LEVELS, without_specks

_BLACK = 16  # the grey level of no light, in most video
_DARK_LEVEL, _LIT_SHARE = 32, 0.002  # with less of the picture brighter than this, the light is off
_LEAST_CHANGE = 8  # grey levels: in dim light differences shrink, but noise does not
_SAMPLE = np.s_[::3, ::3]  # enough pixels to measure the light by
_LEARN_EVERY_S = 0.5  # pictures that are closer in time add nothing
_RESTLESS_RATE, _RESTLESS = 0.1, 0.25  # a running mean: a pixel that changed three times in a row is restless
_GAPS = np.ones((5, 5), np.uint8)  # clothes that match the floor split a body by about this many pixels
_NOISE_WINDOW = (3, 3)  # thumbnail pixels that are averaged, which cuts noise to a third
_WAKING_LEVELS = 10  # grey levels after that: low, so that someone in a dim room is noticed
WAKING_PIXELS = 12  # of a thumbnail: a hand, or a whole person far away


def relit(earlier: np.ndarray, now: np.ndarray, judged_by: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """The earlier picture in the light of the present one, and by what factor that is brighter.

    The light is measured on the pixels of the mask `judged_by`, or on all.
    """
    old, new = (np.maximum(picture[_SAMPLE].astype(np.float32) - _BLACK, 1) for picture in (earlier, now))
    if judged_by is not None and judged_by[_SAMPLE].any():
        old, new = old[judged_by[_SAMPLE]], new[judged_by[_SAMPLE]]
    ratios = (new / old).ravel()
    middle = len(ratios) // 2
    # The median passes over whatever moved. Sums then refine it, so that its rounding does not add up over hours.
    unmoved = np.abs(new - old * np.partition(ratios, middle)[middle]) <= CHANGED_LEVELS
    gain = float(new[unmoved].sum() / old[unmoved].sum())
    return (earlier.astype(np.float32) - _BLACK) * gain + _BLACK, gain


def unlike(earlier: np.ndarray, now: np.ndarray, judged_by: np.ndarray | None = None) -> np.ndarray:
    """A mask of the pixels that differ by more than the light explains."""
    expected, gain = relit(earlier, now, judged_by)
    return np.abs(now - expected.clip(0, 255)) > np.clip(CHANGED_LEVELS * gain, _LEAST_CHANGE, CHANGED_LEVELS)


def stirred(earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
    """A mask of the slightest changes that neither the light nor sensor noise explains."""
    difference = now - relit(earlier, now)[0].clip(0, 255)
    return np.abs(cv2.blur(difference, _NOISE_WINDOW)) > _WAKING_LEVELS


def is_dark(thumbnail: np.ndarray) -> bool:
    return bool(np.count_nonzero(thumbnail > _DARK_LEVEL) < _LIT_SHARE * thumbnail.size)


def mask_of(boxes: np.ndarray | list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The pixels that lie in any of the boxes."""
    mask = np.zeros(shape, bool)
    for box in boxes:
        x0, y0, x1, y1 = (max(0, round(edge)) for edge in box[:4].tolist())
        mask[y0:y1, x0:x1] = True
    return mask


def box_around(mask: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([x, y, x + width, y + height], float)


def patches_touching(mask: np.ndarray, near: np.ndarray) -> np.ndarray:
    """The connected parts of `mask` that have a pixel in `near`, without specks."""
    solid = without_specks(mask.view(np.uint8))
    count, labels = cv2.connectedComponents(cv2.morphologyEx(solid, cv2.MORPH_CLOSE, _GAPS))
    touching = np.zeros(count, bool)
    touching[labels[near].astype(int)] = True
    return np.take(touching, labels.astype(int)) & solid.view(bool)


class Room:
    """Each pixel as it last looked with nobody in front of it."""

    def __init__(self, first: np.ndarray) -> None:
        self._picture = first.astype(np.float32)
        # As it last was with nobody anywhere, since the shadows of people are learnt too, and go when they do.
        self._empty = self._picture
        self._restlessness = np.zeros(first.shape, np.float32)  # of a television, a fan, a curtain in the wind
        self._learnt_s = -np.inf
        # Behind someone who has been there from the start, the picture is of them.
        self.never_seen = np.ones(first.shape, bool)

    def foreground(self, thumbnail: np.ndarray) -> np.ndarray:
        """A mask of what is new in the picture."""
        return unlike(self._picture, thumbnail) & unlike(self._empty, thumbnail) & (self._restlessness < _RESTLESS)

    def is_due(self, time_s: float) -> bool:
        return time_s - self._learnt_s >= _LEARN_EVERY_S

    def learn(self, time_s: float, thumbnail: np.ndarray, places: list[np.ndarray], is_empty: bool) -> None:
        """Take all that lies outside these boxes for the room, a chair that was moved included."""
        free = ~mask_of(places, thumbnail.shape)
        changed = unlike(self._picture, thumbnail, free) & ~self.never_seen
        self._restlessness += free * _RESTLESS_RATE * (changed - self._restlessness)
        self._picture = np.where(free, thumbnail, relit(self._picture, thumbnail, free)[0])
        if is_empty:
            self._empty = self._picture
        elif (revealed := self.never_seen & free).any():
            self._empty = np.where(revealed, thumbnail, relit(self._empty, thumbnail, free)[0])
        self.never_seen &= ~free
        self._learnt_s = time_s
