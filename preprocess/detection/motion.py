"""Where the picture changes, from small grey thumbnails. It costs far less than a detector."""

import cv2
import numpy as np

from smarthome.preprocess.video.decoding import Frame

_THUMBNAIL_SIDE = 160
CHANGED_LEVELS = 18  # grey levels: well above sensor noise and compression
_LEAST_BLOB = 12  # thumbnail pixels
_MOST_BLOBS = 8
_LAG_S = 0.03  # at high frame rates, neighbouring frames differ too little
_SQUARE = np.ones((3, 3), np.uint8)


def changed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A mask of the pixels that differ, once a change of exposure is allowed for."""
    drift = np.median(a[::6, ::6].astype(np.int16) - b[::6, ::6])
    return (np.abs(a.astype(np.int16) - b - int(drift)) > CHANGED_LEVELS).view(np.uint8)


def without_specks(mask: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, _SQUARE)


class MotionLog:
    """Feed it every frame in order; `rows` are the boxes around what moved."""

    def __init__(self) -> None:
        self._rows: list[np.ndarray] = [np.empty((0, 5), np.int32)]
        self._before: tuple[float, np.ndarray] | None = None

    def see(self, frame: Frame) -> np.ndarray:
        """Returns the frame's thumbnail."""
        thumbnail = frame.thumbnail(_THUMBNAIL_SIDE)
        if self._before is None or frame.time_s - self._before[0] >= _LAG_S:
            if self._before is not None and len(blobs := _blobs(changed(thumbnail, self._before[1]))):
                boxes = blobs * np.tile(np.divide(frame.size, thumbnail.shape[::-1]), 2)
                self._rows.append(np.insert(boxes.round().astype(np.int32), 0, frame.index, axis=1))
            self._before = (frame.time_s, thumbnail)
        return thumbnail

    def rows(self) -> np.ndarray:
        return np.concatenate(self._rows)


def _blobs(mask: np.ndarray) -> np.ndarray:
    if not _LEAST_BLOB <= np.count_nonzero(mask) < mask.size / 2:  # stillness, or the light was switched
        return np.empty((0, 4))
    stats = cv2.connectedComponentsWithStats(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _SQUARE))[2][1:]
    stats = stats[(stats[:, 4] >= _LEAST_BLOB) & (stats[:, 2:4].min(1) > 1)]
    stats = stats[np.argsort(-stats[:, 4], kind="stable")[:_MOST_BLOBS]]
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
