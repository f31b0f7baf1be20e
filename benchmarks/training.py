"""`make bench-train`: clips a second for each model, beside a plain float32 loop on the same synthetic shards."""

import copy
import gc
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click
import numpy as np
import torch
from torch.utils.data import DataLoader

from smarthome.training import ClipDataset
from smarthome.training.engine.distributed import Cluster, choose_device
from smarthome.training.engine.execution import Execution
from smarthome.training.engine.loop import Trainer
from smarthome.training.engine.plan import Plan, RunOptions, make_plan
from smarthome.training.runs.checkpoints import build_network
from smarthome.training.tasks.classification import Classification
from smarthome.training.zoo import MODELS

from .measuring import CORES, PREP, machine, measure

CLASSIFIERS = [name for name, spec in MODELS.items() if not spec.finds_segments and not spec.takes_user_code]
_WARM_UP = 4


class _Repeated(Classification):
    """An epoch of a set number of steps, however few the clips."""

    samples = 0

    def __len__(self) -> int:
        return self.samples

    def order(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(len(self.labels), size=self.samples)


def now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def ours(plan: Plan, network: torch.nn.Module, execution: Execution, steps: int) -> tuple[float, float]:
    """Clips a second, and the share of the time spent in reading and augmenting, or in waiting for them."""
    task = _Repeated(plan.split, plan.config, plan.recipe, execution)
    task.samples = _WARM_UP * plan.recipe.batch
    trainer = Trainer(network, task, plan.recipe, execution, 0)
    trainer.train_epoch(0)
    task.samples, trainer.steps_per_epoch = steps * plan.recipe.batch, steps
    started = now(execution.cluster.device)
    waited_s = trainer.train_epoch(1)["data_seconds"]
    seconds = now(execution.cluster.device) - started
    return len(task) / seconds, waited_s / seconds


def plain(plan: Plan, network: torch.nn.Module, execution: Execution, steps: int) -> float:
    """A DataLoader with as many workers, which make float32 samples one at a time; torch's default settings."""
    torch.backends.cudnn.benchmark = False
    device, batch = execution.cluster.device, plan.recipe.batch
    options = {
        key: plan.config.recipe[key]
        for key in ("frames", "video_frames", "frame_stride", "size")
        if key in plan.config.recipe
    }
    folders = {name: stored.folder for name, stored in plan.split.sets.items()}
    dataset = ClipDataset(protocol="cs", part="train", augment=True, **folders, **options)
    order = np.random.default_rng(0).integers(len(dataset), size=(_WARM_UP + steps) * batch).tolist()
    loader = iter(
        DataLoader(dataset, batch, sampler=order, num_workers=execution.workers, pin_memory=device.type == "cuda")
    )
    optimizer = torch.optim.SGD(network.to(device).train().parameters(), 1e-4, momentum=0.9)

    def run(batches: Iterator[dict[str, torch.Tensor]]) -> None:
        for sample in batches:
            output = network(*(sample[key].to(device).contiguous() for key in sample if key not in ("id", "label")))
            logits, penalty = output if isinstance(output, tuple) else (output, torch.zeros(()))
            logits = logits.reshape(batch, -1, logits.shape[-1]).mean(1)
            optimizer.zero_grad()
            (torch.nn.functional.cross_entropy(logits, sample["label"].to(device)) + penalty.mean()).backward()
            optimizer.step()

    run(islice(loader, _WARM_UP))
    started = now(device)
    run(loader)
    return steps * batch / (now(device) - started)


@click.command()
@click.argument("models", nargs=-1, type=click.Choice(CLASSIFIERS))
@click.option("--recipe", help="[default: paper on a GPU, small on a CPU]")
@click.option("--steps", default=40)
@click.option("--compile", "compiled", is_flag=True)
def main(models: tuple[str, ...], recipe: str | None, steps: int, compiled: bool) -> None:
    device = choose_device("auto")
    on_gpu = device.type == "cuda"
    recipe = recipe or ("paper" if on_gpu else "small")
    execution = Execution(Cluster(device), workers=min(CORES - 1, 12) if on_gpu else 0, compile=compiled)
    print(f"{torch.cuda.get_device_name() + ', ' if on_gpu else ''}{machine()}; torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        where = ("--data", Path(folder, "data"), "--shards", Path(folder, "shards"))
        measure([PREP, "sample", where[1], "--frames", 140])
        measure([PREP, "skeletons", "--rotate", *where])
        measure([PREP, "crops", "--detector", "pose", *where])
        print("model     recipe   batch  ours clips/s  on data  plain clips/s  ratio")
        for name in models or CLASSIFIERS:
            chosen = recipe if recipe in MODELS[name].recipes else "default"
            plan = make_plan(RunOptions(model=name, split="cs", shards=where[3], recipe=chosen))
            network = build_network(plan.config, plan.recipe)
            plain_rate = plain(plan, copy.deepcopy(network), execution, steps)
            rate, waiting = ours(plan, network, execution, steps)
            figures = f"{rate:12.1f}  {waiting:7.1%}  {plain_rate:13.1f}  {rate / plain_rate:5.2f}"
            print(f"{name:9} {chosen:8} {plan.recipe.batch:5}  {figures}", flush=True)
            gc.collect()  # ends the loader's workers


if __name__ == "__main__":
    main()
