"""The registry of models, each with its `default`, `paper` and `small` recipes. It does not import torch."""

from dataclasses import dataclass, field, replace
from typing import Any, get_args

from .recipes import (
    CustomRecipe,
    DvMhnetRecipe,
    Feature,
    GraphRecipe,
    LiteGcnRecipe,
    LiteRecipe,
    LstmRecipe,
    Recipe,
    SkeletonInput,
    StaRecipe,
    VaLstmRecipe,
    VideoInput,
    ViewOptions,
    VpnRecipe,
    values_of,
)

Values = dict[str, Any]


@dataclass(frozen=True)
class Branch:
    """A model that is trained first, and whose weights its parent then takes."""

    model: str
    shares: type[Recipe]  # the fields that parent and branch must agree on
    needed_if: str = ""  # a field of the parent that switches it on


@dataclass(frozen=True)
class Model:
    summary: str
    recipes: dict[str, Recipe]
    branches: dict[str, Branch] = field(default_factory=dict)
    finds_segments: bool = False


def _recipes(kind: type[Recipe], default: Values, small: Values, paper: Values | None = None) -> dict[str, Recipe]:
    """`small` is a change to `default`; `paper` stands alone."""
    recipes = {"default": kind(**default), "small": kind(**default | small)}
    return recipes | ({"paper": kind(**_AS_PUBLISHED | paper)} if paper else {})


_AS_PUBLISHED: Values = {
    "optimiser": "adam",
    "weight_decay": 0.0,
    "schedule": "constant",
    "label_smoothing": 0.0,
    "dropout": 0.5,
}
_SKELETON: Values = {
    "epochs": 40,
    "min_clips_seen": 90_000,
    "time_crop": 0.25,
    "turn": 45.0,
    "tilt": 30.0,
    "stretch": 0.3,
    "average_weights": True,
    "test_views": 3,
}
_DISTORTED: Values = {"limbs": 0.25, "jitter_m": 0.03}
_UNDISTORTED: Values = dict.fromkeys(_DISTORTED, 0.0)  # a short run is over before distortion pays
_GRAPH: Values = (
    _SKELETON
    | _DISTORTED
    | {"frames": 64, "by_motion": 0.7, "time_warp": 0.5, "lr": 5e-3, "weight_decay": 0.1, "dropout": 0.1}
)
_SMALL_GRAPH: Values = {
    "min_clips_seen": 80_000,
    "frames": 12,
    "widths": (32, 64, 96),
    "kernel": 5,
    "lr": 8e-3,
    "tilt": 20.0,
}
_PAPER_GRAPH: Values = {
    "optimiser": "sgd",
    "lr": 0.1,
    "weight_decay": 1e-4,
    "schedule": "cosine",
    "batch": 64,
    "frames": 300,
    "balance": "none",
}
_PAPER_VIEW: Values = {"lr": 5e-3, "batch": 64, "clip_norm": 1.0, "balance": "none", "skeletons": "raw"}
_WINDOW_S = 6.4  # the paper's 64 frames at stride 2; the LSTM learns on the span that it will share with I3D
# Its time is neither paced nor warped, since STA aligns it with the video's.
_LSTM: Values = (
    _SKELETON | _DISTORTED | {"window_s": _WINDOW_S, "hidden": 256, "motion": True, "clip_norm": 1.0, "lr": 1e-3}
)
_SMALL_LSTM: Values = _UNDISTORTED | {
    "epochs": 30,
    "min_clips_seen": 30_000,
    "frames": 20,
    "hidden": 128,
    "time_crop": 0.4,
    "stretch": 0.15,
    "turn": 0.0,
    "tilt": 0.0,
    "lr": 2e-3,
    "test_views": 1,
}
_VIDEO: Values = {"window_s": _WINDOW_S, "time_crop": 0.2, "mixed_precision": True, "test_views": 3}
_SMALL_VIDEO: Values = {"batch": 8, "optimiser": "adamw", "weight_decay": 0.05}

_lstm = _recipes(
    LstmRecipe,
    _LSTM,
    _SMALL_LSTM,
    {
        "epochs": 300,
        "batch": 200,
        "lr": 5e-5,
        "clip_norm": 1.0,
        "balance": "weights",
        "frames": 30,
        "interpolate": False,
    },
)
_i3d = _recipes(
    VideoInput,
    _VIDEO
    | {
        "batch": 16,
        "optimiser": "sgd",
        "lr": 0.01,
        "weight_decay": 1e-4,
        "dropout": 0.5,
        "zoom": 0.2,
        "colour_jitter": 0.2,
    },
    _SMALL_VIDEO
    | {"epochs": 20, "lr": 3e-3, "dropout": 0.2, "backbone": "resnet18", "video_frames": 8, "size": 112, "zoom": 0.15},
    {
        "epochs": 50,
        "batch": 4,
        "optimiser": "sgd",
        "lr": 1e-4,
        "schedule": "plateau",
        "balance": "weights",
        "frame_stride": 2,
        "mixed_precision": True,
    },
)


