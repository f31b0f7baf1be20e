"""`probe` on a few training clips a class, drawn anew for each seed, from a dataset whose features are prepared."""

import statistics
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import torch

from smarthome.training.engine.distributed import Cluster
from smarthome.training.engine.execution import Execution
from smarthome.training.engine.loop import Trainer
from smarthome.training.engine.plan import RunOptions, make_plan
from smarthome.training.runs.checkpoints import build_network
from smarthome.training.tasks.classification import Classification


@click.command()
@click.option("--dataset", required=True)
@click.option("--shards", type=click.Path(exists=True, path_type=Path), default="shards")
@click.option("--split", default="cs")
@click.option("--clips", default=5, help="Of each class.")
def main(dataset: str, shards: Path, split: str, clips: int) -> None:
    plan = make_plan(RunOptions(model="probe", split=split, dataset=dataset, shards=shards))
    parts, execution, accuracies = plan.split.parts, Execution(Cluster(torch.device("cpu"))), []
    for seed in range(3):
        rng, few = np.random.default_rng(seed), []
        for label in plan.split.classes:
            own = [clip for clip in parts["train"] if clip.label == label]
            few += [own[row] for row in rng.choice(len(own), clips, replace=False)]
        # Someone with so few clips has none to choose an epoch by.
        held_out = {"train": few, "val": [], "test": parts["test"] or parts["val"]}
        task = Classification(replace(plan.split, parts=held_out), plan.config, plan.recipe, execution)
        torch.manual_seed(seed)
        trainer = Trainer(build_network(plan.config, plan.recipe), task, plan.recipe, execution, seed)
        accuracies.append(100 * task.evaluate(trainer.fit(lambda: None, "probe"))[0]["test"]["accuracy"])
    print(f"{clips} clips a class: {statistics.mean(accuracies):.1f} ± {statistics.stdev(accuracies):.1f}%")


if __name__ == "__main__":
    main()
