"""Forecasts what a run will need, from a few steps that are timed on this machine. No run is written."""

import io
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from smarthome.core.precision import autocast
from smarthome.training.data import draws
from smarthome.training.data.loader import BatchRequest
from smarthome.training.data.memory import peak_bytes
from smarthome.training.hardware.distributed import Cluster
from smarthome.training.hardware.execution import Execution, advice_on_memory, full_precision
from smarthome.training.runs import checkpoints

from .gpu.compiling import COMPILING_S, repays_compiling
from .loop import Trainer
from .networks import built_network
from .planning.existing_runs import can_be_resumed, is_finished
from .planning.plan import Plan
from .planning.planner import fold_plans

_LAPS = 5  # the time of a step or of a scoring pass is their median
_LAP_S = 0.5  # a GPU is waited for only after this long, so that its steps overlap as they do in training


@dataclass(frozen=True)
class Forecast:
    name: str
    epochs: int  # that are still to be trained
    seconds: float
    memory_bytes: int  # of the device
    disk_bytes: int  # at most, which is while it trains


def forecast(plan: Plan, execution: Execution, clips: Mapping[str, int] | None = None) -> list[Forecast]:
    """Forecasts each unfinished run, branches first. `clips` stands in for the number of clips in each part."""
    if is_finished(plan):
        return []
    if not plan.split.folds:
        return [
            forecast_one(each, execution.for_branch(each.recipe, plan.recipe), clips)
            for each in plan.with_own_branches()
            if not is_finished(each) and not each.config.spec.only_joins_branches
        ]
    folds = [fold for fold in fold_plans(plan) if not is_finished(fold)]
    if not folds:
        return []
    count = len(folds)  # they are about equal in size, so the last stands for all
    return [
        replace(
            each, name=f"{each.name}, {count} folds", seconds=count * each.seconds, disk_bytes=count * each.disk_bytes
        )
        for each in forecast(folds[-1], execution, clips)
    ]


def forecast_one(
    plan: Plan, execution: Execution, clips: Mapping[str, int] | None = None, laps: int = _LAPS
) -> Forecast:
    """Returns the forecast of one run, without its branches. Several processes are taken to share the work evenly."""
    with advice_on_memory(plan.recipe, execution):
        return _measure(plan, execution, clips, laps)


def _measure(plan: Plan, execution: Execution, clips: Mapping[str, int] | None, laps: int) -> Forecast:
    recipe, device, started = plan.recipe, execution.cluster.device, time.perf_counter()
    alone = replace(execution, cluster=Cluster(device), compile=False)
    task = plan.task(alone)
    network = built_network(plan.config, plan)
    trainer = Trainer(network, task, recipe, alone, plan.config.seed)
    clips = clips or {part: len(listed) for part, listed in plan.split.parts.items()}
    setting_up_s = time.perf_counter() - started
    rehearsed_s, cache_bytes = task.rehearse(clips)
    at_once, started = min(execution.batch_for(recipe), len(task)), time.perf_counter()
    inputs, _ = next(task.batches([BatchRequest(np.arange(at_once), draws.unaugmented(recipe, at_once))]))
    setting_up_s += time.perf_counter() - started

    sample_s = _seconds_per_step(trainer, laps) / trainer.batch
    with full_precision():
        scoring_s = _seconds_to_score(trainer, inputs, torch.float32, laps) / at_once
    validating_s = scoring_s
    if trainer.precision != torch.float32:
        validating_s = _seconds_to_score(trainer, inputs, trainer.precision, laps) / at_once
    saving_s, state_bytes = _cost_of_saving(trainer)

    samples = task.workload(clips)
    epochs = recipe.epochs_for(samples.training)
    if can_be_resumed(plan) and (state := checkpoints.load_resume_state(plan.folder)):
        epochs -= len(state["history"])
    in_whole_batches = samples.training - samples.training % min(recipe.batch, samples.training)
    epoch_s = (in_whole_batches * sample_s + samples.validation * validating_s) / execution.cluster.size + saving_s
    training_s = epochs * epoch_s
    if device.type == "cuda" and execution.compile is not False and repays_compiling(recipe, training_s):
        training_s = COMPILING_S + training_s * (1 - recipe.compiling_saves)
    final_s = samples.final * scoring_s
    if samples.validation:  # the state then holds the best epoch's weights as well
        state_bytes += sum(tensor.nbytes for tensor in network.state_dict().values())
    disk_bytes = 2 * state_bytes  # the new state is written beside the old one
    memory_bytes = peak_bytes(device) + (cache_bytes if device.type == "cpu" else 0)
    seconds = setting_up_s + rehearsed_s + training_s + final_s
    return Forecast(plan.config.model, epochs, seconds, memory_bytes, disk_bytes)


class _TimedEnoughError(Exception):
    pass


def _seconds_per_step(trainer: Trainer, laps: int) -> float:
    device = trainer.cluster.device
    warm_up = 3 if trainer.replay else 1  # steps, which include the recording of a CUDA graph
    times: list[float] = []
    steps, started = -warm_up, 0.0

    def on_step() -> None:
        nonlocal steps, started
        steps += 1
        if steps > 0 and time.perf_counter() - started > _LAP_S:
            times.append((now(device) - started) / steps)
            steps = 0
        if len(times) == laps:
            raise _TimedEnoughError
        if steps == 0:
            started = now(device)

    # At a rate of zero, a network without its first weights cannot diverge.
    trainer.recipe = replace(trainer.recipe, lr=0.0)
    try:
        while True:
            trainer.train_epoch(0, on_step)
    except _TimedEnoughError:
        return statistics.median(times)


@torch.inference_mode()
def _seconds_to_score(trainer: Trainer, inputs: tuple[torch.Tensor, ...], precision: torch.dtype, laps: int) -> float:
    device, network, ends = trainer.cluster.device, trainer.network.eval(), []
    with autocast(device, precision):
        for _ in range(1 + laps):  # the first pass is mostly setting up, also on a CPU
            network(*inputs)
            ends.append(now(device))
    return float(np.median(np.diff(ends)))


def _cost_of_saving(trainer: Trainer) -> tuple[float, int]:
    content, started = io.BytesIO(), time.perf_counter()
    torch.save(trainer.state(), content)
    return time.perf_counter() - started, content.tell()


def now(device: torch.device) -> float:
    """Returns the time once the device has finished all its work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
