"""Building each model's network from its recipe, and handing it the weights of its branches."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.models.agcn import TwoStreamAGCN
from smarthome.models.dv_mhnet import DVMHNet
from smarthome.models.graph import Body
from smarthome.models.i3d import I3D
from smarthome.models.litegcn import LiteEncoder, LiteGCN
from smarthome.models.lstm import SkeletonLSTM
from smarthome.models.proposals import TemporalProposalNetwork
from smarthome.models.sta import SeparableSTA
from smarthome.models.stgcn import STGCN
from smarthome.models.va_lstm import ViewAdaptiveLSTM
from smarthome.models.view_adaptation import ViewAdaptation
from smarthome.models.vpn import VPN
from smarthome.preprocess.io.errors import errors_about

from . import recipes
from .bodies import body_of


@dataclass(frozen=True)
class Problem:
    """What a network has to fit."""

    classes: int
    layout: str | None = None
    anchors: int = 0
    custom: str = ""  # FILE.py:CLASS

    def body(self, drop: tuple[str, ...] = ()) -> Body:
        return body_of(LAYOUTS[str(self.layout)], drop)


def _lstm(r: recipes.LstmRecipe, p: Problem) -> SkeletonLSTM:
    return SkeletonLSTM(
        p.body(), p.classes, hidden=r.hidden, layers=r.layers, dropout=r.dropout, distances=r.distances, motion=r.motion
    )


def _i3d(r: recipes.VideoInput, p: Problem) -> I3D:
    return I3D(p.classes, backbone=r.backbone, dropout=r.dropout)


def _sta(r: recipes.StaRecipe, p: Problem) -> SeparableSTA:
    return SeparableSTA(
        _lstm(r, p), _i3d(r, p), p.classes, frames=r.video_frames, size=r.size, dropout=r.dropout, frozen=r.frozen
    )


def _vpn(r: recipes.VpnRecipe, p: Problem) -> VPN:
    return VPN(p.body(), _i3d(r, p), p.classes, frames=r.video_frames, size=r.size, dropout=r.dropout, frozen=r.frozen)


def _stgcn(r: recipes.GraphRecipe, p: Problem) -> STGCN:
    return STGCN(p.body(r.drop_joints), p.classes, widths=r.widths, kernel=r.kernel, dropout=r.dropout)


def _agcn(r: recipes.GraphRecipe, p: Problem) -> TwoStreamAGCN:
    return TwoStreamAGCN(p.body(r.drop_joints), p.classes, widths=r.widths, kernel=r.kernel, dropout=r.dropout)


def _view(r: recipes.ViewOptions, p: Problem) -> ViewAdaptation:
    max_height = r.max_height if r.view == "multi" else 0
    return ViewAdaptation(p.body(), hidden=r.view_hidden, max_height=max_height, curriculum=r.curriculum)


def _va_lstm(r: recipes.VaLstmRecipe, p: Problem) -> ViewAdaptiveLSTM:
    return ViewAdaptiveLSTM(_view(r, p), _lstm(r, p))


def _dv_mhnet(r: recipes.DvMhnetRecipe, p: Problem) -> DVMHNet:
    view = None if r.view == "off" else _view(r, p)
    body = p.body(r.drop_joints)
    return DVMHNet(
        body,
        p.classes,
        view=view,
        use_distances=r.distance_vectors,
        widths=r.widths,
        kernel=r.kernel,
        dropout=r.dropout,
    )


def _lite_encoder(r: recipes.LiteRecipe, p: Problem) -> LiteEncoder:
    return LiteEncoder(p.body(r.drop_joints), r.widths, r.features, r.kernel, r.dynamic)


def _litegcn(r: recipes.LiteGcnRecipe, p: Problem) -> LiteGCN:
    return LiteGCN(_lite_encoder(r, p), p.body(), p.classes, dropout=r.dropout, both_ways=r.both_ways)


def _segments(r: recipes.LiteRecipe, p: Problem) -> TemporalProposalNetwork:
    return TemporalProposalNetwork(_lite_encoder(r, p), p.classes, p.anchors, dropout=r.dropout)


def _custom(_: recipes.CustomRecipe, p: Problem) -> nn.Module:
    file, _colon, name = p.custom.rpartition(":")
    spec = importlib.util.spec_from_file_location("smarthome_custom_model", file)
    if spec is None or spec.loader is None:
        raise SmarthomeError(f"{p.custom}: expected FILE.py:CLASS")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    with errors_about(file, Exception):  # the user's own code can raise anything
        exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
        kind = getattr(module, name, None)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise SmarthomeError(f"defines no nn.Module named {name}")
        offered = {"classes": p.classes, "joints": len(LAYOUTS[p.layout].joints) if p.layout else 0}
        wanted = inspect.signature(kind).parameters
        if missing := [
            k
            for k, v in wanted.items()
            if k not in offered and v.default is v.empty and v.kind is v.POSITIONAL_OR_KEYWORD
        ]:
            raise SmarthomeError(f"{name} asks for {', '.join(missing)}, but can be given only {' and '.join(offered)}")
        return kind(**{key: value for key, value in offered.items() if key in wanted})


FACTORIES: dict[str, Callable[[Any, Problem], nn.Module]] = {
    "lstm": _lstm,
    "i3d": _i3d,
    "sta": _sta,
    "stgcn": _stgcn,
    "va-lstm": _va_lstm,
    "dv-mhnet": _dv_mhnet,
    "agcn": _agcn,
    "vpn": _vpn,
    "litegcn": _litegcn,
    "segments": _segments,
    "custom": _custom,
}


def adopt(network: Any, branch: nn.Module, warm_start: bool) -> None:
    """Copy a trained branch into its place. Its classifier may know other classes, so is taken only on request."""
    if isinstance(branch, I3D):
        network.backbone.load_state_dict(branch.backbone.state_dict())
        if warm_start:
            network.start_from(branch.head)
    elif isinstance(branch, ViewAdaptiveLSTM):
        network.view.load_state_dict(branch.view.state_dict())
    else:
        head = {f"head.{key}": value for key, value in network.lstm.head.state_dict().items()}
        network.lstm.load_state_dict(branch.state_dict() | head)
