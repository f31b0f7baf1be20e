"""Measuring a trained network: its figures on held-out clips, and its cost."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.recordings import dataset_name
from smarthome.preprocess.shards.format import set_names
from smarthome.preprocess.stages.sets import open_complete_set
from smarthome.training.data.loader import example_inputs
from smarthome.training.data.splits import Split, split_sets
from smarthome.training.engine.execution import Execution, full_precision
from smarthome.training.runs.checkpoints import build_network
from smarthome.training.runs.config import RunConfig
from smarthome.training.runs.folder import CONFIG, Run
from smarthome.training.zoo.recipes import Recipe

from .classification import Classification
from .segments import Segmentation

TASKS: dict[str, type[Classification | Segmentation]] = {"classification": Classification, "segments": Segmentation}


def task_for(split: Split, config: RunConfig, recipe: Any, execution: Execution) -> Classification | Segmentation:
    return TASKS[config.spec.task](split, config, recipe, execution)


def evaluate(task: Classification | Segmentation, network: nn.Module) -> tuple[dict[str, Any], str]:
    """The figures of each held-out part, and the text of predictions.csv."""
    with full_precision():
        return task.evaluate(network)


def pool(config: RunConfig, split: Split, tables: Sequence[str]) -> tuple[dict[str, Any], str]:
    """The same for cross-validation, from each fold's predictions.csv."""
    return TASKS[config.spec.task].pool(split, tables)


def split_of(run: Run, dataset: str | None, shards: Path | None) -> Split:
    """The run's own clips, from where it found them or from where they lie now."""
    try:
        return _split_of(run, dataset, shards)
    except SmarthomeError as error:
        if not dataset or dataset_name(dataset) == run.config.dataset:
            raise
        raise SmarthomeError(
            f"{run.folder}: was trained on {run.config.dataset}. To score it on {dataset}, use evaluate with --split"
        ) from error


def _split_of(run: Run, dataset: str | None, shards: Path | None) -> Split:
    config = run.config
    where = (shards or Path(config.origin.shards), dataset or config.origin.dataset)
    if not dataset and where[1].lower().endswith((".csv", ".toml")) and not Path(where[1]).exists():
        raise SmarthomeError(f"{where[1]}: is no longer there. Say where it is now with --dataset")
    for name, used in config.sets.items():
        present = set_names(where[0], dataset_name(where[1]), name)
        if present and used.name not in present:
            raise SmarthomeError(
                f"{where[0]}: has no {name} set {used.name} of {where[1]}, which {run.folder} was trained on. "
                "Prepare it again, or say where it is with --shards"
            )
    sets = {name: open_complete_set(*where, name, used.name, "") for name, used in config.sets.items()}
    split = split_sets(config.split, sets)
    # A branch was trained on its parent's clips, which may be fewer than its own set holds.
    parent = Run(run.folder.absolute().parent)
    is_changed = split.content_digest() != config.data
    if is_changed and (parent.folder / CONFIG).exists() and run.folder.name in parent.config.branches:
        split = split_of(parent, dataset, shards).only(config.sets)
    if split.content_digest() != config.data:
        raise SmarthomeError(f"{run.folder}: its clips, labels or preparation have changed since it was trained")
    return split


def cost_of(network: nn.Module, config: RunConfig, recipe: Recipe) -> dict[str, int | None]:
    """Parameters, and the FLOPs of one view of one clip at test time."""
    flops = None
    if not config.spec.takes_user_code:  # which need not run on shapes alone
        with torch.device("meta"):
            outline, inputs = build_network(config, recipe).eval(), example_inputs(config.shapes, recipe)
            with FlopCounterMode(display=False) as counter:
                outline(*inputs.values())
        flops = counter.get_total_flops()
    return {"parameters": sum(parameter.numel() for parameter in network.parameters()), "flops": flops}
