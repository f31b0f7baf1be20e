"""From what the user asked for to the runs that will be trained. Every check is made here, before any training."""

import importlib.metadata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from smarthome.data_manifests import DATASETS, SmarthomeError
from smarthome.preprocess.io.errors import log
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import digest
from smarthome.preprocess.shards.reader import ShardSet
from smarthome.preprocess.stages.sets import open_complete_set
from smarthome.preprocess.timing import duration_s
from smarthome.training.data.splits import ShardExamples, Split, body_shape, split_sets
from smarthome.training.runs.folder import FORMAT_VERSION, WEIGHTS, Origin, Run, RunConfig, SetUsed
from smarthome.training.zoo import MODELS, Branch
from smarthome.training.zoo.recipes import Recipe, RecipeError, changed, field_names, inputs_of, values_of

_SAMPLING = ("window_s", "time_crop", "mirror")  # a branch learns on what its parent will show it
_SCHEDULE = ("epochs", "batch", "balance")  # set on the parent, these apply to its branches as well


@dataclass(frozen=True, kw_only=True)
class Wish:
    model: str
    split: str
    dataset: str = "smarthome"
    shards: Path = Path("shards")
    recipe: str = "default"
    changes: dict[str, Any] = field(default_factory=dict)  # `branch.field` changes a branch's recipe
    seed: int = 0
    folder: Path | None = None
    init: str | None = None
    branch_runs: dict[str, Path] = field(default_factory=dict)
    custom: str = ""
    command: str = ""


@dataclass(frozen=True)
class Plan:
    folder: Path
    config: RunConfig
    recipe: Recipe
    split: Split
    wish: Wish
    branches: dict[str, "Plan | Run"]  # still to be trained, or given finished


def make_plan(wish: Wish) -> Plan:
    model = MODELS[wish.model]
    if wish.recipe not in model.recipes:
        raise RecipeError(f"{wish.model} has no recipe {wish.recipe}; it has {', '.join(model.recipes)}")
    own = {
        key: value
        for key, value in wish.changes.items()
        if key.partition(".")[0] not in model.branches or "." not in key
    }
    recipe = changed(model.recipes[wish.recipe], own)
    given = {name: Run(folder).require_finished() for name, folder in wish.branch_runs.items()}
    for name, run in given.items():
        recipe = _fitted_to(recipe, run, model.branches[name], own)

    def chosen(stage: str, reader: Recipe | None) -> ShardSet | None:
        if reader is None:
            return None
        preferred = getattr(reader, stage)
        fixed = stage in own or any(getattr(run.config, stage) for run in given.values())
        clips = open_complete_set(wish.shards, wish.dataset, stage, preferred if fixed else None, preferred)
        log.info(f"Using {stage} {clips.folder.name} ({len(clips):,} clips)")
        return clips

    skeleton, video = inputs_of(recipe)
    split = split_sets(wish.split, chosen("skeletons", skeleton), chosen("crops", video))
    recipe = replace(recipe, **{clips.header.stage: clips.folder.name for clips in split.sets})  # type: ignore[arg-type]
    suffix = "".join([f"-{wish.recipe}" * (wish.recipe != "default"), f"-seed{wish.seed}" * bool(wish.seed)])
    folder = wish.folder or Path("runs", f"{split.dataset.name}-{wish.model}-{wish.split}{suffix}")

    branches: dict[str, Plan | Run] = {}
    for name, branch in model.branches.items():
        if name in given:
            branches[name] = _checked(given[name], split)
        elif not branch.needed_if or (getattr(recipe, branch.needed_if) and getattr(recipe, "view", "") != "off"):
            branches[name] = _branch_plan(wish, name, branch, recipe, split, folder / name)
    if idle := [
        key for key in wish.changes if key not in own and not isinstance(branches.get(key.partition(".")[0]), Plan)
    ]:
        raise RecipeError(f"{idle[0]} would change nothing: that branch is not being trained")
    return _plan(wish, recipe, split, folder, branches)


def _fitted_to(recipe: Recipe, run: Run, branch: Branch, asked: dict[str, Any]) -> Recipe:
    """A finished branch dictates its architecture and its input."""
    if run.config.model != branch.model:
        raise SmarthomeError(f"{run.folder}: is a run of {run.config.model}, not of {branch.model}")
    theirs = values_of(run.recipe, branch.shares)
    if clash := [key for key in asked if key in theirs and getattr(recipe, key) != theirs[key]]:
        raise SmarthomeError(
            f"{run.folder}: was trained with {clash[0]}={theirs[clash[0]]}, which cannot be changed now"
        )
    return replace(recipe, **theirs)


