"""Options and error handling that both programs share."""

import logging
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from smarthome.data_manifests import DATASETS, LAYOUTS, SmarthomeError

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path)


class Program(click.Group):
    """Our own errors and the system's become a message and exit status 1."""

    def invoke(self, context: click.Context) -> Any:
        handler, log = logging.StreamHandler(sys.stderr), logging.getLogger("smarthome")
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (SmarthomeError, OSError) as error:
            raise click.ClickException(str(error)) from error
        finally:
            log.removeHandler(handler)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _known_dataset(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if value in DATASETS or value.lower().endswith((".csv", ".toml")):
        return value
    raise click.BadParameter(f"use {', '.join(DATASETS)}, or the path of a .csv clip list or a .toml manifest")


def dataset_options(default: str | None = "smarthome") -> Decorator:
    return together(
        click.option(
            "--dataset",
            default=default,
            callback=lambda context, parameter, value: value and _known_dataset(context, parameter, value),
            help=f"{', '.join(DATASETS)}, a .csv clip list or a .toml manifest.",
        ),
        click.option("--data", type=PATH, default="data", envvar="SMARTHOME_DATA", help="The download, as unpacked."),
        click.option(
            "--shards", type=PATH, default="shards", envvar="SMARTHOME_SHARDS", help="Where prepared sets live."
        ),
        click.option("--jobs", type=click.IntRange(1), help="Workers.  [default: all cores]"),
    )


layout_options = together(
    click.option("--layout", type=click.Choice(list(LAYOUTS)), help="The joints of .npy skeletons."),
    click.option("--fps", type=click.FloatRange(0, min_open=True), help="The frame rate of skeleton files (.npy: 30)."),
)
detector_file_options = together(
    click.option("--weights", type=PATH, help="The detector's weights, in place of a download."),
    click.option("--config", type=PATH, help="detectron2's YAML, in place of its zoo's Mask R-CNN."),
    click.option("--boxes", type=PATH, help="A folder of <clip>.json boxes, in place of a detector."),
)


def _known_device(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", value):
        raise click.BadParameter("use auto, cpu, cuda or cuda:N")
    return value


device_option = click.option("--device", default="auto", callback=_known_device, help="auto, cpu, cuda or cuda:N.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
SETTINGS = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 110}


def echo_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)).decode())
