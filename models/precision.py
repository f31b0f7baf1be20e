"""Steps that mixed precision should leave alone."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor
from torch.nn import functional

Triple = tuple[int, int, int]


def without_autocast(like: Tensor) -> AbstractContextManager[object]:
    """Inside a region of mixed precision, tensors keep the types that they have."""
    kind = like.device.type
    is_mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_mixed else nullcontext()


def max_pool(x: Tensor, kernel: Triple, stride: Triple, padding: Triple) -> Tensor:
    """A CPU's mixed precision would first copy the whole map to float32, though a maximum is exact in any type."""
    with without_autocast(x):
        return functional.max_pool3d(x, kernel, stride, padding)
