"""A CPU's gradient of a strided 1 x 1 convolution corrupts memory where it has under 16 channels."""

import pytest
import torch
from torch.nn import functional

from smarthome.models.graph import Pointwise


@pytest.mark.parametrize("frames", [7, 8])
def test_a_narrow_layer_gives_what_torchs_own_does(frames):
    layer, x = Pointwise(8, 16, stride=2, bias=True), torch.rand(2, 8, frames, 5)
    torch.testing.assert_close(layer(x), functional.conv2d(x, layer.weight, layer.bias, stride=(2, 1)))


@pytest.mark.parametrize("model", ["stgcn", "agcn", "ctrgcn", "litegcn", "dv-mhnet"])
def test_no_model_gives_torch_such_a_convolution(sample, monkeypatch, model):
    seen, conv2d = set(), functional.conv2d

    def checked(x, weight, bias=None, stride=(1, 1), *more):
        seen.add((x.shape[1] < 16 and weight.shape[2:] == (1, 1), stride[0]))
        return conv2d(x, weight, bias, stride, *more)

    monkeypatch.setattr(functional, "conv2d", checked)
    sample.train(model, "--set", "widths=8,16")
    assert (True, 1) in seen and (True, 2) not in seen
