"""VA-LSTM (Zhang et al., ICCV 2017): view adaptation in front of the LSTM classifier."""

from torch import Tensor, nn

from .lstm import SkeletonLSTM
from .view_adaptation import ViewAdaptation


class ViewAdaptiveLSTM(nn.Module):
    def __init__(self, view: ViewAdaptation, classifier: SkeletonLSTM) -> None:
        super().__init__()
        self.view, self.classifier = view, classifier

    def forward(self, joints: Tensor, confidence: Tensor, present: Tensor) -> Tensor:
        return self.view.over_heights(lambda seen: self.classifier(seen, confidence, present), joints, present)
