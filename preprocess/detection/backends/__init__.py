"""Neural person detectors. Each module imports torch, so is itself imported only when it is used."""

import importlib
import itertools
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.detection.keyframes import Detector

WITHOUT_DOWNLOAD = "Pass the file with --weights FILE, or choose another detector: --detector detr|pose, or --boxes DIR"


@dataclass(frozen=True)
class Backend:
    module: str  # has `load(request, device) -> Detector`
    keyframe_side: int | None  # the shorter side that it sees on keyframes
    every_frame_side: int | None = None  # None leaves resizing to the network's own pipeline


NETWORKS = {
    "maskrcnn": Backend("torchvision_models", 480),
    "ssd": Backend("torchvision_models", None),
    "detr": Backend("detr", 256, 480),
    "detectron2": Backend("detectron", 480),
}


@dataclass(frozen=True)
class Request:
    name: str
    resolution: int | None = None
    weights: Path | None = None
    config: Path | None = None
    device: str = "auto"


_loading = threading.Lock()


def load_detector(request: Request) -> Detector:
    """One for the whole process, whatever the number of threads that decode for it."""
    with _loading:
        return _load(request)


@lru_cache(maxsize=1)
def _load(request: Request) -> Detector:
    import torch

    module = importlib.import_module(f"{__name__}.{NETWORKS[request.name].module}")
    devices = [request.device]
    if request.device in ("auto", "cuda"):
        devices = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if not torch.cuda.is_available() and request.device.startswith("cuda"):
        raise SmarthomeError("--device cuda: torch sees no GPU here")
    if devices in ([], ["cpu"]):
        return module.load(request, torch.device("cpu"))
    return _Gpus([module.load(request, torch.device(device)) for device in devices])


class _Gpus:
    """One copy of the network on each GPU. Decoding threads take the GPUs in turn."""

    def __init__(self, copies: list[Detector]) -> None:
        self._turns = itertools.cycle([(copy, threading.Lock()) for copy in copies])

    def __call__(self, images: list[np.ndarray]) -> list[np.ndarray]:
        copy, lock = next(self._turns)
        with lock:
            return copy(images)
