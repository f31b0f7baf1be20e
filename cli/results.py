"""The commands of smarthome-train that work on finished runs."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .common import (
    PATH,
    FiniteRange,
    dataset_options,
    device_option,
    echo_json,
    json_option,
    reading_options,
    resource_options,
)
from .fit import execution_from, micro_batch_option

_run_argument = click.argument("folder", metavar="RUN", type=PATH)
_trust_option = click.option("--trust-code", is_flag=True, help="Run the Python file in a custom model's run folder.")
_confidence_option = click.option(
    "--min-confidence",
    type=FiniteRange(0, 1),
    default=0.5,
    help="On a timeline, anything less sure is no activity.",
)


@click.command()
@_run_argument
@dataset_options(default=None)
@click.option(
    "--timeline", is_flag=True, help="Slide a skeleton classifier along untrimmed recordings, and give its mAP."
)
@_confidence_option
@device_option
@micro_batch_option
@_trust_option
@json_option
def evaluate(
    folder: Path, timeline: bool, min_confidence: float, trust_code: bool, as_json: bool, **given: Any
) -> None:
    """Score a run's weights again on its held-out clips. The data is looked for where the run found it."""
    from smarthome.inference.predictor import Predictor
    from smarthome.inference.timeline import score_sliding
    from smarthome.reports.results import describe_run
    from smarthome.training.engine.distributed import joined
    from smarthome.training.runs.folder import Run
    from smarthome.training.tasks.evaluation import assess, split_of, task_for

    run = Run(folder).require_finished()
    if timeline and (run.config.crops or run.config.anchors_s):
        raise click.UsageError("--timeline scores skeleton classifiers; a segments run is scored by mAP without it")
    named = click.get_current_context().get_parameter_source("shards") != ParameterSource.DEFAULT
    split = split_of(
        run, given["dataset"], given["shards"] if named or not Path(run.config.origin.shards).exists() else None
    )
    with joined(given["device"], folder.parent) as cluster:
        predictor = Predictor(run, cluster.device, trust_code)
        if timeline:
            figures = score_sliding(predictor, split, min_confidence)
        else:
            figures = assess(
                task_for(split, run.config, run.recipe, execution_from(given, cluster)), predictor.network
            )[0]
    figures["caveats"] = split.caveats()
    if cluster.rank == 0 and as_json:
        echo_json(figures)
    elif cluster.rank == 0:
        click.echo(describe_run(run, figures))


@click.command()
@_run_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@click.option("--top", type=click.IntRange(1), default=3, help="Classes to print for each clip.")
@click.option("--timeline", is_flag=True, help="Treat each file as a long recording, and list its activities.")
@click.option("--out", type=PATH, default=".", help="The folder for each timeline's CSV and picture.")
@_confidence_option
@resource_options
@reading_options("layout", "fps")
@_trust_option
@json_option
def predict(folder: Path, files: tuple[Path, ...], top: int, timeline: bool, as_json: bool, **given: Any) -> None:
    """Name the activity in raw skeleton files or videos, prepared as the run's training data was."""
    from smarthome.inference.predictor import Predictor
    from smarthome.inference.recordings import Preparation
    from smarthome.training.engine.distributed import choose_device
    from smarthome.training.runs.folder import Run

    run = Run(folder).require_finished()
    recordings = Preparation(run.config, given["resources"], given["reading"]).recordings(files)
    predictor = Predictor(run, choose_device(given["resources"].device), given["trust_code"])
    if timeline or run.config.anchors_s:
        from smarthome.inference.timeline import timeline as find_activities
        from smarthome.reports.timelines import write_timeline
        from smarthome.training.tasks.events import events_csv

        found = []
        for recording in recordings:
            events, span = find_activities(predictor, recording, given["min_confidence"])
            click.echo("Wrote {} and {}".format(*write_timeline(recording.id, events, span, given["out"])), err=True)
            found += events
        if as_json:
            echo_json([event._asdict() for event in found])
        else:
            click.echo(events_csv(found), nl=False)
    elif as_json:
        echo_json(list(predictor.rank(recordings)))
    else:
        for result in predictor.rank(recordings):
            best = list(result["scores"].items())[:top]
            click.echo(f"{result['clip']}: " + ", ".join(f"{name} {chance:.1%}" for name, chance in best))


@click.command()
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option("--format", "style", type=click.Choice(["text", "markdown", "csv"]), default="text")
@click.option("--cost", is_flag=True, help="Add parameters, FLOPs and training time.")
def compare(folders: tuple[Path, ...], style: str, cost: bool) -> None:
    """One table of runs. Those that differ only in their seed share a row, as mean and standard deviation."""
    from smarthome.reports.comparison import comparison
    from smarthome.training.runs.folder import Run

    click.echo(comparison([Run(folder).require_finished() for folder in folders], style, cost))


@click.command()
@_run_argument
@click.option("--out", type=PATH, help="[default: RUN/model.onnx]")
@_trust_option
def export(folder: Path, out: Path | None, trust_code: bool) -> None:
    """Write the run's network as ONNX, with its class names."""
    from smarthome.inference.onnx_export import export_onnx
    from smarthome.training.runs.folder import ONNX, Run

    export_onnx(Run(folder).require_finished(), out or folder / ONNX, trust_code)
    click.echo(out or folder / ONNX)


@click.command()
@click.argument("files", metavar="CSV...", nargs=-1, required=True, type=PATH)
@click.option("--fuse", is_flag=True, help="Average the files' probabilities, and score the result.")
@json_option
def score(files: tuple[Path, ...], fuse: bool, as_json: bool) -> None:
    """Score predictions: a CSV with the columns clip, label and predicted, or a run folder."""
    from smarthome.reports.results import describe_figures
    from smarthome.training.runs import predictions
    from smarthome.training.tasks import metrics

    read = [(str(file), predictions.read_predictions(file, with_scores=fuse)) for file in files]
    if fuse:
        read = [("fused", predictions.fuse([found for _, found in read]))]
    scored = [(name, metrics.score(found.labels, found.predicted)) for name, found in read]
    if as_json:
        echo_json(scored[0][1] if len(scored) == 1 else [{"file": name, **figures} for name, figures in scored])
    else:
        click.echo("\n".join(f"{name}: {describe_figures(figures)}" for name, figures in scored))
