"""Sampling and augmenting whole batches of skeletons."""

import math

import torch
from torch import Tensor

from smarthome.data_manifests import Layout
from smarthome.models.graph import full_width
from smarthome.models.view_adaptation import rotation

from . import draws
from .bodies import mirrored_joints
from .recipes import SkeletonInput
from .skeleton_bank import SkeletonBank


class SkeletonSampler:
    def __init__(self, recipe: SkeletonInput, layout: Layout, flat: bool, device: torch.device) -> None:
        self.recipe = recipe
        # A 2D skeleton can only turn in its own plane.
        degrees = [0, 0, recipe.tilt] if flat else [recipe.tilt, recipe.turn, recipe.tilt]
        self.angles = torch.tensor(degrees, device=device) * math.pi / 180
        self.other_side = torch.tensor(mirrored_joints(layout), device=device)
        self.flip = torch.tensor([-1.0, 1, 1, 1], device=device)

    def __call__(
        self, bank: SkeletonBank, clips: Tensor, spans: Tensor, drawn: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One frame from each of equal segments of the span, less any ends on which nobody is seen."""
        observed = bank.observed(clips)
        start, end = spans.clamp(observed[:, :1], observed[:, 1:]).split(1, 1)
        steps = torch.arange(self.recipe.frames, device=drawn.device) + drawn[:, draws.PER_FRAME]
        values = bank.at(clips, start + (end - start) * steps / self.recipe.frames, self.recipe.interpolate)
        return *self.augment(values, drawn), bank.present[clips]

    def augment(self, values: Tensor, drawn: Tensor) -> tuple[Tensor, Tensor]:
        """From (n, persons, frames, joints, 4) to joints and confidence."""
        if self.recipe.mirror:
            mirrored = values[:, :, :, self.other_side] * self.flip
            values = torch.where(drawn[:, draws.MIRROR, None, None, None, None] > 0.5, mirrored, values)
        signed = 2 * drawn - 1
        change = rotation(signed[:, draws.ANGLES] * self.angles) * (
            1 + self.recipe.stretch * signed[:, None, draws.STRETCH]
        )
        with full_width(values):  # validation samples inside the network's mixed precision
            points = values[..., :3].flatten(1, 3) @ change.transpose(1, 2)  # (n, every point, 3)
        return points.reshape(*values.shape[:-1], 3), values[..., 3]
