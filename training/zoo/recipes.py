"""Typed training configs. `--set` changes any field; docs/recipes.md explains each."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta

from smarthome.data_manifests import SmarthomeError

Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Amount = Annotated[float, Meta(ge=0)]
Feature = Literal["position", "pose", "bones", "motion", "bone_motion", "body_frame", "distances"]

_MOST_EPOCHS = 300


class RecipeError(SmarthomeError):
    """A wrong key or value in `--set`."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    micro_batch: ClassVar[int] = 256  # clips on one device at a time, unless --micro-batch says otherwise

    epochs: Count = 30
    min_clips_seen: Whole = 0  # a small dataset gets more epochs, until this many clips have been seen
    batch: Count = 32
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: Annotated[float, Meta(gt=0)] = 2e-3
    weight_decay: Amount = 0.05
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    clip_norm: Amount = 0.0
    balance: Literal["none", "weights", "logit", "sampling"] = "logit"
    label_smoothing: Share = 0.1
    average_weights: bool = False
    dropout: Share = 0.3
    mixed_precision: bool = False
    window_s: Amount = 0.0  # the most of a clip that one sample spans; 0 is all of it
    time_crop: Share = 0.0
    mirror: bool = False
    test_views: Count = 1

    def epochs_for(self, clips: int) -> int:
        return max(self.epochs, min(self.min_clips_seen // clips, _MOST_EPOCHS))


@dataclass(frozen=True, kw_only=True)
class SkeletonInput(Recipe):
    skeletons: str = "rotated"
    frames: Annotated[int, Meta(ge=2)] = 32
    interpolate: bool = True
    by_motion: Share = 0.0  # how far samples are spaced by movement, not by time
    turn: Amount = 0.0  # degrees about the vertical
    tilt: Amount = 0.0  # degrees about the other two axes
    stretch: Share = 0.0
    time_warp: Annotated[float, Meta(ge=0, le=0.6)] = 0.0  # much more, and time would run backwards
    limbs: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    jitter_m: Amount = 0.0


@dataclass(frozen=True, kw_only=True)
class VideoInput(Recipe):
    micro_batch: ClassVar[int] = 8

    crops: str = "full"
    backbone: Literal["inception", "resnet18", "resnet50"] = "inception"
    video_frames: Count = 64
    frame_stride: Whole = 0  # the paper's way, in frames; 0 samples by time
    size: Annotated[int, Meta(ge=33)] = 224
    zoom: Share = 0.0
    colour_jitter: Share = 0.0


@dataclass(frozen=True, kw_only=True)
class LstmRecipe(SkeletonInput):
    hidden: Count = 512
    layers: Count = 3
    distances: bool = False
    motion: bool = False


@dataclass(frozen=True, kw_only=True)
class ViewOptions(SkeletonInput):
    view: Literal["off", "single", "multi"] = "single"
    view_hidden: Count = 100
    max_height: Annotated[int, Meta(ge=0, le=90, multiple_of=10)] = 30
    curriculum: bool = True


@dataclass(frozen=True, kw_only=True)
class VaLstmRecipe(LstmRecipe, ViewOptions):
    view: Literal["single", "multi"] = "single"


@dataclass(frozen=True, kw_only=True)
class GraphRecipe(SkeletonInput):
    widths: Annotated[tuple[Count, ...], Meta(min_length=1)] = (64, 64, 64, 64, 128, 128, 128, 256, 256, 256)
    kernel: Literal[3, 5, 7, 9] = 9
    drop_joints: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class DvMhnetRecipe(GraphRecipe, ViewOptions):
    view: Literal["off", "single", "multi"] = "multi"
    distance_vectors: bool = True
    pretrain_view: bool = False


@dataclass(frozen=True, kw_only=True)
class LiteRecipe(GraphRecipe):
    widths: Annotated[tuple[Annotated[int, Meta(ge=8, multiple_of=8)], ...], Meta(min_length=1)] = (48, 48, 96, 96, 160)
    kernel: Literal[3, 5, 7, 9] = 5
    features: Annotated[tuple[Feature, ...], Meta(min_length=1)] = (
        "position",
        "pose",
        "bones",
        "motion",
        "bone_motion",
        "distances",
    )
    dynamic: bool = True


@dataclass(frozen=True, kw_only=True)
class LiteGcnRecipe(LiteRecipe):
    both_ways: bool = False


@dataclass(frozen=True, kw_only=True)
class VpnRecipe(SkeletonInput, VideoInput):
    frozen: bool = False
    warm_start: bool = True  # from the video branch's classifier


@dataclass(frozen=True, kw_only=True)
class StaRecipe(LstmRecipe, VpnRecipe):
    pass


@dataclass(frozen=True, kw_only=True)
class CustomRecipe(SkeletonInput, VideoInput):
    micro_batch: ClassVar[int] = 256

    inputs: Literal["skeleton", "video", "both"] = "skeleton"


R = TypeVar("R", bound=Recipe)


def inputs_of(recipe: Recipe) -> tuple[SkeletonInput | None, VideoInput | None]:
    """The recipe as a reader of skeletons and as a reader of video, or None for what it does not read."""
    wanted = recipe.inputs if isinstance(recipe, CustomRecipe) else "both"
    return (
        recipe if isinstance(recipe, SkeletonInput) and wanted != "video" else None,
        recipe if isinstance(recipe, VideoInput) and wanted != "skeleton" else None,
    )


def field_names(kind: type[Recipe]) -> set[str]:
    return {field.name for field in fields(kind)}


def values_of(recipe: Recipe, *kinds: type[Recipe]) -> dict[str, Any]:
    """Every field or, given `kinds`, only those that they add to a plain Recipe."""
    names = set().union(*map(field_names, kinds)) - field_names(Recipe) if kinds else field_names(type(recipe))
    return {name: value for name, value in vars(recipe).items() if name in names}


def changed(recipe: R, changes: Mapping[str, Any]) -> R:
    """Values may be text, as typed: `widths=32,64`, `mirror=true`. Setting `epochs` fixes their number."""
    values = values_of(recipe) | ({"min_clips_seen": 0} if "epochs" in changes else {})
    for key, value in changes.items():
        if key not in values:
            close = difflib.get_close_matches(key, values, 1)
            hint = f"Did you mean {close[0]}?" if close else f"Its fields are {', '.join(sorted(values))}"
            raise RecipeError(f"the recipe has no field {key}. {hint}")
        if isinstance(value, str) and isinstance(values[key], tuple):
            value = value.strip("[]()").replace(",", " ").split()
        elif isinstance(value, str) and isinstance(values[key], float) and value.startswith("."):
            value = f"0{value}"
        values[key] = value
    try:
        result = msgspec.convert(values, type(recipe), strict=False)
    except msgspec.ValidationError as error:
        raise RecipeError(str(error).replace("`$.", "`")) from error
    if endless := [key for key, value in vars(result).items() if isinstance(value, float) and not math.isfinite(value)]:
        raise RecipeError(f"{endless[0]} must be finite")
    return result
