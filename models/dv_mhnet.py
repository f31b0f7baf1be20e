"""DV-MHNet, reconstructed from its paper's prose: multi-height view adaptation, distance vectors, then ST-GCN."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .graph import Body, length, mean_over_persons, velocity
from .stgcn import GraphEncoder
from .view_adaptation import ViewAdaptation


def distance_vectors(points: Tensor) -> Tensor:
    """(n, frames, nodes, 3) to (n, frames, nodes, 4 * (nodes + 1)).

    The distance and the direction from each node to every node of its frame, and to itself in the next frame.
    """
    offsets = torch.cat([points[:, :, None] - points[:, :, :, None], velocity(points)[:, :, :, None]], 3)
    distances = length(offsets)  # (n, frames, nodes, nodes + 1, 1)
    return torch.cat([distances, offsets / distances], -1).flatten(3)


class DVMHNet(nn.Module):
    """Without `view` and `use_distances` it is exactly ST-GCN, which makes the ablation a fair one."""

    nodes: Tensor

    def __init__(
        self,
        body: Body,
        classes: int,
        *,
        view: ViewAdaptation | None,
        use_distances: bool = True,
        widths: Sequence[int],
        kernel: int = 9,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.view, self.use_distances = view, use_distances
        self.register_buffer("nodes", body.node_weights(), persistent=False)
        distance_features = 4 * (len(body.nodes) + 1) if use_distances else 0
        self.encoder = GraphEncoder(body, features=4 + distance_features, widths=widths, kernel=kernel)
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(widths[-1], classes))

    def _encode(self, inputs: Tensor) -> Tensor:
        if self.use_distances:
            inputs = torch.cat([distance_vectors(inputs[..., :3]), inputs], -1)
        return self.encoder(inputs)

    def forward(self, joints: Tensor, confidence: Tensor, present: Tensor) -> Tensor:
        def classify(seen: Tensor) -> Tensor:
            inputs = self.nodes @ torch.cat([seen, confidence[..., None]], -1)
            return self.head(mean_over_persons(self._encode, inputs, present, self.training))

        return classify(joints) if self.view is None else self.view.over_heights(classify, joints, present)
