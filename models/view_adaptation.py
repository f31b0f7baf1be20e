"""Implements view adaptation (Zhang et al., ICCV 2017), and DV-MHNet's extension of it to several heights."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from .graph import Body
from .precision import without_autocast

HEIGHT_STEP = 10  # degrees


def rotation(angles: Tensor) -> Tensor:
    """Returns the matrices (..., 3, 3) that rotate by angles (..., 3) about x, y and z, with z applied first."""
    (cx, cy, cz), (sx, sy, sz) = angles.cos().unbind(-1), angles.sin().unbind(-1)
    rows = [
        [cy * cz, -cy * sz, sy],
        [cx * sz + sx * sy * cz, cx * cz - sx * sy * sz, -sx * cy],
        [sx * sz - cx * sy * cz, sx * cz + cx * sy * sz, cx * cy],
    ]
    return torch.stack([entry for row in rows for entry in row], -1).reshape(*angles.shape[:-1], 3, 3)


class _ViewSubnetwork(nn.Module):
    def __init__(self, inputs: int, hidden: int, gain: float) -> None:
        super().__init__()
        self.gain = gain
        self.lstm = nn.LSTM(inputs, hidden_size=hidden, batch_first=True)
        self.linear = nn.Linear(hidden, 3)
        nn.init.zeros_(self.linear.weight)  # so that training starts from the identity
        nn.init.zeros_(self.linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * self.linear(self.lstm(x)[0])


class ViewAdaptation(nn.Module):
    """Re-observes each frame from a learnt viewpoint. With `max_height` 0 it is the plain, single-view module.

    `gain` scales the learnt angles and shift, and so how fast they are learnt. With `tell_height` the two LSTMs are
    told how far the view was raised. Without it they have to judge that from the body, as under a real camera.
    """

    def __init__(
        self,
        body: Body,
        *,
        hidden: int = 100,
        gain: float = 1.0,
        max_height: int = 0,
        curriculum: bool = True,
        tell_height: bool = True,
    ) -> None:
        super().__init__()
        self.curriculum, self.tell_height = curriculum, tell_height
        self.heights = nn.Buffer(torch.arange(0, max_height + 1, HEIGHT_STEP) * math.pi / 180, persistent=False)
        self.reached = nn.Buffer(torch.ones(len(self.heights)))  # 1 for each height trained on so far
        self.angles, self.shift = (_ViewSubnetwork(3 * body.joints + 1, hidden, gain) for _ in range(2))

    def on_epoch(self, progress: float) -> None:
        """Follows the curriculum, in which the heights join one by one over the first half of training."""
        count = len(self.heights)
        highest = 2 * progress * count if self.curriculum else count
        self.reached.copy_(torch.arange(count) <= highest)

    def viewpoint(self, joints: Tensor, present: Tensor, height: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the skeleton as seen from `height` (batch,), and the learnt angles and shift (batch, frames, 3)."""
        lift = rotation(torch.stack([-height, 0 * height, 0 * height], -1))
        raised = joints @ lift.transpose(1, 2)[:, None, None]  # by (batch, 1, 1, 3, 3)
        actor = (raised[:, 0] * present[:, 0, None, None, None]).flatten(2)  # (batch, frames, joints * 3)
        told = height if self.tell_height else torch.zeros_like(height)
        inputs = torch.cat([actor, told[:, None, None].expand(-1, actor.shape[1], 1)], -1)
        return raised, self.angles(inputs), self.shift(inputs)

    def forward(self, joints: Tensor, present: Tensor, height: Tensor) -> Tensor:
        with without_autocast(joints):  # bfloat16 would round away much of the movement from one frame to the next
            raised, angles, shift = self.viewpoint(joints, present, height)
            turn = rotation(angles).transpose(2, 3)[:, None]  # (batch, 1, frames, 3, 3), the same for every person
            return (raised - shift[:, None, :, None]) @ turn

    def over_heights(self, classify: Callable[[Tensor], Tensor], joints: Tensor, present: Tensor) -> Tensor:
        """Returns the logits that `classify` gives for the adapted view.

        Training draws a height for each clip, and testing averages the probabilities over the heights reached.
        Without `tell_height`, testing takes the clip only as its camera saw it.
        """
        if self.training:
            drawn = (torch.rand_like(joints[:, 0, 0, 0, 0]) * self.reached.sum()).long()
            return classify(self(joints, present, self.heights[drawn]))
        if not self.tell_height:
            return classify(self(joints, present, self.heights[0].expand(joints.shape[0])))
        scores = [
            classify(self(joints, present, height.expand(joints.shape[0]))).softmax(-1)
            for height in self.heights.unbind()
        ]
        return (torch.stack(scores, -1) @ (self.reached / self.reached.sum())).clamp(min=1e-30).log()
