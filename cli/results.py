"""The commands of smarthome-train that work on finished runs."""

from pathlib import Path

import click
from click.core import ParameterSource

from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.skeletons.settings import ReadingOptions
from smarthome.preprocess.stages.workspace import Workspace

from .common import PATH, FiniteRange, echo_json, json_option, reading_options, resource_options, workspace_options
from .fit import DeviceOptions, device_options, parse_pairs

_run_argument = click.argument("folder", metavar="RUN", type=PATH)
trust_option = click.option("--trust-code", is_flag=True, help="Run the Python file in a custom model's run folder.")
always_name_option = click.option(
    "--always-name", is_flag=True, help="Name even what is unlike the training clips, in place of unknown."
)
confidence_option = click.option(
    "--min-confidence",
    type=FiniteRange(0, 1),
    default=0.5,
    help="On a timeline, anything less sure is no activity.",
)


@click.command()
@_run_argument
@workspace_options(default=None)
@click.option("--timeline", is_flag=True, help="Slide a classifier along untrimmed recordings, and give its mAP.")
@confidence_option
@always_name_option
@device_options
@trust_option
@json_option
def evaluate(
    folder: Path,
    workspace: Workspace,
    timeline: bool,
    min_confidence: float,
    always_name: bool,
    hardware: DeviceOptions,
    trust_code: bool,
    as_json: bool,
) -> None:
    """Score a run's weights again on its held-out clips. The data is looked for where the run found it."""
    from smarthome.inference.evaluation import require_slidable, score_held_out, score_sliding
    from smarthome.inference.predictor import Predictor
    from smarthome.reports.results import describe_run
    from smarthome.training.engine.distributed import process_group
    from smarthome.training.engine.execution import Execution, share_cores
    from smarthome.training.runs.folder import Run
    from smarthome.training.tasks.evaluation import split_of

    run = Run(folder).require_trained()
    if timeline:
        require_slidable(run.config)
    shards_named = click.get_current_context().get_parameter_source("shards") != ParameterSource.DEFAULT
    moved = shards_named or not Path(run.config.origin.shards).exists()
    split = split_of(run, workspace.dataset, workspace.shards if moved else None)
    with process_group(hardware.device, folder.parent) as cluster:
        execution = Execution(cluster, hardware.micro_batch, workers=share_cores(cluster, workspace.jobs))
        predictor = Predictor(run, cluster.device, trust_code, always_name)
        figures = (
            score_sliding(predictor, split, min_confidence) if timeline else score_held_out(predictor, split, execution)
        )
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
@confidence_option
@always_name_option
@resource_options
@reading_options("layout", "fps")
@trust_option
@json_option
def predict(
    folder: Path,
    files: tuple[Path, ...],
    top: int,
    timeline: bool,
    out: Path,
    min_confidence: float,
    always_name: bool,
    resources: Resources,
    reading: ReadingOptions,
    trust_code: bool,
    as_json: bool,
) -> None:
    """Name the activity in raw skeleton files or videos, prepared as the run's training data was."""
    from smarthome.inference.predictor import Predictor
    from smarthome.inference.recordings import Preparation
    from smarthome.training.engine.distributed import choose_device
    from smarthome.training.runs.folder import Run
    from smarthome.training.tasks.events import UNKNOWN

    run = Run(folder).require_trained()
    timeline = timeline or run.config.spec.finds_segments
    recordings = Preparation(run.config, resources, reading).recordings(files, untrimmed=timeline)
    predictor = Predictor(run, choose_device(resources.device), trust_code, always_name)
    if timeline:
        from smarthome.inference.timeline import find_timeline
        from smarthome.reports.timelines import write_timeline
        from smarthome.training.tasks.events import events_csv

        predictor.warn_if_all_is_familiar()
        found = []
        for recording in recordings:
            activities = find_timeline(predictor, recording, min_confidence)
            recording.warn_of_flags()
            table, picture = write_timeline(activities, out)
            click.echo(f"Wrote {table} and {picture}", err=True)
            found += activities.events
        if as_json:
            echo_json([event._asdict() for event in found])
        else:
            click.echo(events_csv(found), nl=False)
    elif as_json:
        echo_json(list(predictor.classify(recordings)))
    else:
        for result in predictor.classify(recordings):
            best = list(result.scores.items())[:top]
            ranking = ", ".join(f"{name} {chance:.1%}" for name, chance in best)
            ranking += " (unknown: it is unlike the training clips)" * (UNKNOWN in result.flags)
            click.echo(f"{result.clip}: {ranking if result.predicted else 'no activity, as nobody was seen'}")


@click.command()
@click.argument("folders", metavar="RUN...", nargs=-1, required=True, type=PATH)
@click.option("--format", "style", type=click.Choice(["text", "markdown", "csv"]), default="text")
@click.option("--cost", is_flag=True, help="Add parameters, FLOPs and training time.")
def compare(folders: tuple[Path, ...], style: str, cost: bool) -> None:
    """One table of runs. Those that differ only in their seed share a row, as mean and standard deviation."""
    from smarthome.reports.comparison import comparison
    from smarthome.training.runs.folder import Run

    click.echo(comparison([Run(folder) for folder in folders], style, cost))


@click.command()
@_run_argument
@click.option("--out", type=PATH, help="[default: RUN/model.onnx]")
@trust_option
def export(folder: Path, out: Path | None, trust_code: bool) -> None:
    """Write the run's network as ONNX, with its class names."""
    from smarthome.inference.onnx_export import export_onnx
    from smarthome.training.runs.folder import ONNX, Run

    for note in export_onnx(Run(folder).require_trained(), out or folder / ONNX, trust_code):
        click.echo(note, err=True)
    click.echo(out or folder / ONNX)


@click.command()
@click.argument("files", metavar="CSV...", nargs=-1, required=True, type=PATH)
@click.option("--fuse", is_flag=True, help="Average the files' probabilities, and score the result.")
@click.option("--truth", type=PATH, metavar="LIST", help="A clip list of true segments, to score an events file by.")
@click.option(
    "--map",
    "renamed",
    multiple=True,
    metavar="LABEL=ACTIVITY",
    callback=parse_pairs,
    help="With --truth: the events' name for a label. LABEL= leaves it out.",
)
@click.option(
    "--alert", "alerts", multiple=True, metavar="RULE", help="With --truth: in place of the log's own alerts."
)
@json_option
def score(
    files: tuple[Path, ...],
    fuse: bool,
    truth: Path | None,
    renamed: dict[str, str],
    alerts: tuple[str, ...],
    as_json: bool,
) -> None:
    """Score predictions: a CSV with the columns clip, label and predicted, or a run folder.

    With --truth, score a log's folder or a CSV of events, second by second.
    """
    if truth and (fuse or len(files) > 1):
        raise click.UsageError("--truth scores one events file")
    if truth:
        _score_events(files[0], truth, renamed, alerts, as_json)
    elif renamed or alerts:
        raise click.UsageError("--map and --alert need --truth")
    else:
        _score_predictions(files, fuse, as_json)


def _score_events(events: Path, truth: Path, renamed: dict[str, str], alerts: tuple[str, ...], as_json: bool) -> None:
    from smarthome.inference.event_scores import score_events_file
    from smarthome.reports.results import describe_event_scores

    figures = score_events_file(events, truth, renamed, alerts)
    if as_json:
        echo_json(figures)
    else:
        click.echo(describe_event_scores(figures))


def _score_predictions(files: tuple[Path, ...], fuse: bool, as_json: bool) -> None:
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
