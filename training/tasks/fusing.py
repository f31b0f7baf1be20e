"""`score --fuse`: the mean of several files' or runs' probabilities, scored."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from smarthome.data_manifests import SmarthomeError, UsageError
from smarthome.preprocess.io.errors import log
from smarthome.training.runs.folder import CONFIG, SEED, Run, seed_folders
from smarthome.training.runs.fused import Fused
from smarthome.training.runs.predictions import Predictions, fuse, read_predictions

from .metrics import score


def fuse_and_score(paths: Sequence[Path], out: Path | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """A name and its figures: one pair or, for parents of seeds, one for each seed that they all have."""
    by_seed = [seed_folders(path) for path in paths]
    if not any(by_seed):
        yield "fused", _fuse(paths, out)
        return
    seeds = sorted(set.intersection(*map(set, by_seed)))
    if not seeds:
        raise SmarthomeError("these runs have no seed in common. To fuse single runs, name their own folders")
    for seed in seeds:
        yield f"fused, seed {seed}", _fuse([folders[seed] for folders in by_seed], out and out / f"{SEED}{seed}")


def _fuse(paths: Sequence[Path], out: Path | None) -> dict[str, Any]:
    runs = [Run(path).require_finished() for path in paths if (path / CONFIG).exists()]
    are_runs = len(runs) == len(paths)
    if out and not are_runs:
        raise UsageError("--out saves a fusion of run folders, which say what data they are of")
    if out and len(data := {f"{run.config.dataset} {run.config.split}" for run in runs}) > 1:
        raise SmarthomeError(
            f"--out saves a fusion of runs of one split, but these are of {' and '.join(sorted(data))}"
        )
    found = fuse([read_predictions(path, with_scores=True) for path in paths])
    figures = score(found.labels, found.predicted)
    without = _without_duplicates(runs, found) if are_runs else {}
    if out:
        Fused(out).save(runs, found, {"test" if "test" in runs[0].metrics else "val": figures} | without)
    return figures | without


def _without_duplicates(runs: Sequence[Run], found: Predictions) -> dict[str, Any]:
    """Only the runs' sets tell which clips those are."""
    duplicates: set[str] = set()
    for run in (run for run in runs if "test_without_duplicates" in run.metrics):
        from .evaluation import split_of  # it needs torch, which `score` otherwise starts without

        try:
            duplicates |= split_of(run, None, None).duplicates()
        except SmarthomeError as error:
            log.warning(f"There is no figure without duplicates. {error}")
            return {}
    rest = found.without(duplicates)
    return {"test_without_duplicates": score(rest.labels, rest.predicted)} if duplicates and rest.clips else {}
