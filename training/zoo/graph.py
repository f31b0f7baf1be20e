"""The published graph networks: ST-GCN and 2s-AGCN."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from .recipes import Count, Share, SkeletonInput
from .spec import BuildContext, ModelSpec

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class GraphRecipe(SkeletonInput):
    widths: Annotated[tuple[Count, ...], Meta(min_length=1)] = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)
    kernel: Literal[3, 5, 7, 9] = 9
    dropout: Share = 0.3
    drop_joints: tuple[str, ...] = ()


def _build_stgcn(recipe: GraphRecipe, context: BuildContext) -> "nn.Module":
    from smarthome.models import stgcn

    body = context.body(recipe.drop_joints)
    return stgcn.STGCN(body, context.classes, widths=recipe.widths, kernel=recipe.kernel, dropout=recipe.dropout)


def _build_agcn(recipe: GraphRecipe, context: BuildContext) -> "nn.Module":
    from smarthome.models.agcn import TwoStreamAGCN

    body = context.body(recipe.drop_joints)
    return TwoStreamAGCN(body, context.classes, widths=recipe.widths, kernel=recipe.kernel, dropout=recipe.dropout)


_DEFAULT = GraphRecipe(
    epochs=40,
    min_clips_seen=90_000,
    lr=5e-3,
    weight_decay=0.1,
    average_weights=True,
    time_crop=0.25,
    test_views=3,
    frames=64,
    by_motion=0.7,
    time_warp=0.5,
    turn=45.0,
    tilt=30.0,
    stretch=0.3,
    limbs=0.25,
    jitter_m=0.03,
    dropout=0.1,
)
_SMALL = replace(_DEFAULT, min_clips_seen=80_000, lr=8e-3, frames=12, tilt=20.0, widths=(32, 64, 96), kernel=5)
_STGCN_PAPER = GraphRecipe(
    epochs=80,
    batch=64,
    optimiser="sgd",
    lr=0.1,
    weight_decay=1e-4,
    label_smoothing=0.0,
    balance="none",
    frames=300,
    dropout=0.5,
)
_AGCN_PAPER = replace(_STGCN_PAPER, epochs=50, dropout=0.0)

STGCN = ModelSpec(
    name="stgcn",
    summary="ST-GCN: graph convolution over the bones.",
    recipes={"default": _DEFAULT, "small": _SMALL, "paper": _STGCN_PAPER},
    modalities=("skeletons",),
    build=_build_stgcn,
)
AGCN = ModelSpec(
    name="agcn",
    summary="2s-AGCN: learnt adjacency, on joints and on bones.",
    recipes={"default": _DEFAULT, "small": _SMALL, "paper": _AGCN_PAPER},
    modalities=("skeletons",),
    build=_build_agcn,
)
