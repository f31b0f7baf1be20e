"""Layers that a GPU runs in another form, which gives the same result and has far quicker kernels there."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class RectifiedNorm3d(nn.BatchNorm3d):
    """Batch norm and ReLU. A GPU is given the frames one below the other, as a 2D map, which copies nothing."""

    def _check_input_dim(self, input: Tensor) -> None:
        """Either kind of map will do."""

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cuda:
            return super().forward(x).relu_()
        return super().forward(x.flatten(2, 3)).relu_().unflatten(2, x.shape[2:4])


def halving_convolution(x: Tensor, weight: Tensor) -> Tensor:
    """A 7 x 7 x 7 convolution with stride 2 and TensorFlow's SAME padding, as one of 4 x 4 x 4 with stride 1.

    Tensor cores need channels in eights, which three colours have once each 2 x 2 x 2 block is one pixel.
    """
    padding = [side for size in reversed(x.shape[2:]) for side in (2 + size % 2, 4)]
    return functional.conv3d(_in_blocks(functional.pad(x, padding)), _in_blocks(functional.pad(weight, [0, 1] * 3)))


def _in_blocks(x: Tensor) -> Tensor:
    """(n, channels, frames, height, width) to (n, 8 * channels, frames / 2, height / 2, width / 2), channels-last."""
    count, channels, frames, height, width = x.shape
    split = x.reshape(count, channels, frames // 2, 2, height // 2, 2, width // 2, 2)
    return split.permute(0, 2, 4, 6, 3, 5, 7, 1).flatten(4).permute(0, 4, 1, 2, 3)


# A long sum with a small result keeps few of a GPU's cores busy, so these two make one product for each channel.


def node_products(theta: Tensor, phi: Tensor, frames: int) -> Tensor:
    """Two of (n, subsets, channels * frames, nodes) to (n, subsets, nodes, nodes)."""
    if not theta.is_cuda:
        return theta.transpose(2, 3) @ phi
    return (theta.unflatten(2, (-1, frames)).transpose(3, 4) @ phi.unflatten(2, (-1, frames))).sum(2)


def mixed_nodes(x: Tensor, adjacency: Tensor) -> Tensor:
    """(n, channels, frames, from) by (n, subsets, from, to), to (n, subsets, channels, frames, to)."""
    if not x.is_cuda:
        return torch.einsum("nctv,nkvw->nkctw", x, adjacency)
    mixed = x @ adjacency.transpose(1, 2).flatten(2)[:, None]  # the long sum is that of the adjacency's gradient
    return mixed.unflatten(3, (adjacency.shape[1], -1)).permute(0, 3, 1, 2, 4)
