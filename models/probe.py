"""A small head over a frozen encoder's features, which sees their order."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

_WAVES = 3
_LASTING = 0.3  # the weight of a feature's mean over the clip, against that of its changes
_LINEAR_GAIN = 6.0  # over the root of the width, so that one learning rate suits both paths and any encoder


class Standardise(nn.Module):
    """Gives each feature a mean of 0 and a variance of 1 over all that it has been trained on.

    Batch norm would use each batch's own statistics, which a few clips of one person in one room give badly.
    """

    batches: Tensor
    mean: Tensor
    square: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("batches", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("square", torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        """(..., width)."""
        if self.training:
            rows = x.detach().float().flatten(0, -2)
            self.batches += 1
            self.mean.lerp_(rows.mean(0), 1 / self.batches)
            self.square.lerp_(rows.square().mean(0), 1 / self.batches)
        variance = (self.square - self.mean.square()).clamp(min=0)
        return (x - self.mean) * (variance + 1e-2 * variance.mean() + 1e-8).rsqrt()


class Probe(nn.Module):
    """Most of a feature's value is the person and the room, which last. So it reads how each strays from its mean.

    One path is linear, and learns from very few clips. The other looks for telling moments, and gains from more.
    """

    waves: Tensor

    def __init__(self, width: int, classes: int, *, frames: int, hidden: int = 128, dropout: float = 0.6) -> None:
        super().__init__()
        self.standardise, self.drop_features = Standardise(width), nn.Dropout1d(dropout)
        # Half a cosine over the clip tells its start from its end; the faster ones tell when things happen between.
        progress = (torch.arange(frames) + 0.5) / frames
        waves = torch.cos(math.pi * torch.arange(1, _WAVES + 1)[:, None] * progress) * math.sqrt(2) / frames
        self.register_buffer("waves", waves, persistent=False)  # (waves, frames)
        self.linear_gain = _LINEAR_GAIN / math.sqrt(width)
        self.project = nn.Conv1d(width, hidden, kernel_size=1)
        self.over_time = nn.Conv1d(hidden, hidden, kernel_size=5, padding=2, groups=hidden)
        self.drop_moments = nn.Dropout(dropout / 2)
        self.heads = nn.ModuleList(nn.Linear(size, classes) for size in ((3 + _WAVES) * width, (2 + _WAVES) * hidden))
        for parameter in self.heads.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor) -> Tensor:
        """(batch, frames, width) to logits. In training they are (batch, paths, classes), so each path learns alone."""
        x = self.drop_features(self.standardise(features).transpose(1, 2))  # (batch, width, frames)
        mean = x.mean(2, keepdim=True)
        strays, lasting = x - mean, _LASTING * mean
        extremes = torch.stack([strays.amax(2) - 1, strays.amin(2) + 1], dim=2) / 2  # each about 0 on average
        course = torch.cat([lasting, extremes, strays @ self.waves.T], dim=2)  # (batch, width, 3 + waves)

        moments = self.project(strays + lasting)  # (batch, hidden, frames)
        moments = functional.gelu(moments + self.over_time(moments))
        pooled = torch.cat(
            [moments.mean(2, keepdim=True), moments.amax(2, keepdim=True), moments @ self.waves.T], dim=2
        )

        paths = (self.linear_gain * course.flatten(1), self.drop_moments(pooled.flatten(1)))
        logits = torch.stack([head(path) for head, path in zip(self.heads, paths)], dim=1)
        return logits if self.training else logits.mean(1)
