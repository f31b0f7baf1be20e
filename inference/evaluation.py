"""Scoring a finished run again, on its held-out clips."""

from typing import Any

from smarthome.data_manifests import UsageError
from smarthome.training.data.caveats import caveats_of
from smarthome.training.data.modalities import modality_named
from smarthome.training.data.splits import Split
from smarthome.training.engine.execution import Execution
from smarthome.training.runs.config import RunConfig
from smarthome.training.tasks.evaluation import evaluate, task_for
from smarthome.training.tasks.segments import score_part, untrimmed_parts

from .predictor import Predictor
from .timeline import Slider


def score_held_out(predictor: Predictor, split: Split, execution: Execution) -> dict[str, Any]:
    """The figures that training gave."""
    figures, _ = evaluate(task_for(split, predictor.config, predictor.recipe, execution), predictor.network)
    return figures | {"caveats": caveats_of(split)}


def require_slidable(config: RunConfig) -> None:
    if config.spec.finds_segments or not all(modality_named(name).keeps_recordings for name in config.sets):
        raise UsageError(
            "--timeline scores classifiers of skeletons or features; a segments run is scored by mAP without it"
        )


def score_sliding(predictor: Predictor, split: Split, min_confidence: float) -> dict[str, Any]:
    """A classifier's mAP when it is slid along the held-out recordings."""
    parts, truth = untrimmed_parts(split)
    figures: dict[str, Any] = {}
    for part in ("val", "test"):
        found = []
        for recording in parts[part]:
            slider = Slider(recording.times_s, predictor.config.clip_duration_s)
            verdicts = predictor.judge(map(recording.clip, slider.spans))
            found += slider.events(recording.id, verdicts, predictor.config.classes, min_confidence)
        if parts[part]:
            figures |= score_part(split, part, found, {recording.id: truth[recording.id] for recording in parts[part]})
    return figures | {"caveats": caveats_of(split)}
