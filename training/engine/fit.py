"""Carrying out a plan: its branches first, then its own run, from wherever a former attempt stopped."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import nn

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.atomic import sole_writer, write_bytes
from smarthome.preprocess.io.errors import errors_about, import_extra, log
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.io.tables import format_table
from smarthome.training.data.caveats import caveats_of
from smarthome.training.data.loader import example_inputs
from smarthome.training.data.splits import Split
from smarthome.training.runs import checkpoints
from smarthome.training.runs import folder as runs
from smarthome.training.runs.folder import Run
from smarthome.training.tasks.classification import Classification
from smarthome.training.tasks.evaluation import cost_of, evaluate, task_for
from smarthome.training.tasks.segments import Segmentation

from .execution import Execution, to_device
from .loop import Task, Trainer
from .plan import Plan


class Reporter(Protocol):
    """Called in the first process only."""

    def write(self, run: Run, split: Split, network: nn.Module) -> None: ...

    def is_due(self, run: Run) -> bool:
        """Whether a finished run's report must be written again."""


def fit(plan: Plan, execution: Execution, overwrite: bool, reporter: Reporter) -> list[tuple[Run, list[str]]]:
    """Returns the finished runs, branches first, each with its caveats."""
    cluster = execution.cluster
    plans = [*(branch for branch in plan.branches.values() if isinstance(branch, Plan)), plan]
    identities = cluster.gather(plan.config.identity())
    if any(identity != identities[0] for identity in identities):
        raise SmarthomeError(
            "these processes were started together, but with different settings. To train apart, set WORLD_SIZE=1"
        )
    with ExitStack() as locks:

        def claim() -> list[bool]:
            for each in plans:
                locks.enter_context(sole_writer(each.folder))
            return [_is_finished(each, overwrite) for each in plans]

        finished = cluster.on_first(claim)
        pending = [each for each, done in zip(plans, finished) if not done and not finished[-1]]
        if not pending:
            log.info(f"{plan.folder} is already finished")
        for each in compress(plans, finished):
            cluster.on_first(partial(_tidy_finished, each, execution, reporter))
        networks = [_new_network(each) for each in pending]  # missing weights stop us before any training
        cluster.gather(None)  # nobody is still reading a folder when the first process clears it
        for each, network in zip(pending, networks):
            # A --micro-batch that is meant for video would starve a skeleton branch.
            is_lighter = each.recipe.micro_batch > plan.recipe.micro_batch
            own = replace(execution, micro_batch=None) if is_lighter else execution
            with _advice_on_memory(each, own):
                _carry_out(each, network, own, reporter)
    members: list[Plan | Run] = [*plan.branches.values(), plan]
    return [
        (run, caveats_of(member.split) if isinstance(member, Plan) else run.metrics["caveats"])
        for member in members
        if (run := Run(member.folder)).finished
    ]


def _save_familiarity(folder: Path, task: Classification | Segmentation, network: nn.Module) -> None:
    if familiarity := task.familiarity(network):
        checkpoints.save_tensors(folder / runs.FAMILIAR, vars(familiarity))


def _tidy_finished(plan: Plan, execution: Execution, reporter: Reporter) -> None:
    """What follows a run's figures, in case a kill fell there or another report is wanted."""
    run = Run(plan.folder)
    if reporter.is_due(run):
        (plan.folder / runs.REPORT).unlink(missing_ok=True)  # first, so that no failure leaves its pictures in place
        reporter.write(run, plan.split, checkpoints.load_network(run, user_code=plan.options.user_code))
    if run.trained and not plan.config.spec.finds_segments and not (plan.folder / runs.FAMILIAR).exists():
        network = to_device(checkpoints.load_network(run, user_code=plan.options.user_code), execution.cluster.device)
        _save_familiarity(plan.folder, task_for(plan.split, run.config, plan.recipe, execution), network)
    if (plan.folder / runs.RESUME).exists():
        checkpoints.drop_resume_state(run, plan.options.user_code)


def _is_finished(plan: Plan, overwrite: bool) -> bool:
    run = Run(plan.folder)
    if not (plan.folder / runs.CONFIG).exists():
        if foreign := [name for name in runs.OWN_FILES if (plan.folder / name).exists()]:
            raise SmarthomeError(f"{plan.folder}: is not a run folder, yet holds a {foreign[0]}. Pass another --run")
        return False
    differences = _differences(run, plan)
    resumable = (plan.folder / runs.RESUME).exists()
    if differences and (run.finished or run.trained or resumable) and not overwrite:
        raise SmarthomeError(
            f"{plan.folder}: holds a run with other settings ({', '.join(differences)}). "
            "Pass another --run to keep both, or --overwrite to replace it"
        )
    if run.trained and not (run.finished or resumable or overwrite or plan.config.spec.only_joins_branches):
        raise SmarthomeError(
            f"{plan.folder}: holds trained weights, but no {runs.METRICS}. "
            "Score them with evaluate, or pass --overwrite to train them again"
        )
    return run.finished and not differences


def _differences(run: Run, plan: Plan) -> list[str]:
    """How the stored run differs from the planned one, in words."""
    old, new = run.config.identity(), plan.config.identity()
    old_recipe, new_recipe = old.pop("recipe"), new.pop("recipe")
    differences = [
        f"{key} was {value}" if key in ("model", "seed", "split") else f"its {key} changed"
        for key, value in old.items()
        if value != new.get(key)
    ]
    return differences + [f"{key} was {value}" for key, value in old_recipe.items() if value != new_recipe.get(key)]


