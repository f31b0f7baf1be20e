"""Where the picture changes, from small grey thumbnails. It costs far less than a detector."""

from collections.abc import Iterator

import cv2
import numpy as np

from smarthome.preprocess.video.decoding import Frame

THUMBNAIL_SIDE = 160
CHANGED_LEVELS = 18  # grey levels: well above sensor noise and compression
_LEAST_BLOB = 12  # thumbnail pixels
_MOST_BLOBS = 8
_LAG_S = 0.03  # at high frame rates, neighbouring frames differ too little
_SQUARE = np.ones((3, 3), np.uint8)


def changed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A mask of the pixels that differ, once a change of exposure is allowed for."""
    difference = a.astype(np.int16) - b
    sample = np.sort(difference[::6, ::6], axis=None)
    drift = int((sample[len(sample) // 2] + sample[(len(sample) - 1) // 2]) / 2)  # np.median takes five times as long
    return (np.abs(difference - drift) > CHANGED_LEVELS).view(np.uint8)


def without_specks(mask: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, _SQUARE)


class MotionLog:
    """Feed it every frame in order; `rows` are the boxes around what moved."""

    def __init__(self) -> None:
        self._rows: list[np.ndarray] = [np.empty((0, 5), np.int32)]
        self._before: tuple[float, np.ndarray] | None = None

    def see(self, frame: Frame) -> np.ndarray:
        """Returns the frame's thumbnail."""
        thumbnail = frame.thumbnail(THUMBNAIL_SIDE)
        if self._before is None or frame.time_s - self._before[0] >= _LAG_S:
            if self._before is not None and len(rows := _moved(frame, thumbnail, self._before[1])):
                self._rows.append(rows)
            self._before = (frame.time_s, thumbnail)
        return thumbnail

    def rows(self) -> np.ndarray:
        return np.concatenate(self._rows)


class MotionOnDemand:
    """The rows of a `MotionLog`, for only the frames that are asked about. It keeps all frames up to those."""

    def __init__(self, frames: Iterator[Frame]) -> None:
        self._unread, self._frames = frames, list[Frame]()
        self._compared_with: dict[int, int] = {}
        self._last_compared = 0
        self._thumbnails: dict[int, np.ndarray] = {}

    def rows_in(self, start: int, stop: int) -> np.ndarray:
        while len(self._frames) < stop and (frame := next(self._unread, None)):
            self._frames.append(frame)
            if frame.time_s - self._frames[self._last_compared].time_s >= _LAG_S:
                self._compared_with[frame.index], self._last_compared = self._last_compared, frame.index
        rows = [
            _moved(self._frames[index], self._thumbnail(index), self._thumbnail(self._compared_with[index]))
            for index in range(start, stop)
            if index in self._compared_with
        ]
        return np.concatenate([np.empty((0, 5), np.int32), *rows])

    def _thumbnail(self, index: int) -> np.ndarray:
        if index not in self._thumbnails:
            self._thumbnails[index] = self._frames[index].thumbnail(THUMBNAIL_SIDE)
        return self._thumbnails[index]


def _moved(frame: Frame, thumbnail: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """int32 rows of frame, x0, y0, x1, y1."""
    blobs = _blobs(changed(thumbnail, earlier))
    scale_x, scale_y = frame.size[0] / thumbnail.shape[1], frame.size[1] / thumbnail.shape[0]
    rows = np.full((len(blobs), 5), frame.index, np.int32)
    rows[:, 1:] = (blobs * (scale_x, scale_y, scale_x, scale_y)).round()
    return rows


def _blobs(mask: np.ndarray) -> np.ndarray:
    if not _LEAST_BLOB <= np.count_nonzero(mask) < mask.size / 2:  # stillness, or the light was switched
        return np.empty((0, 4))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, _SQUARE)
    x, y, width, height = cv2.boundingRect(mask)
    left, top = x & ~1, y & ~1  # blobs are numbered by blocks of 2 x 2 pixels
    stats = cv2.connectedComponentsWithStats(mask[top : y + height, left : x + width])[2][1:]
    stats[:, :2] += left, top
    stats = stats[(stats[:, 4] >= _LEAST_BLOB) & (stats[:, 2:4].min(1) > 1)]
    stats = stats[np.argsort(-stats[:, 4], kind="stable")[:_MOST_BLOBS]]
    return np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]])
