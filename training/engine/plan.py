"""From what the user asked for to the runs that will be trained. Every check is made here, before any training."""

import importlib.metadata
import math
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from smarthome.data_manifests import DATASETS, SmarthomeError
from smarthome.preprocess.io.errors import log
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.shards.reader import ShardSet
from smarthome.preprocess.stages.sets import open_complete_set
from smarthome.preprocess.timing import duration_s
from smarthome.training.data.splits import Split, split_sets
from smarthome.training.runs.config import FORMAT_VERSION, TRAINED_HERE, Origin, RunConfig, SetUsed
from smarthome.training.runs.folder import WEIGHTS, Run
from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import Recipe, RecipeError, with_overrides
from smarthome.training.zoo.spec import Branch, UserCode

_SAMPLING = ("window_s", "time_crop", "mirror")  # a branch learns on what its parent will show it
_SCHEDULE = ("epochs", "batch", "balance")  # set on the parent, these apply to its branches as well
_ANCHOR_SCALES = (0.5, 1, 2, 4)  # of the median clip, where the dataset names no anchors
_CLIPS_TIMED = 101


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What the user asked for."""

    model: str
    split: str
    dataset: str = "smarthome"
    shards: Path = Path("shards")
    recipe: str = "default"
    overrides: dict[str, Any] = field(default_factory=dict)  # `branch.field` changes a branch's recipe
    seed: int = 0
    folder: Path | None = None
    init: str | None = None
    branch_runs: dict[str, Path] = field(default_factory=dict)
    user_code: UserCode | None = None
    command: str = ""


@dataclass(frozen=True)
class Plan:
    folder: Path
    config: RunConfig
    recipe: Recipe
    split: Split
    options: RunOptions
    branches: dict[str, "Plan | Run"]  # still to be trained, or given finished


def make_plan(options: RunOptions) -> Plan:
    spec = MODELS[options.model]
    if options.recipe not in spec.recipes:
        raise RecipeError(f"{spec.name} has no recipe {options.recipe}; it has {', '.join(spec.recipes)}")
    prefixes = tuple(f"{name}." for name in spec.branches)
    own_overrides = {key: value for key, value in options.overrides.items() if not key.startswith(prefixes)}
    if idle := sorted(spec.left_to_branches.intersection(own_overrides).difference(_SCHEDULE)):
        choices = " or ".join(prefix + idle[0] for prefix in prefixes)
        raise RecipeError(f"{spec.name} trains only its branches: set {choices}, not {idle[0]}")
    recipe = _overridden(spec.recipes[options.recipe], {**spec.implied_by(own_overrides), **own_overrides})
    given = {name: Run(folder).require_trained() for name, folder in options.branch_runs.items()}
    for name, run in given.items():
        recipe = _matching_branch(recipe, run, spec.branches[name], own_overrides)

    sets = {}
    for modality in spec.modalities_for(recipe):
        named = modality in own_overrides or any(modality in run.config.sets for run in given.values())
        sets[modality] = _open_set(options, modality, getattr(recipe, modality), named)
    split = split_sets(options.split, sets, option="--split")
    recipe = with_overrides(recipe, {modality: stored.folder.name for modality, stored in sets.items()})
    folder = options.folder or _default_folder(options, split)

    branches: dict[str, Plan | Run] = {}
    for name, branch in spec.branches.items():
        if name in given:
            _require_same_data(given[name], split)
            branches[name] = given[name]
        elif branch.needed_if is None or branch.needed_if(recipe):
            branches[name] = _branch_plan(options, name, branch, recipe, split, folder / name)
    for key in options.overrides:
        if key not in own_overrides and not isinstance(branches.get(key.partition(".")[0]), Plan):
            raise RecipeError(f"{key} would change nothing: that branch is not being trained")
    return _plan(options, recipe, split, folder, branches)


def _overridden(recipe: Recipe, overrides: dict[str, Any]) -> Recipe:
    result = with_overrides(recipe, overrides)
    for key, needed in result.switched_off().items():
        if key in overrides:
            raise RecipeError(f"{key} would change nothing without {needed}")
    return result


def _open_set(options: RunOptions, modality: str, name: str, named: bool) -> ShardSet:
    """Unless the user or a given branch has `named` it, the recipe's set is only a preference."""
    stored = open_complete_set(options.shards, options.dataset, modality, name if named else None, name)
    log.info(f"Using {modality} {stored.folder.name} ({len(stored):,} clips)")
    return stored


def _default_folder(options: RunOptions, split: Split) -> Path:
    words = [split.dataset.name, options.model, options.split]
    if options.recipe != "default":
        words.append(options.recipe)
    if options.seed:
        words.append(f"seed{options.seed}")
    return Path("runs", "-".join(words))


