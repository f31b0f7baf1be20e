"""What the neural detectors share."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """Half precision on a GPU."""
    with torch.inference_mode(), torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
        yield


def batches(images: list[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    """float (n, 3, height, width) from 0 to 255. A CPU is quicker on one image at a time, which fits its cache."""
    pixels = torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2).float()
    return list(pixels.split(1)) if device.type == "cpu" else [pixels]


def as_rows(boxes: torch.Tensor, scores: torch.Tensor, keep: torch.Tensor) -> np.ndarray:
    return torch.cat([boxes.float(), scores.float()[:, None]], 1)[keep].cpu().numpy()
