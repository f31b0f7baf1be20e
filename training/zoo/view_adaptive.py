"""Defines the recipes of VA-LSTM and DV-MHNet, which learn a change of viewpoint before they classify."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from .graph import GRAPH_DEFAULT, GRAPH_SMALL, GraphRecipe
from .lstm import LSTM, LstmRecipe, build_lstm
from .recipes import Count, SkeletonInput
from .spec import Branch, BuildContext, ModelSpec


@dataclass(frozen=True, kw_only=True)
class ViewOptions(SkeletonInput):
    view: Literal["off", "single", "multi"] = "single"
    view_hidden: Count = 100
    view_gain: Annotated[float, Meta(gt=0)] = 1.0
    max_height: Annotated[int, Meta(ge=0, le=90, multiple_of=10)] = 30
    curriculum: bool = True
    tell_height: bool = True

    def switched_off(self) -> dict[str, str]:
        needs: dict[str, str] = {}
        if self.view != "multi":
            needs |= dict.fromkeys(("max_height", "curriculum", "tell_height"), "view=multi")
        if self.view == "off":
            needs |= dict.fromkeys(("view_hidden", "view_gain", "pretrain_view"), "view=single or view=multi")
        return needs


@dataclass(frozen=True, kw_only=True)
class VaLstmRecipe(LstmRecipe, ViewOptions):
    view: Literal["single", "multi"] = "single"


@dataclass(frozen=True, kw_only=True)
class DvMhnetRecipe(GraphRecipe, ViewOptions):
    view: Literal["off", "single", "multi"] = "multi"
    distance_vectors: bool = True
    body_axes: bool = False
    unit_motion: bool = True
    pretrain_view: bool = False

    def switched_off(self) -> dict[str, str]:
        needs = super().switched_off()
        if not self.distance_vectors:
            needs |= dict.fromkeys(("body_axes", "unit_motion"), "distance_vectors=true")
        return needs


def _build_view(recipe: ViewOptions, context: BuildContext) -> Any:
    max_height = recipe.max_height if recipe.view == "multi" else 0
    keywords = {"hidden": recipe.view_hidden, "gain": recipe.view_gain, "max_height": max_height}
    return context.network("view_adaptation:ViewAdaptation", recipe, context.body(), **keywords)


def _build_va_lstm(recipe: VaLstmRecipe, context: BuildContext) -> Any:
    view, lstm = _build_view(recipe, context), build_lstm(recipe, context)
    return context.network("va_lstm:ViewAdaptiveLSTM", recipe, view, lstm)


def _build_dv_mhnet(recipe: DvMhnetRecipe, context: BuildContext) -> Any:
    body = context.body(recipe.drop_joints)
    view = None if recipe.view == "off" else _build_view(recipe, context)
    distances = context.network("dv_mhnet:DistanceVectors", recipe, body) if recipe.distance_vectors else None
    return context.network("dv_mhnet:DVMHNet", recipe, body, context.classes, view=view, distances=distances)


def _transfer_view(network: Any, va_lstm: Any, recipe: DvMhnetRecipe, outputs: list[int] | None) -> None:
    network.view.load_state_dict(va_lstm.view.state_dict())


# These are the recipes of `lstm`, so that the two models differ only in the view module.
_VA_LSTM_DEFAULT = VaLstmRecipe.based_on(LSTM.recipes["default"])
_VA_LSTM_SMALL = VaLstmRecipe.based_on(LSTM.recipes["small"], view_hidden=48)
_VA_LSTM_PAPER = VaLstmRecipe(
    epochs=100,
    batch=64,
    lr=5e-3,
    optimiser="adam",
    weight_decay=0.0,
    schedule="constant",
    label_smoothing=0.0,
    clip_norm=1.0,
    balance="none",
    skeletons="raw",
    frames=100,
    hidden=100,
    dropout=0.5,
)

VA_LSTM = ModelSpec(
    name="va-lstm",
    summary="Train an LSTM that learns from which side to look at skeletons.",
    recipes={"default": _VA_LSTM_DEFAULT, "small": _VA_LSTM_SMALL, "paper": _VA_LSTM_PAPER},
    modalities=("skeletons",),
    build=_build_va_lstm,
    paper_dataset="ntu60",
    pictures=lambda recipe: ("views",),
)

# These are the recipes of `stgcn`, so that the two models differ only in the view module and the distance vectors.
_DV_MHNET_DEFAULT = DvMhnetRecipe.based_on(GRAPH_DEFAULT)
_DV_MHNET_SMALL = DvMhnetRecipe.based_on(GRAPH_SMALL, view_hidden=48)
_DV_MHNET_PAPER = DvMhnetRecipe(
    epochs=80,
    batch=64,
    optimiser="adam",
    lr=5e-3,
    weight_decay=0.0,
    clip_norm=1.0,
    label_smoothing=0.0,
    balance="none",
    skeletons="raw",
    frames=64,
    turn=90.0,
    tilt=90.0,
    dropout=0.5,
    drop_joints=("hand_tip", "thumb"),
    pretrain_view=True,
)
_VIEW_BRANCH = Branch(
    model=VA_LSTM,
    shares=ViewOptions,
    transfer=_transfer_view,
    needed_if=lambda recipe: recipe.pretrain_view and recipe.view != "off",
)

DV_MHNET = ModelSpec(
    name="dv-mhnet",
    summary="Train DV-MHNet, an ST-GCN that sees skeletons from several heights, and their joints' distances.",
    recipes={"default": _DV_MHNET_DEFAULT, "small": _DV_MHNET_SMALL, "paper": _DV_MHNET_PAPER},
    modalities=("skeletons",),
    build=_build_dv_mhnet,
    branches={"view": _VIEW_BRANCH},
    paper_dataset="ntu60",
    pictures=lambda recipe: () if recipe.view == "off" else ("views",),
)