def _matching_branch(recipe: Recipe, run: Run, branch: Branch, overrides: dict[str, Any]) -> Recipe:
    """A finished branch dictates its architecture and its input."""
    if run.config.model != branch.model.name:
        raise SmarthomeError(f"{run.folder}: is a run of {run.config.model}, not of {branch.model.name}")
    theirs = {key: getattr(run.recipe, key) for key in branch.shared_fields}
    for key in overrides:
        if key in theirs and getattr(recipe, key) != theirs[key]:
            raise SmarthomeError(f"{run.folder}: was trained with {key}={theirs[key]}, which cannot be changed now")
    return replace(recipe, **theirs)


def _require_same_data(run: Run, split: Split) -> None:
    config = run.config
    if (config.dataset, config.split) != (split.dataset.name, split.protocol):
        raise SmarthomeError(
            f"{run.folder}: was trained on {config.dataset} {config.split}, so it may have seen these test clips"
        )
    # It was trained either as the branch of a run on these very clips, or on every clip of its set.
    as_branch = split.only(config.sets)
    alone = split_sets(split.protocol, as_branch.sets)
    if config.data not in (as_branch.content_digest(), alone.content_digest()):
        raise SmarthomeError(f"{run.folder}: its clips, labels or preparation have changed since it was trained")


def _branch_plan(options: RunOptions, name: str, branch: Branch, parent: Recipe, split: Split, folder: Path) -> Plan:
    inherited = {key: getattr(parent, key) for key in (*branch.shared_fields, *_SAMPLING)}
    overrides = {key: value for key, value in options.overrides.items() if key in _SCHEDULE}
    for prefixed, value in options.overrides.items():
        prefix, dot, key = prefixed.partition(".")
        if prefix == name and dot:
            if key in branch.shared_fields:
                raise RecipeError(f"{key} is shared with the {name} branch: set {key}, not {prefixed}")
            overrides[key] = value
    recipe = _overridden(replace(branch.model.recipes[options.recipe], **inherited), overrides)
    own_split = split.only(branch.model.modalities_for(recipe))
    return _plan(replace(options, model=branch.model.name), recipe, own_split, folder, branches={})


def _plan(options: RunOptions, recipe: Recipe, split: Split, folder: Path, branches: dict[str, Plan | Run]) -> Plan:
    shapes, code = split.shapes(), options.user_code
    clip_duration_s = _median_duration_s(split)
    anchors_s = split.dataset.anchors_s or [clip_duration_s * scale for scale in _ANCHOR_SCALES]
    dataset = options.dataset if options.dataset in DATASETS else str(Path(options.dataset).absolute())
    version = importlib.metadata.version("smarthome-har")
    config = RunConfig(
        format_version=FORMAT_VERSION,
        model=options.model,
        recipe_name=options.recipe,
        recipe=asdict(recipe),
        seed=options.seed,
        dataset=split.dataset.name,
        split=split.protocol,
        classes=split.classes,
        data=split.content_digest(),
        sets={name: SetUsed(s.folder.name, s.header.settings, shapes[name]) for name, s in split.sets.items()},
        clip_duration_s=clip_duration_s,
        anchors_s=anchors_s if MODELS[options.model].finds_segments else [],
        init=_first_weights(options, branches),
        branches={
            name: _fingerprint(branch.folder / WEIGHTS) if isinstance(branch, Run) else TRAINED_HERE
            for name, branch in branches.items()
        },
        branch_recipes={name: branch.config.recipe for name, branch in branches.items()},
        custom_class=code.class_name if code else "",
        custom_code=_fingerprint(code.file) if code else "",
        published=split.dataset.protocols[split.protocol].published,
        origin=Origin(options.command, dataset, str(options.shards.absolute()), version),
    )
    return Plan(folder, _with_stored_class_order(config, Run(folder)), recipe, split, options, branches)


def _with_stored_class_order(config: RunConfig, stored: Run) -> RunConfig:
    """A run stays the same run, and its outputs keep their names, when the dataset lists its classes in a new order."""
    with suppress(SmarthomeError):  # there is no run, or it is refused later
        reordered = msgspec.structs.replace(config, classes=stored.config.classes)
        if set(reordered.classes) == set(config.classes) and reordered.identity() == stored.config.identity():
            return reordered
    return config


def _first_weights(options: RunOptions, branches: dict[str, Plan | Run]) -> str:
    """RunConfig.init."""
    if not MODELS[options.model].load_pretrained:
        return next((branch.config.init for branch in branches.values() if branch.config.init), "")
    if not options.init:
        return "published"
    return "random" if options.init == "random" else _fingerprint(Path(options.init))


def _fingerprint(path: Path) -> str:
    return Source(path).fingerprint().content


def _median_duration_s(split: Split) -> float:
    train = split.parts["train"]
    clips = split.data_of(train[:: math.ceil(len(train) / _CLIPS_TIMED)])[split.leading]
    read = (clips[index] for index in range(len(clips)))
    return float(np.median([duration_s(clip.times_s) for clip in read if clip is not None] or [1.0]))
