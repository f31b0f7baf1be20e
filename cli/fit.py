"""One training command for each model of the zoo."""

import logging
import shlex
import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import RecipeError

from .common import PATH, Decorator, dataset_options, device_option, together

if TYPE_CHECKING:
    from smarthome.training.engine.distributed import Cluster
    from smarthome.training.engine.loop import Execution

# Recipe fields that have an option of their own.
_SHORTCUTS: dict[str, dict[str, Any]] = {
    "epochs": {"type": click.IntRange(1), "help": "Also for any branch that is trained first."},
    "skeletons": {"metavar": "SET", "help": "The skeletons set.  [default: the recipe's, or the only one]"},
    "crops": {"metavar": "SET", "help": "The crops set.  [default: the recipe's, or the only one]"},
    "backbone": {"type": click.Choice(["inception", "resnet18", "resnet50"])},
    "distances": {"is_flag": True, "default": None, "help": "Append the hand-to-hand and hand-to-head distances."},
    "frozen": {"default": None, "help": "Whether the video branch is left as it is, or trained with the attention."},
}
micro_batch_option = click.option(
    "--micro-batch", type=click.IntRange(1), help="Clips on a device at a time. The effective batch does not change."
)


def _pairs(_context: click.Context, _parameter: click.Parameter, items: tuple[str, ...]) -> dict[str, str]:
    if bad := [item for item in items if "=" not in item]:
        raise click.BadParameter(f"{bad[0]} is not KEY=VALUE")
    return {key.strip(): value.strip() for key, _, value in (item.partition("=") for item in items)}


def command_for(name: str) -> click.Command:
    model = MODELS[name]
    own_fields = {field.name for field in fields(model.recipes["default"])}
    is_custom = "inputs" in own_fields
    shortcuts = [key for key in _SHORTCUTS if key in own_fields and not (is_custom and key == "backbone")]
    options: list[Decorator] = [
        dataset_options(),
        click.option("--split", required=True, metavar="NAME", help="The protocol, such as cs."),
        click.option("--run", "folder", type=PATH, help="The run folder.  [default: runs/DATASET-MODEL-SPLIT]"),
        click.option("--recipe", type=click.Choice(list(model.recipes)), default="default"),
        click.option(
            "--set", "changes", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="Change a recipe field."
        ),
        click.option("--seed", type=click.IntRange(0, 2**32), default=0),
        *(
            click.option("--frozen/--jointly" if key == "frozen" else f"--{key}", **_SHORTCUTS[key])
            for key in shortcuts
        ),
        *(
            click.option(f"--{key}", type=PATH, metavar="RUN", help=f"A finished {b.model} run.")
            for key, b in model.branches.items()
            if not b.needed_if
        ),
        device_option,
        micro_batch_option,
        click.option("--compile", is_flag=True, help="Use torch.compile."),
        click.option("--tensorboard", is_flag=True, help="Also write TensorBoard logs."),
        click.option("--overwrite", is_flag=True, help="Replace a run that has other settings."),
    ]
    if is_custom:
        options.append(click.argument("custom", metavar="FILE.py:CLASS"))
    elif "backbone" in own_fields:
        options.append(
            click.option("--init", metavar="FILE|random", help="The backbone's first weights.  [default: download]")
        )

    def train(**given: Any) -> None:
        given["changes"] |= {key: given[key] for key in shortcuts if given[key] is not None}
        if is_custom and not given["custom"].rpartition(":")[0].endswith(".py"):
            raise click.UsageError(f"{given['custom']} is not FILE.py:CLASS")
        try:
            _train(name, given)
        except RecipeError as error:
            raise click.UsageError(str(error)) from error

    return click.command(name, help=model.summary)(together(*options)(train))


def execution_from(given: dict[str, Any], cluster: "Cluster") -> "Execution":
    import joblib
    import torch

    from smarthome.training.engine.loop import Execution

    cores = max(1, (given["jobs"] or joblib.cpu_count()) // cluster.local_size)
    on_gpu = cluster.device.type != "cpu"
    if given["jobs"] and not on_gpu:
        torch.set_num_threads(cores)
    # On a CPU the network needs every core, and reading takes little beside it.
    workers = min(cores - 1, 12) if on_gpu else 0
    return Execution(
        cluster, given["micro_batch"], workers, given.get("compile", False), given.get("tensorboard", False)
    )


def _train(name: str, given: dict[str, Any]) -> None:
    from smarthome.reports.results import describe_run
    from smarthome.reports.run_report import write_report
    from smarthome.training.engine.distributed import joined
    from smarthome.training.engine.fit import fit
    from smarthome.training.engine.plan import Wish, make_plan
    from smarthome.training.runs.folder import Run

    wish = Wish(
        model=name,
        branch_runs={key: given[key] for key in MODELS[name].branches if given.get(key)},
        command=shlex.join(["smarthome-train", *sys.argv[1:]]),
        **{
            key: given[key]
            for key in ("split", "dataset", "shards", "recipe", "changes", "seed", "folder", "init", "custom")
            if key in given
        },
    )
    with joined(given["device"], (wish.folder or Path("runs", "any")).parent) as cluster:
        if cluster.rank:
            logging.getLogger("smarthome").setLevel(logging.ERROR)
        plan = make_plan(wish)
        run = fit(plan, execution_from(given, cluster), given["overwrite"], write_report)
        if cluster.rank == 0:
            for each in [*(Run(branch.folder) for branch in plan.branches.values()), run]:
                if each.finished:
                    click.echo(describe_run(each, each.metrics))
