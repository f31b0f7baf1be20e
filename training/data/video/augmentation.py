"""Zooming, mirroring and colour jitter for a batch of crops, and RandAugment for one clip."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from smarthome.models.kernel_check import agrees_with_torch
from smarthome.training.data import draws
from smarthome.training.zoo.recipes import VideoInput

_ANTIALIASED_FROM = 1.2  # torch's antialiased resize is several times slower, and a slight shrink does not need it


@dataclass(frozen=True)
class Changes:
    """Says how each clip is augmented. Every field has one value for each clip."""

    left: np.ndarray  # the square that is cut out, in stored pixels
    top: np.ndarray
    side: np.ndarray
    antialiased: np.ndarray
    mirrored: np.ndarray
    gain: np.ndarray  # a value from 0 to 255 becomes value * gain + offset, kept within 0 and 1
    offset: np.ndarray

    @classmethod
    def drawn(cls, recipe: VideoInput, stored_side: int, drawn: np.ndarray) -> Self:
        side = (stored_side * (1 - recipe.zoom * drawn[:, draws.ZOOM])).round().clip(1)
        left, top = ((stored_side - side) * drawn[:, draws.PAN].T).round().astype(int)
        contrast, brightness = (recipe.colour_jitter * (2 * drawn[:, draws.COLOUR].T - 1)).astype(float)
        return cls(
            left=left,
            top=top,
            side=side.astype(int),
            antialiased=side > _ANTIALIASED_FROM * recipe.size,
            mirrored=(drawn[:, draws.MIRROR] > 0.5) & recipe.mirror,
            gain=(1 + contrast) / 255,
            offset=(brightness - contrast) / 2,
        )


def rand_augment(recipe: VideoInput, frames: Tensor, drawn: np.ndarray) -> Tensor:
    """Applies RandAugment to half of all samples, alike on all their uint8 frames (frames, side, side, 3)."""
    if not recipe.rand_augment or drawn[draws.RAND_AUGMENT] <= 0.5:
        return frames
    from torchvision.transforms import v2

    transform = v2.RandAugment(magnitude=recipe.rand_augment, interpolation=v2.InterpolationMode.BILINEAR, fill=128)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(drawn[draws.RAND_AUGMENT] * 2**24))
        return transform(frames.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).contiguous()


def augment(recipe: VideoInput, frames: Tensor, drawn: np.ndarray) -> Tensor:
    """Augments uint8 (n, frames, side, side, 3) to float (n, 3, frames, size, size), channels-last in memory."""
    changes = Changes.drawn(recipe, frames.shape[2], drawn)
    apply = in_one_kernel if frames.is_cuda and _kernel_is_usable(frames.device) else clip_by_clip
    return apply(frames, changes, recipe.size).permute(0, 4, 1, 2, 3)


def clip_by_clip(frames: Tensor, changes: Changes, size: int) -> Tensor:
    """Augments one clip at a time. That is quickest on a CPU, where one clip fits the cache."""
    result = torch.empty((*frames.shape[:2], size, size, 3), device=frames.device)
    for number, (clip, target) in enumerate(zip(frames, result)):
        left, top, side = changes.left[number], changes.top[number], changes.side[number]
        pixels = clip[:, top : top + side, left : left + side].permute(0, 3, 1, 2).float()  # (frames, 3, side, side)
        pixels = functional.interpolate(pixels, size, mode="bilinear", antialias=bool(changes.antialiased[number]))
        if changes.mirrored[number]:
            pixels = pixels.flip(3)
        torch.mul(pixels.permute(0, 2, 3, 1), changes.gain[number], out=target)
        target.add_(changes.offset[number]).clamp_(0, 1)
    return result


def in_one_kernel(frames: Tensor, changes: Changes, size: int) -> Tensor:
    from . import augmentation_kernel

    reach = np.where(changes.antialiased, changes.side / size, 1)
    columns = [changes.left, changes.top, changes.side, reach, changes.mirrored, changes.gain, changes.offset]
    return augmentation_kernel.augment(frames, np.stack(columns, axis=1).astype(np.float32), size)


@cache
def _kernel_is_usable(device: torch.device) -> bool:
    def results(apply: Callable[[Tensor, Changes, int], Tensor]) -> list[Tensor]:
        recipe, rng = VideoInput(size=48, zoom=0.5, mirror=True, colour_jitter=0.3), np.random.default_rng(0)
        frames = torch.from_numpy(rng.integers(256, size=(6, 2, 80, 80, 3), dtype=np.uint8)).to(device)
        return [apply(frames, Changes.drawn(recipe, 80, draws.for_training(recipe, 6, rng)), recipe.size)]

    return agrees_with_torch("augmentation", partial(results, in_one_kernel), partial(results, clip_by_clip), 1e-3)
