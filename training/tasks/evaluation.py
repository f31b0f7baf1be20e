"""Measuring a trained network: its figures on held-out clips, and its cost."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.stages.sets import open_complete_set
from smarthome.training.data.splits import Split, split_sets
from smarthome.training.engine.loop import Execution
from smarthome.training.runs.checkpoints import build_network
from smarthome.training.runs.folder import Run, RunConfig
from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import Recipe, inputs_of

from .classification import Classification
from .segments import Segmentation


def task_for(split: Split, config: RunConfig, recipe: Recipe, execution: Execution) -> Classification | Segmentation:
    return (Segmentation if MODELS[config.model].finds_segments else Classification)(split, config, recipe, execution)


@contextmanager
def full_precision() -> Iterator[None]:
    """Reported scores are plain float32, so that another device gives the same ones."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def assess(task: Classification | Segmentation, network: nn.Module) -> tuple[dict[str, Any], str]:
    with full_precision():
        return task.assess(network)


def split_of(run: Run, dataset: str | None, shards: Path | None) -> Split:
    """The run's own clips, from where it found them or from where they lie now."""
    config = run.config
    sets = [
        used
        and open_complete_set(
            shards or Path(config.origin.shards), dataset or config.origin.dataset, stage, used.name, ""
        )
        for stage, used in (("skeletons", config.skeletons), ("crops", config.crops))
    ]
    # A branch was trained on its parent's clips, which may be fewer than its own set holds.
    parent = Run(run.folder.absolute().parent)
    split = split_sets(config.split, sets[0] or None, sets[1] or None)
    if split.content_digest() != config.data and parent.finished and run.folder.name in parent.config.branches:
        split = split_of(parent, dataset, shards).reading(bool(config.skeletons), bool(config.crops))
    if split.content_digest() != config.data:
        raise SmarthomeError(f"{run.folder}: its clips, labels or preparation have changed since it was trained")
    return split


def example_inputs(config: RunConfig, recipe: Recipe, batch: int = 1) -> dict[str, torch.Tensor]:
    """Random inputs of the network's shapes, by name."""
    (skeleton, video), inputs = inputs_of(recipe), dict[str, torch.Tensor]()
    if skeleton and config.body:
        shape = (batch, config.body.persons, skeleton.frames, len(LAYOUTS[config.body.layout].joints))
        present = torch.ones(shape[:2], dtype=torch.bool)
        inputs |= {"joints": 0.3 * torch.randn(*shape, 3), "confidence": torch.ones(shape), "present": present}
    if video:
        inputs["frames"] = torch.rand(batch, 3, video.video_frames, video.size, video.size)
    return inputs


def cost_of(network: nn.Module, config: RunConfig, recipe: Recipe) -> dict[str, int | None]:
    """Parameters, and the FLOPs of one view of one clip at test time."""
    flops = None
    if not config.custom_class:  # which need not run on shapes alone
        with torch.device("meta"):
            outline, inputs = build_network(config, recipe).eval(), example_inputs(config, recipe)
            with FlopCounterMode(display=False) as counter:
                outline(*inputs.values())
        flops = counter.get_total_flops()
    return {"parameters": sum(parameter.numel() for parameter in network.parameters()), "flops": flops}
