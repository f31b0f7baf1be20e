"""Finds where a fixed camera's picture changes. It works on grey thumbnails, and costs far less than a detector."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

_BLACK = 16  # the grey level of no light, in most video
_DARK_LEVEL, _LIT_SHARE = 32, 0.002  # with less of the picture brighter than this, the light is off
_LIGHT_SAMPLE = np.s_[::3, ::3]  # enough pixels to measure the light by
_CHANGED_LEVELS = 18  # grey levels: well above sensor noise and compression
_DIM_CHANGED_LEVELS = 8  # in dim light differences shrink, but noise does not
_SLIGHT_LEVELS = 10  # after averaging away two thirds of the noise; low, so that someone in a dim room is noticed
HAND_PIXELS = 12  # of a thumbnail: a hand, or a whole person far away
_FIDGET_SHARE = 0.15  # of a person's box may change, as when they breathe or turn a page, without moving the box
_MOVED_SHARE = 0.1  # of a body's pixels: with fewer changing, it is still
_MOST_BLOBS = 8
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class MotionGate:
    """Holds a thumbnail, and opens for a later one in which something has moved. Noise and light do not open it."""

    picture: np.ndarray
    time_s: float = 0.0  # when the picture was taken

    def opens_for(self, now: np.ndarray, people: Iterable[np.ndarray] = ()) -> bool:
        """Returns whether as much as a hand has moved, however slightly. People in these boxes may fidget."""
        difference = now - relit(self.picture, now)[0].clip(0, 255)
        moved = np.abs(cv2.blur(difference, _SQUARE.shape)) > _SLIGHT_LEVELS
        if np.count_nonzero(moved) < HAND_PIXELS:
            return False
        if any(share_of(mask_of([box], now.shape), moved) > _FIDGET_SHARE for box in people):
            return True
        return bool(np.count_nonzero(moved & ~mask_of(people, now.shape)) >= HAND_PIXELS)

    def opens_for_body(self, now: np.ndarray, body: np.ndarray) -> bool:
        return share_of(body, changed_pixels(self.picture, now)) > _MOVED_SHARE


def is_dark(thumbnail: np.ndarray) -> bool:
    return bool(np.count_nonzero(thumbnail > _DARK_LEVEL) < _LIT_SHARE * thumbnail.size)


def relit(earlier: np.ndarray, now: np.ndarray, measured_on: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """Returns the earlier picture in the present light, and the gain, which is measured on a mask or everywhere."""
    old, new = (np.maximum(picture[_LIGHT_SAMPLE].astype(np.float32) - _BLACK, 1) for picture in (earlier, now))
    if measured_on is not None and (sample := measured_on[_LIGHT_SAMPLE]).any():
        old, new = old[sample], new[sample]
    ratios = (new / old).ravel()
    middle = len(ratios) // 2
    # The median passes over whatever moved. Sums then refine it, so that its rounding does not add up over hours.
    unmoved = np.abs(new - old * np.partition(ratios, middle)[middle]) <= _CHANGED_LEVELS
    gain = float(new[unmoved].sum() / old[unmoved].sum())
    return (earlier.astype(np.float32) - _BLACK) * gain + _BLACK, gain


def changed_pixels(earlier: np.ndarray, now: np.ndarray, measured_on: np.ndarray | None = None) -> np.ndarray:
    """Returns a mask of the pixels that differ by more than the light explains."""
    expected, gain = relit(earlier, now, measured_on)
    return np.abs(now - expected.clip(0, 255)) > np.clip(_CHANGED_LEVELS * gain, _DIM_CHANGED_LEVELS, _CHANGED_LEVELS)


def frame_difference(earlier: np.ndarray, now: np.ndarray) -> np.ndarray:
    """Returns a quicker `changed_pixels` for frames that are close in time. It allows only for a drift of exposure."""
    difference = now.astype(np.int16) - earlier
    sample = np.sort(difference[::6, ::6], axis=None)
    drift = int((sample[len(sample) // 2] + sample[(len(sample) - 1) // 2]) / 2)  # np.median takes five times as long
    return np.abs(difference - drift) > _CHANGED_LEVELS


def blobs_in(mask: np.ndarray) -> np.ndarray:
    """Returns boxes around the connected parts of a mask of changes, the largest first."""
    if not HAND_PIXELS <= np.count_nonzero(mask) < mask.size / 2:  # stillness, or the light was switched
        return np.empty((0, 4))
    mask = without_gaps(mask, len(_SQUARE)).view(np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    left, top = x & ~1, y & ~1  # blobs are numbered by blocks of 2 x 2 pixels
    stats = cv2.connectedComponentsWithStats(mask[top : y + height, left : x + width])[2][1:]
    corners, sides, areas = stats[:, :2] + (left, top), stats[:, 2:4], stats[:, cv2.CC_STAT_AREA]
    kept = np.flatnonzero((areas >= HAND_PIXELS) & (sides.min(1) > 1))
    return np.hstack([corners, corners + sides])[kept[np.argsort(-areas[kept], kind="stable")][:_MOST_BLOBS]]


def without_specks(mask: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _SQUARE).view(bool)


def without_gaps(mask: np.ndarray, gap_px: int) -> np.ndarray:
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((gap_px, gap_px), np.uint8)).view(bool)


def mask_of(boxes: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for box in boxes:
        x0, y0, x1, y1 = (max(0, round(edge)) for edge in box.tolist())
        mask[y0:y1, x0:x1] = True
    return mask


def box_around(mask: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([x, y, x + width, y + height], float)


def share_of(whole: np.ndarray, part: np.ndarray) -> float:
    """Returns the share of the first mask's pixels that are in the second."""
    return int(np.count_nonzero(whole & part)) / max(int(np.count_nonzero(whole)), 1)
