"""predictions.csv: writing, reading and fusing."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.errors import errors_about, first_few, log
from smarthome.preprocess.io.tables import column_key, format_table, from_text, label_key, read_table

from .folder import PREDICTIONS

_COLUMNS = ("clip", "label", "predicted")


@dataclass(frozen=True)
class Predictions:
    clips: list[str]
    labels: list[str]
    predicted: list[str]
    classes: list[str]
    scores: np.ndarray  # (clips, classes)

    @classmethod
    def from_scores(cls, clips: list[str], labels: list[str], classes: list[str], scores: np.ndarray) -> "Predictions":
        return cls(clips, labels, [classes[best] for best in scores.argmax(1)], classes, scores)

    def as_csv(self) -> str:
        rows = zip(self.clips, self.labels, self.predicted, self.scores.astype(float).round(7).tolist())
        return format_table([[*_COLUMNS, *self.classes], *([*names, *scores] for *names, scores in rows)])


def read_predictions(path: Path, with_scores: bool = False) -> Predictions:
    """From a CSV, or from a run folder. Without `with_scores`, the first three columns are enough."""
    path = path / PREDICTIONS if path.is_dir() else path
    table = read_table(path, _COLUMNS)
    places = [[column_key(column) for column in table.columns].index(name) for name in _COLUMNS]
    others = [place for place, name in enumerate(table.columns) if place not in places and name and with_scores]
    with errors_about(path):
        if not table.rows:
            raise SmarthomeError("has no predictions")
        if lacking := [line for line, row in table.rows.items() if not all(row[place] for place in places)]:
            raise SmarthomeError(f"line {first_few(lacking)} lacks a clip, a label or a prediction")
        clips, labels, predicted = ([from_text(row[place]) for row in table.rows.values()] for place in places)
        if twice := [clip for clip, count in Counter(clips).items() if count > 1]:
            raise SmarthomeError(f"lists {first_few(twice)} more than once")
        classes = [from_text(table.columns[place]) for place in others]
        spelling = {label_key(name): name for name in reversed([*classes, *labels, *predicted])}
        labels, predicted = ([spelling[label_key(name)] for name in names] for names in (labels, predicted))
        try:
            scores = np.array(
                [[float(row[place].replace(",", ".")) for place in others] for row in table.rows.values()]
            )
        except ValueError as error:
            raise SmarthomeError(f"every other column must be a class's probability ({error})") from error
        if with_scores and not (others and (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=0.05)):
            raise SmarthomeError("needs a column for each class, with probabilities that sum to 1")
    return Predictions(clips, labels, predicted, classes, scores)


def fuse(runs: Sequence[Predictions]) -> Predictions:
    """The mean of the runs' probabilities, over the clips and classes that they all have."""
    rows = [{clip: row for row, clip in enumerate(run.clips)} for run in runs]
    clips = [clip for clip in runs[0].clips if all(clip in row for row in rows)]
    classes = [name for name in runs[0].classes if all(name in run.classes for run in runs)]
    if not clips or not classes:
        raise SmarthomeError("these predictions have no clips, or no classes, in common")
    if any(len(run.clips) > len(clips) or len(run.classes) > len(classes) for run in runs):
        log.warning(f"Fusing only the {len(clips):,} clips and {len(classes)} classes that every file has")
    labels = [[run.labels[row[clip]] for clip in clips] for run, row in zip(runs, rows)]
    if disputed := [clip for clip, *names in zip(clips, *labels) if len(set(names)) > 1]:
        raise SmarthomeError(f"these predictions disagree on the true label of {first_few(disputed)}")
    chosen = [
        run.scores[np.ix_([row[c] for c in clips], [run.classes.index(n) for n in classes])]
        for run, row in zip(runs, rows)
    ]
    scores = np.mean([part / part.sum(1, keepdims=True).clip(1e-12) for part in chosen], axis=0)
    return Predictions.from_scores(clips, labels[0], classes, scores)
