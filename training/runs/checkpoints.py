"""Weights and resume state in a run folder."""

import io
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.atomic import write_bytes
from smarthome.preprocess.io.weights import load_all_weights, load_tensors
from smarthome.training.zoo.recipes import Recipe
from smarthome.training.zoo.spec import BuildContext, UserCode

from .config import RunConfig
from .folder import CUSTOM_CODE, RESUME, WEIGHTS, Run


def build_network(config: RunConfig, recipe: Recipe, user_code: UserCode | None = None) -> nn.Module:
    context = BuildContext(len(config.classes), config.shapes, len(config.anchors_s), user_code)
    return config.spec.build(recipe, context)


def load_network(run: Run, trust_code: bool = False, user_code: UserCode | None = None) -> nn.Module:
    """`user_code` is the user's own file, in place of the copy in the run folder."""
    config, copy = run.require_finished().config, run.folder / CUSTOM_CODE
    if config.spec.takes_user_code and not user_code:
        if not trust_code:
            raise SmarthomeError(f"{copy}: this run's model is Python code. Read it, then pass --trust-code to run it")
        user_code = UserCode(copy, config.custom_class)
    network = build_network(config, run.recipe, user_code)
    load_all_weights(network, load_tensors(run.folder / WEIGHTS), run.folder / WEIGHTS)
    return network.eval()


def save_weights(folder: Path, network: nn.Module) -> None:
    tensors = {
        key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in network.state_dict().items()
    }
    write_bytes(folder / WEIGHTS, safetensors.torch.save(tensors))


def save_resume_state(folder: Path, state: dict[str, Any]) -> None:
    content = io.BytesIO()  # torch reports a full disk obscurely when it writes the file itself
    torch.save(state, content)
    write_bytes(folder / RESUME, content.getvalue())


def load_resume_state(folder: Path) -> dict[str, Any] | None:
    if not (folder / RESUME).exists():
        return None
    try:
        return torch.load(folder / RESUME, map_location="cpu", weights_only=True)
    except Exception as error:  # unpickling a damaged file can raise anything
        raise SmarthomeError(f"{folder / RESUME}: damaged. Delete it to train from the first epoch") from error
