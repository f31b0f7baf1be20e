"""A temporal proposal network: anchors of several lengths at each step of a skeleton backbone."""

from torch import Tensor, nn

from .litegcn import LiteEncoder


class TemporalProposalNetwork(nn.Module):
    def __init__(self, encoder: LiteEncoder, classes: int, anchors: int, *, dropout: float = 0.1) -> None:
        super().__init__()
        self.encoder, self.anchors = encoder, anchors
        width = encoder.width
        self.context = nn.ModuleList(
            nn.Sequential(
                nn.Conv1d(width, width, kernel_size=3, padding=dilation, dilation=dilation, bias=False),
                nn.BatchNorm1d(width),
                nn.ReLU(),
                nn.Dropout(dropout),
            )
            for dilation in (1, 2, 4, 8)
        )
        self.propose = nn.Conv1d(width, 3 * anchors, kernel_size=3, padding=1)
        self.classify = nn.Conv1d(width, classes + 1, kernel_size=1)
        nn.init.normal_(self.propose.weight, std=0.01)

    def forward(self, joints: Tensor, confidence: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Proposals (batch, steps, anchors, 3) and class logits (batch, steps, classes + 1), the background last.

        A proposal is its logit, its centre's offset in anchor lengths, and the log of its length over the anchor's.
        """
        x = self.encoder.encode(joints, present)  # (batch, width, steps)
        for layer in self.context:
            x = x + layer(x)
        proposals = self.propose(x).transpose(1, 2)  # (batch, steps, anchors * 3)
        return proposals.reshape(*proposals.shape[:2], self.anchors, 3), self.classify(x).transpose(1, 2)
