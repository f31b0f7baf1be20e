"""The square to cut from each frame, and cutting it."""

import cv2
import numpy as np

from smarthome.preprocess.detection import boxes
from smarthome.preprocess.video.decoding import Frame

from .settings import CropSettings

GREY = 128


def squares_around(actors: np.ndarray, whole_frame: np.ndarray, settings: CropSettings) -> np.ndarray:
    """int32 (frames, 4), from the actors' box on each frame. Without a box, the whole frame is kept."""
    if settings.mode == "full":
        actors = np.broadcast_to(boxes.union(actors), actors.shape)
    nobody = np.isnan(actors[:, 0])
    actors = np.where(nobody[:, None], whole_frame, actors).round(2)
    low, high = np.floor(actors[:, :2]), np.ceil(actors[:, 2:])
    side = np.round((high - low).max(1) * np.where(nobody, 1, 1 + settings.margin)).clip(max(settings.min_side, 2))
    corner = (low + high - side[:, None]) // 2
    return np.hstack([corner, corner + side[:, None]]).astype(np.int32)


def cut_square(frame: Frame, window: np.ndarray, size: int) -> np.ndarray:
    """uint8 (size, size, 3), grey outside the frame. Only the visible part is converted and resized."""
    x0, y0, x1, y1 = window.tolist()
    left, top, right, bottom = max(x0, 0), max(y0, 0), min(x1, frame.size[0]), min(y1, frame.size[1])
    if left >= right or top >= bottom:
        return np.full((size, size, 3), GREY, np.uint8)
    image, side = frame.rgb((left, top, right, bottom)), x1 - x0
    # Sampling at twice the size and halving is within 55 dB of INTER_AREA, at a fifth of its cost.
    samples = 2 if side > size else 1
    step, pixel = side / (size * samples), 1  # in frame pixels: between samples, and across a pixel of `image`
    while step > 1.5 * pixel and min(image.shape[:2]) > 1:
        image, pixel = _halved(image), pixel * 2

    if image.shape[:2] == (side / pixel, side / pixel):
        crop = cv2.resize(image, (size * samples, size * samples))
        return _halved(crop) if samples == 2 else crop
    crop = np.full((size, size, 3), GREY, np.uint8)
    start = np.floor(np.array([left - x0, top - y0]) * size / side).astype(int)
    stop = np.ceil(np.array([right - x0, bottom - y0]) * size / side).astype(int).clip(max=size)
    origin = (np.array([x0 - left, y0 - top]) + (start * samples + 0.5) * step) / pixel - 0.5
    sampled = cv2.warpAffine(
        image,
        np.array([[step / pixel, 0, origin[0]], [0, step / pixel, origin[1]]]),
        ((stop - start) * samples).tolist(),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    crop[start[1] : stop[1], start[0] : stop[0]] = _halved(sampled) if samples == 2 else sampled
    _blend_edges(crop, np.array([left - x0, top - y0, right - x0, bottom - y0]) * size / side)
    return crop


def _halved(image: np.ndarray) -> np.ndarray:
    height, width = image.shape[0] // 2, image.shape[1] // 2
    return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)


def _blend_edges(crop: np.ndarray, visible: np.ndarray) -> None:
    """A row or column that the frame's edge runs through is partly grey."""
    for number, edge in enumerate(visible.tolist()):
        if part := edge % 1:
            line = crop[int(edge)] if number % 2 else crop[:, int(edge)]
            grey = part if number < 2 else 1 - part
            line[:] = np.round(line * (1 - grey) + GREY * grey)
