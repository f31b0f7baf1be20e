"""report.html: one offline page about a finished run."""

import base64
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import nn

from smarthome.preprocess.io.atomic import write_bytes
from smarthome.training.data.caveats import caveats_of
from smarthome.training.data.splits import Split
from smarthome.training.runs.folder import REPORT, Run
from smarthome.training.runs.predictions import read_predictions
from smarthome.training.tasks.metrics import wilson_interval

from .charts import line_chart
from .insight import GALLERIES, Picture
from .pages import template
from .results import PART_TITLES, describe_data, describe_model

_WORST_CONFUSIONS, _EXAMPLES = 10, 3
_FRAME = b'<img src="data:image/jpeg'  # every other picture in a report is a PNG, in every release


@dataclass(frozen=True)
class Report:
    with_frames: bool = False  # of test clips, which show people

    def write(self, run: Run, split: Split, network: nn.Module) -> None:
        write_bytes(run.folder / REPORT, _page(run, split, network, self.with_frames).encode())

    def is_due(self, run: Run) -> bool:
        path = run.folder / REPORT
        wants_frames = self.with_frames and bool(run.config.spec.pictures(run.recipe))
        return not path.exists() or wants_frames != (_FRAME in path.read_bytes())


def _page(run: Run, split: Split, network: nn.Module, with_frames: bool) -> str:
    metrics, config = run.metrics, run.config
    part = next((part for part in ("test", "val") if part in metrics), None)
    galleries = [GALLERIES[name] for name in config.spec.pictures(run.recipe)]
    page = template(
        "report.html",
        percent=lambda share: f"{100 * share:.1f}",
        source=lambda picture: f"data:image/{picture.kind};base64,{base64.b64encode(picture.content).decode()}",
    )
    return page.render(
        config=config,
        model=describe_model(config),
        data=describe_data(config),
        metrics=metrics,
        caveats=caveats_of(split),
        with_frames=with_frames,
        parts={title: metrics[key] for key, title in PART_TITLES.items() if key in metrics},
        shown=metrics.get(part or ""),
        shown_title=PART_TITLES.get(part or ""),
        curves=[] if config.spec.only_joins_branches else _curves(run.history),
        galleries=[(gallery, gallery.draw(run, split, network.eval(), with_frames)) for gallery in galleries],
        **(_breakdown(run, split) if part and "accuracy" in metrics[part] else {}),
    )


def _curves(history: list[dict[str, float]]) -> list[Picture]:
    charts = {
        "loss": {"loss": "training", "val_loss": "validation"},
        "validation": {
            "val_accuracy": "accuracy",
            "val_mean_per_class_accuracy": "mean per class",
            "val_map_at_0.5": "mAP at 0.5",
        },
    }
    epochs, pictures = [row["epoch"] for row in history], []
    for title, columns in charts.items():
        if lines := {name: [row[key] for row in history] for key, name in columns.items() if key in history[0]}:
            pictures.append(Picture(f"{title.capitalize()} by epoch", line_chart(epochs, lines, "epoch", title)))
    return pictures


def _breakdown(run: Run, split: Split) -> dict[str, Any]:
    found, classes = read_predictions(run.folder), run.config.classes
    infos = {clip.id: clip for clip in split.clips}
    right = [label == guess for label, guess in zip(found.labels, found.predicted)]
    confused = defaultdict(list)
    for clip, label, guess in zip(found.clips, found.labels, found.predicted):
        confused[label, guess].append(clip)
    totals = Counter(found.labels)
    mistakes = sorted((pair for pair in confused if pair[0] != pair[1]), key=lambda pair: -len(confused[pair]))
    groups = {
        "class": _accuracy_by(found.labels, right),
        "camera": _accuracy_by((infos[clip].camera for clip in found.clips), right),
        "subject": _accuracy_by((infos[clip].subject for clip in found.clips), right),
    }
    return {
        "groups": {name: rows for name, rows in groups.items() if rows},
        "matrix": [
            (label, totals[label], [len(confused.get((label, guess), ())) for guess in classes])
            for label in classes
            if totals[label]
        ],
        "confusions": [
            (*pair, len(confused[pair]), totals[pair[0]], confused[pair][:_EXAMPLES])
            for pair in mistakes[:_WORST_CONFUSIONS]
        ],
    }


def _accuracy_by(keys: Iterable[object], right: list[bool]) -> list[tuple[object, int, float, tuple[float, float]]]:
    outcomes = defaultdict(list)
    for key, outcome in zip(keys, right):
        if key is not None:
            outcomes[key].append(outcome)
    ordered = sorted(outcomes.items(), key=lambda item: (isinstance(item[0], str), item[0]))
    return [(key, len(own), sum(own) / len(own), wilson_interval(sum(own), len(own))) for key, own in ordered]