def _over_video(kind: type[Recipe], skeleton: type[Recipe], paper: Values) -> dict[str, Recipe]:
    """Recipes for attention over I3D, whose inputs are sampled as the branches' own recipes have it."""
    own = _recipes(
        kind,
        _VIDEO | {"epochs": 10, "batch": 16, "lr": 5e-5, "dropout": 0.5},
        _SMALL_VIDEO | {"epochs": 6, "lr": 3e-4, "dropout": 0.2, "frozen": True},
        paper | {"epochs": 50, "batch": 4, "balance": "weights", "mixed_precision": True},
    )
    return {
        name: replace(own[name], **values_of(_lstm[name], skeleton), **values_of(_i3d[name], VideoInput))
        for name in own
    }


_LITE: Values = _GRAPH | {
    "min_clips_seen": 150_000,
    "frames": 16,
    "widths": (48, 96, 128, 128),
    "features": get_args(Feature),
    "lr": 8e-3,
    "weight_decay": 0.25,
    "both_ways": True,
}
_SEGMENTS: Values = _SKELETON | {
    "epochs": 20,
    "min_clips_seen": 7_000,
    "batch": 8,
    "frames": 160,
    "widths": (32, 64, 64),
    "lr": 3e-3,
    "dropout": 0.1,
    "balance": "none",
    "turn": 30.0,
    "tilt": 20.0,
    "test_views": 1,
}

MODELS = {
    "lstm": Model("Three LSTM layers over the skeleton.", _lstm),
    "i3d": Model("An inflated 3D network over the crops.", _i3d),
    "sta": Model(
        "Separable spatio-temporal attention: the LSTM steers I3D.",
        _over_video(StaRecipe, LstmRecipe, {"lr": 1e-5, "warm_start": False}),
        {"lstm": Branch("lstm", LstmRecipe), "i3d": Branch("i3d", VideoInput)},
    ),
    "stgcn": Model(
        "ST-GCN: graph convolution over the bones.",
        _recipes(GraphRecipe, _GRAPH, _SMALL_GRAPH, _PAPER_GRAPH | {"epochs": 80}),
    ),
    "va-lstm": Model(
        "An LSTM behind a learnt change of viewpoint.",
        _recipes(
            VaLstmRecipe,
            _LSTM,
            _SMALL_LSTM | {"view_hidden": 48},
            _PAPER_VIEW | {"epochs": 100, "hidden": 100, "frames": 100},
        ),
    ),
    "dv-mhnet": Model(
        "Multi-height view adaptation and distance vectors before ST-GCN.",
        _recipes(
            DvMhnetRecipe,
            _GRAPH,
            _SMALL_GRAPH | {"view_hidden": 48},
            _PAPER_VIEW
            | {
                "epochs": 80,
                "schedule": "cosine",
                "frames": 64,
                "turn": 90.0,
                "tilt": 90.0,
                "pretrain_view": True,
                "drop_joints": ("hand_tip", "thumb"),
            },
        ),
        {"view": Branch("va-lstm", ViewOptions, needed_if="pretrain_view")},
    ),
    "agcn": Model(
        "2s-AGCN: learnt adjacency, on joints and on bones.",
        _recipes(GraphRecipe, _GRAPH, _SMALL_GRAPH, _PAPER_GRAPH | {"epochs": 50, "dropout": 0.0}),
    ),
    "vpn": Model(
        "The Video-Pose Network: a pose graph steers I3D.",
        _over_video(VpnRecipe, SkeletonInput, {"optimiser": "sgd", "lr": 0.01, "schedule": "plateau", "dropout": 0.3}),
        {"i3d": Branch("i3d", VideoInput)},
    ),
    "litegcn": Model(
        "Our small graph network, which trains in minutes on a CPU.",
        _recipes(LiteGcnRecipe, _LITE, {"epochs": 20, "min_clips_seen": 50_000, "widths": (32, 64, 96)}),
    ),
    "segments": Model(
        "Find the actions in untrimmed skeleton recordings.",
        _recipes(LiteRecipe, _SEGMENTS, {"epochs": 10, "min_clips_seen": 3_000, "widths": (32, 64)}),
        finds_segments=True,
    ),
    "custom": Model(
        "Your own nn.Module, given as FILE.py:CLASS.",
        _recipes(
            CustomRecipe,
            _SKELETON | {"video_frames": 16},
            {"epochs": 30, "min_clips_seen": 0, "video_frames": 8, "size": 112},
        ),
    ),
}
