"""What `compare` needs of a run or of a saved fusion."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from smarthome.data_manifests import Published, SmarthomeError
from smarthome.preprocess.io.errors import log
from smarthome.reports.results import describe_model, name_of
from smarthome.training.data.modalities import modality_named
from smarthome.training.runs.folder import FUSED, SEARCH, Run, seed_folders
from smarthome.training.runs.fused import Fused
from smarthome.training.runs.held_out import HeldOut, outcomes_in


@dataclass(frozen=True, kw_only=True)
class Entry:
    name: str
    model: str  # in words
    data: str  # its dataset and split
    experiment: str  # equal for entries that differ only in `seed`
    seed: object
    metrics: dict[str, Any]
    held_out: HeldOut
    family: str = ""  # the model whose `settings` these are
    settings: dict[str, Any] = field(default_factory=dict)
    recipe: str = ""
    usual: dict[str, Any] = field(default_factory=dict)  # the settings of that recipe
    sources: dict[str, str] = field(default_factory=dict)  # by modality, where its data was estimated
    published: list[Published] = field(default_factory=list)


def entries_in(folders: Iterable[Path]) -> list[Entry]:
    """A parent of seeds stands for them all."""
    found = []
    for folder in folders:
        if (folder / SEARCH).exists():
            log.warning(f"Leaving out {folder}, which is a search")
            continue
        seeds = seed_folders(folder)
        found += [_fused(Fused(f)) if (f / FUSED).exists() else _run(Run(f)) for f in seeds.values() or [folder]]
    if not found:
        raise SmarthomeError("there is no run to compare")
    return found


def _run(run: Run) -> Entry:
    config, spec = run.config, run.config.spec
    usual = dict(vars(spec.recipes.get(config.recipe_name, run.recipe)))
    for name, branch in spec.branches.items():
        usual |= {
            f"{name}.{key}": value
            for key, value in vars(branch.model.recipes.get(config.recipe_name, run.recipe)).items()
        }
    # What a branch shares with its parent would show twice.
    shared = {f"{name}.{key}" for name, branch in spec.branches.items() for key in branch.shared_fields}
    return Entry(
        name=name_of(run.folder),
        model=describe_model(config),
        data=f"{config.dataset} {config.split}",
        experiment=config.experiment(),
        seed=config.seed,
        metrics=run.metrics,
        held_out=HeldOut.of(run),
        family=config.model,
        settings={key: value for key, value in config.settings().items() if key not in shared},
        recipe=config.recipe_name,
        usual={key: list(value) if isinstance(value, tuple) else value for key, value in usual.items()},
        sources={
            name: modality_named(name).describe(used.settings)
            for name, used in config.sets.items()
            if used.settings.get("estimation")
        },
        published=config.published,
    )


def _fused(fused: Fused) -> Entry:
    config = fused.config
    return Entry(
        name=name_of(fused.folder),
        model=" + ".join(config.models),
        data=f"{config.dataset} {config.split}",
        experiment=fused.experiment(),
        seed=tuple(sorted(config.seeds)),
        metrics=fused.metrics,
        held_out=HeldOut(data=fused.experiment(), digest=None, outcomes=outcomes_in(fused.folder), recordings=None),
    )
