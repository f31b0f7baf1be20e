"""Scoring a finished run: again on its held-out clips, or on other data."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from smarthome.data_manifests import UsageError
from smarthome.training.data.caveats import caveats_of
from smarthome.training.data.modalities import modality_named
from smarthome.training.data.splits import Split, split_sets
from smarthome.training.engine.execution import Execution
from smarthome.training.runs.config import RunConfig
from smarthome.training.runs.folder import Run
from smarthome.training.tasks.evaluation import evaluate, pool, split_of, task_for
from smarthome.training.tasks.events import Event, events_csv
from smarthome.training.tasks.other_data import open_like, transferred
from smarthome.training.tasks.segments import Segmentation, score_part, untrimmed_parts

from .predictor import Predictor
from .timeline import Slider

Scored = tuple[dict[str, Any], str]  # the figures of each held-out part, and the text of predictions.csv


@dataclass(frozen=True)
class Data:
    config: RunConfig  # the run's, for these sets
    split: Split
    caveats: list[str]


def own_data(run: Run, dataset: str | None, shards: Path | None) -> Data:
    split = split_of(run.require_finished() if run.config.folds else run.require_trained(), dataset, shards)
    return Data(run.config, split, caveats_of(split, run.config.shapes))


def other_data(
    run: Run,
    dataset: str | None,
    shards: Path | None,
    protocol: str,
    set_names: Mapping[str, str | None],
    renamed: Mapping[str, str],
) -> Data:
    config = run.require_trained().config
    if unread := [name for name, given in set_names.items() if given and name not in config.sets]:
        raise UsageError(f"{run.folder} reads no {unread[0]}")
    where = (shards or Path(config.origin.shards), dataset or config.origin.dataset)
    sets = {name: open_like(config, name, *where, set_names[name]) for name in config.sets}
    return Data(*transferred(config, split_sets(protocol, sets, option="--split"), renamed))


@dataclass(frozen=True)
class Scorer:
    execution: Execution
    trust_code: bool
    always_name: bool
    sliding_confidence: float | None  # if a classifier is slid along the recordings: the least that counts

    def __call__(self, run: Run, data: Data) -> Scored:
        config, split, is_slid = data.config, data.split, self.sliding_confidence is not None
        if is_slid and (config.spec.finds_segments or not all(modality_named(n).keeps_recordings for n in config.sets)):
            raise UsageError(
                "--timeline scores classifiers of skeletons or features; a segments run is scored by mAP without it"
            )
        if split.folds:
            tables = [self._score(fold, fold.config, split.fold(name))[1] for name, fold in zip(split.folds, run.folds)]
            figures, table = Segmentation.pool(split, tables) if is_slid else pool(config, split, tables)
        else:
            figures, table = self._score(run, config, split)
        return figures | {"caveats": data.caveats}, table

    def _score(self, run: Run, config: RunConfig, split: Split) -> Scored:
        predictor = Predictor(run, self.execution.cluster.device, self.trust_code, self.always_name, config)
        if self.sliding_confidence is None:
            return evaluate(task_for(split, config, run.recipe, self.execution), predictor.network)
        return _slide(predictor, split, self.sliding_confidence)


def _slide(predictor: Predictor, split: Split, min_confidence: float) -> Scored:
    parts, truth = untrimmed_parts(split)
    figures, found = dict[str, Any](), list[Event]()
    for part in (part for part in ("val", "test") if parts[part]):
        found = []
        for recording in parts[part]:
            slider = Slider(recording.times_s, predictor.config.clip_duration_s)
            verdicts = predictor.judge(map(recording.clip, slider.spans))
            found += slider.events(recording.id, verdicts, predictor.config.classes, min_confidence)
        figures |= score_part(split, part, found, {recording.id: truth[recording.id] for recording in parts[part]})
    return figures, events_csv(found)