def _new_network(plan: Plan) -> nn.Module:
    spec, user_code = plan.config.spec, plan.options.user_code
    torch.manual_seed(plan.config.seed)
    network = checkpoints.build_network(plan.config, plan.recipe, user_code)
    if user_code:  # a trial, which also gives lazy layers their shapes
        with errors_about(str(user_code), Exception), torch.no_grad():
            network.eval()(*example_inputs(plan.config.shapes, plan.recipe, batch=2).values())
    resumes = (plan.folder / runs.RESUME).exists() and not _differences(Run(plan.folder), plan)
    if spec.load_pretrained and not resumes:
        spec.load_pretrained(network, plan.recipe, plan.options.init)
    return network


def transfer_branches(plan: Plan, network: nn.Module) -> None:
    for name, branch in plan.branches.items():
        run = Run(branch.folder)
        theirs, ours = run.config.classes, plan.config.classes
        outputs = [theirs.index(label) for label in ours] if set(theirs) == set(ours) else None
        plan.config.spec.branches[name].transfer(network, checkpoints.load_network(run), plan.recipe, outputs)


def _prepare_folder(plan: Plan) -> None:
    user_code = plan.options.user_code
    if (plan.folder / runs.CONFIG).exists() and _differences(Run(plan.folder), plan):
        stale = [*plan.folder.glob("tensorboard/events.out.tfevents.*"), *(plan.folder / n for n in runs.OWN_FILES)]
        for path in stale:
            if not (user_code and path.resolve() == user_code.file.resolve()):
                path.unlink(missing_ok=True)
    runs.write_json(plan.folder / runs.CONFIG, plan.config.as_stored())
    if user_code:
        write_bytes(plan.folder / runs.CUSTOM_CODE, Source(user_code.file).read())


def _train(plan: Plan, network: nn.Module, task: Task, execution: Execution) -> tuple[nn.Module, dict[str, Any]]:
    """The trained network, and what metrics.json says of its training."""
    cluster, config, folder = execution.cluster, plan.config, plan.folder
    trainer = Trainer(network, task, plan.recipe, execution, config.seed)
    if execution.tensorboard:
        import_extra("tensorboard", "tensorboard")
    cluster.on_first(lambda: _prepare_folder(plan))  # only now, so that a refusal above costs no finished run
    if state := checkpoints.load_resume_state(folder):
        trainer.restore(state)
        log.info(f"Resuming {folder} after epoch {len(trainer.history)}")
    board = None
    if execution.tensorboard and cluster.rank == 0:
        from torch.utils.tensorboard import SummaryWriter

        board = SummaryWriter(str(folder / "tensorboard"))

    def write_log() -> None:
        write_bytes(
            folder / runs.LOG, format_table([trainer.history[0], *(row.values() for row in trainer.history)]).encode()
        )

    def save() -> None:
        checkpoints.save_resume_state(folder, trainer.state())
        write_log()
        for name, value in trainer.history[-1].items() if board else ():
            board.add_scalar(name, value, len(trainer.history))  # type: ignore[union-attr]

    network = trainer.fit(lambda: cluster.on_first(save), config.model)
    cluster.on_first(write_log)
    if board:
        board.close()
    return network, {
        "epoch": trainer.best_epoch,
        "epochs": trainer.epochs,
        "clips_seen": trainer.epochs * trainer.steps_per_epoch * trainer.batch,
        "seconds": sum(row["seconds"] for row in trainer.history),
        "device": torch.cuda.get_device_name(cluster.device) if cluster.device.type == "cuda" else "CPU",
    }


def _join(plan: Plan, network: nn.Module, execution: Execution) -> tuple[nn.Module, dict[str, Any]]:
    """The same for a model that only joins its branches: its training was theirs."""
    theirs = [Run(branch.folder).metrics["training"] for branch in plan.branches.values()]
    execution.cluster.on_first(lambda: _prepare_folder(plan))
    totals = {key: sum(each[key] for each in theirs) for key in ("clips_seen", "seconds")}
    return to_device(network, execution.cluster.device), theirs[0] | totals | {"epoch": 0, "epochs": 0}


def _carry_out(plan: Plan, network: nn.Module, execution: Execution, reporter: Reporter) -> None:
    cluster, config, folder = execution.cluster, plan.config, plan.folder
    task = task_for(plan.split, config, plan.recipe, execution)
    transfer_branches(plan, network)
    if config.spec.only_joins_branches:
        network, training = _join(plan, network, execution)
    else:
        network, training = _train(plan, network, task, execution)
    figures, predictions = evaluate(task, network)

    def finish() -> None:
        write_bytes(folder / runs.PREDICTIONS, predictions.encode())
        _save_familiarity(folder, task, network)
        checkpoints.save_weights(folder, network)
        described = {"model": config.model, "backbone": config.spec.backbone(plan.recipe)}
        details = {
            "scored_clips": plan.split.scored_digest(),
            "training": training,
            "cost": cost_of(network, config, plan.recipe),
            "caveats": caveats_of(plan.split),
        }
        runs.write_json(folder / runs.METRICS, figures | described | details)  # last: this marks the run finished
        (folder / runs.RESUME).unlink(missing_ok=True)
        reporter.write(Run(folder), plan.split, network)

    cluster.on_first(finish)


@contextmanager
def _advice_on_memory(plan: Plan, execution: Execution) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        at_once = min(execution.batch_for(plan.recipe), -(-plan.recipe.batch // execution.cluster.size))
        advice = (
            f"Repeat the command with --micro-batch {at_once // 2}: the effective batch stays {plan.recipe.batch}"
            if at_once > 1
            else "Use --recipe small, or lower frames, video_frames or size with --set"
        )
        raise SmarthomeError(f"out of memory with {at_once} clips on the device at a time. {advice}") from error
