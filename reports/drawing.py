"""Drawing on RGB images."""

import cv2
import numpy as np

from smarthome.data_manifests import Layout
from smarthome.preprocess.crops.privacy import draw_body
from smarthome.preprocess.skeletons.schema import landmark

PAPER = 245
_PANEL_M = 2.4


def text_strip(width: int, pieces: list[tuple[str, tuple[int, int, int]]], height: int = 22) -> np.ndarray:
    strip, x = np.full((height, width, 3), 255, np.uint8), 4
    for text, colour in pieces:
        cv2.putText(strip, text, (x, height - 7), cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
        x += cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45, 1)[0][0] + 14
    return strip


def captioned(image: np.ndarray, text: str) -> np.ndarray:
    framed = np.vstack([text_strip(image.shape[1], [(text, (40, 40, 40))]), image])
    return np.pad(framed, ((0, 0), (0, 4), (0, 0)), constant_values=255)


def skeleton_panel(bodies: np.ndarray, layout: Layout, size: int) -> np.ndarray:
    """(persons, joints, 2 or 3), as the camera would see them, centred on the first one's pelvis."""
    panel = np.full((size, size, 3), PAPER, np.uint8)
    if len(bodies):
        offsets = (bodies - landmark(bodies[0], layout, "pelvis"))[..., :2]
        scale = -size / _PANEL_M if bodies.shape[-1] == 3 else 0.45 * size / max(np.abs(offsets).max(), 1e-6)
        for body in offsets * scale + size / 2:
            draw_body(panel, body, layout, 2)
    return panel


def encode(image: np.ndarray, suffix: str) -> bytes:
    return cv2.imencode(suffix, image[..., ::-1])[1].tobytes()
