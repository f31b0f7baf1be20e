"""`compare`: several runs as one table."""

import os
import re
import statistics
from collections.abc import Sequence

from smarthome.preprocess.io.tables import format_table
from smarthome.preprocess.records import digest
from smarthome.training.runs.folder import Run

from .results import describe_model
from .summaries import aligned

_FIGURES = {"accuracy": "accuracy", "mean_per_class_accuracy": "mean per class", "map_at_0.5": "mAP at 0.5"}


def comparison(runs: Sequence[Run], style: str, cost: bool = False) -> str:
    groups: dict[str, dict[int, Run]] = {}
    for run in runs:
        identity = run.config.identity() | {"seed": None, "branches": None}
        groups.setdefault(digest(identity), {}).setdefault(run.config.seed, run)
    rows = [_row(list(group.values()), style == "csv", cost) for group in groups.values()]
    columns = list(dict.fromkeys(column for row in rows for column, cell in row.items() if cell != ""))
    caveats = list(dict.fromkeys(caveat for run in runs for caveat in run.metrics["caveats"]))
    if style == "csv":
        return format_table([columns, *([row.get(column, "") for column in columns] for row in rows)]).rstrip("\n")
    columns = [column for column in columns if column != "caveats"]
    table = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
    if style == "markdown":
        cells = [[re.sub(r"([\\|<>\[\]*`])", r"\\\1", " ".join(cell.split())) for cell in row] for row in table]
        lines = "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(columns), *cells[1:]])
        return "\n\n".join([lines, *(re.sub(r"([\\<>\[\]*`])", r"\\\1", caveat) for caveat in caveats)])
    return "\n".join([aligned(table), *caveats])


def _row(runs: list[Run], numeric: bool, cost: bool) -> dict[str, object]:
    config, metrics = runs[0].config, [run.metrics for run in runs]
    names = [run.folder.absolute().name for run in runs]
    name = re.sub(r"[-_]?seed\d*$", "", os.path.commonprefix(names)).rstrip("-_") or names[0]  # noqa: RUF071
    part = "test" if "test" in metrics[0] else "val"
    first = metrics[0].get(part, {})
    row: dict[str, object] = {
        "run": name,
        "model": describe_model(config),
        "data": f"{config.dataset} {config.split} {part}",
    }
    row |= {"seeds": len(runs), "clips": first.get("clips", first.get("segments", ""))}

    def add(column: str, values: list[float]) -> None:
        mean, spread = 100 * statistics.mean(values), 100 * statistics.stdev(values) if len(values) > 1 else None
        if numeric:
            row.update({column: round(mean, 2), f"{column} sd": "" if spread is None else round(spread, 2)})
        else:
            row[column] = f"{mean:.1f}" + ("" if spread is None else f" ± {spread:.1f}")

    for key, column in _FIGURES.items():
        if key in first:
            add(column, [each[part][key] for each in metrics])
    if "test_without_duplicates" in metrics[0]:
        add("accuracy without duplicates", [each["test_without_duplicates"]["accuracy"] for each in metrics])
        row["clips without duplicates"] = metrics[0]["test_without_duplicates"]["clips"]
    for published in (figure for figure in config.published if figure.row == name):
        row["published accuracy"] = published.accuracy or ""
        row["published mean per class"] = published.mean_per_class_accuracy or ""
    if cost:
        size = metrics[0]["cost"]
        row["M parameters"] = round(size["parameters"] / 1e6, 2)
        row["GFLOP a clip"] = round(size["flops"] / 1e9, 3) if size["flops"] else ""
        row["training s"] = round(statistics.mean(each["training"]["seconds"] for each in metrics))
        row["device"] = metrics[0]["training"]["device"]
    return row | {"caveats": " ".join(metrics[0]["caveats"])}