def _checked(run: Run, split: Split) -> Run:
    config = run.config
    if (config.dataset, config.split) != (split.dataset.name, split.protocol):
        raise SmarthomeError(
            f"{run.folder}: was trained on {config.dataset} {config.split}, so it may have seen these test clips"
        )
    own = split.reading(bool(config.skeletons), bool(config.crops))
    # It was trained either on every clip of its set, or as the branch of a run on these very clips.
    if config.data not in (own.content_digest(), split_sets(split.protocol, own.skeletons, own.crops).content_digest()):
        raise SmarthomeError(f"{run.folder}: its clips, labels or preparation have changed since it was trained")
    return run


def _branch_plan(wish: Wish, name: str, branch: Branch, parent: Recipe, split: Split, folder: Path) -> Plan:
    shared = values_of(parent, branch.shares) | {key: getattr(parent, key) for key in _SAMPLING}
    changes = {key: value for key, value in wish.changes.items() if key in _SCHEDULE}
    for key, value in wish.changes.items():
        if key.startswith(f"{name}."):
            if (key := key.removeprefix(f"{name}.")) in field_names(branch.shares) - field_names(Recipe):
                raise RecipeError(f"{key} is shared with the {name} branch: set {key}, not {name}.{key}")
            changes[key] = value
    recipe = changed(replace(MODELS[branch.model].recipes[wish.recipe], **shared), changes)
    skeleton, video = inputs_of(recipe)
    return _plan(replace(wish, model=branch.model), recipe, split.reading(bool(skeleton), bool(video)), folder, {})


def _plan(wish: Wish, recipe: Recipe, split: Split, folder: Path, branches: dict[str, Plan | Run]) -> Plan:
    skeletons, crops = (s and SetUsed(s.folder.name, s.header.settings) for s in (split.skeletons, split.crops))
    custom_file, _, custom_class = wish.custom.rpartition(":")
    typical_s = _typical_duration_s(split)
    anchors_s = split.dataset.anchors_s or [typical_s * factor for factor in (0.5, 1, 2, 4)]
    dataset = wish.dataset if wish.dataset in DATASETS else str(Path(wish.dataset).absolute())
    config = RunConfig(
        format_version=FORMAT_VERSION,
        model=wish.model,
        recipe_name=wish.recipe,
        recipe=values_of(recipe),
        seed=wish.seed,
        dataset=split.dataset.name,
        split=split.protocol,
        classes=split.classes,
        data=split.content_digest(),
        skeletons=skeletons or None,
        crops=crops or None,
        body=body_shape(split),
        clip_duration_s=typical_s,
        anchors_s=anchors_s if MODELS[wish.model].finds_segments else [],
        init=_init_of(wish, branches) if crops and not wish.custom else "",
        branches={name: _fingerprint(branch) for name, branch in branches.items()},
        branch_recipes={name: branch.config.recipe for name, branch in branches.items()},
        custom_class=custom_class,
        custom_code=Source(Path(custom_file)).fingerprint().content if wish.custom else "",
        published=split.dataset.protocols[split.protocol].published,
        origin=Origin(wish.command, dataset, str(wish.shards.absolute()), importlib.metadata.version("smarthome-har")),
    )
    return Plan(folder, config, recipe, split, wish, branches)


def _init_of(wish: Wish, branches: dict[str, Plan | Run]) -> str:
    if inherited := [branch.config.init for branch in branches.values() if branch.config.init]:
        return inherited[0]
    return (
        Source(Path(wish.init)).fingerprint().content
        if wish.init not in (None, "random") and wish.init
        else wish.init or "published"
    )


def _fingerprint(branch: Plan | Run) -> str:
    return (
        Source(branch.folder / WEIGHTS).fingerprint().content
        if isinstance(branch, Run)
        else digest(branch.config.identity())
    )


def _typical_duration_s(split: Split) -> float:
    train = split.parts["train"]
    examples = ShardExamples(split, train[:: -(-len(train) // 101)])
    read = examples.skeleton if split.crops is None else examples.video
    return float(np.median([duration_s(clip.times_s) for clip in map(read, range(len(examples))) if clip] or [1.0]))
