"""The video classifier: a 3D backbone, average pooling and a linear head."""

from typing import Any

from torch import Tensor, nn

from .inception import Inception3D


class I3D(nn.Module):
    def __init__(self, classes: int, *, backbone: str = "inception", dropout: float = 0.5) -> None:
        super().__init__()
        if backbone == "inception":
            self.backbone: Any = Inception3D()
        else:
            from .inflated_resnet import InflatedResNet

            self.backbone = InflatedResNet(backbone)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(self.backbone.width, classes)
        nn.init.normal_(self.head.weight, std=0.01)

    def map_shape(self, frames: int, size: int) -> tuple[int, int]:
        """The length and the side of the backbone's last map."""
        return self.backbone.map_frames(frames), -(-size // 32)

    def forward(self, frames: Tensor) -> Tensor:
        return self.head(self.dropout(self.backbone(frames).mean((2, 3, 4))))
