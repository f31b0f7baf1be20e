"""The proposal network that finds actions in time."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from .litegcn import LiteEncoderOptions, build_lite_encoder
from .recipes import Share
from .spec import BuildContext, ModelSpec

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class SegmentsRecipe(LiteEncoderOptions):
    dropout: Share = 0.3


def _build(recipe: SegmentsRecipe, context: BuildContext) -> "nn.Module":
    from smarthome.models.proposals import TemporalProposalNetwork

    encoder = build_lite_encoder(recipe, context)
    return TemporalProposalNetwork(encoder, context.classes, context.anchors, dropout=recipe.dropout)


_DEFAULT = SegmentsRecipe(
    epochs=20,
    min_clips_seen=7_000,
    batch=8,
    lr=3e-3,
    average_weights=True,
    time_crop=0.25,
    frames=160,
    turn=30.0,
    tilt=20.0,
    stretch=0.3,
    widths=(32, 64, 64),
    dropout=0.1,
)
_SMALL = replace(_DEFAULT, epochs=10, min_clips_seen=3_000, widths=(32, 64))

SEGMENTS = ModelSpec(
    name="segments",
    summary="Find the actions in untrimmed skeleton recordings.",
    recipes={"default": _DEFAULT, "small": _SMALL},
    modalities=("skeletons",),
    build=_build,
    task="segments",
    retired_fields=("balance", "window_s", "test_views", "interpolate", "by_motion", "time_warp"),
)
