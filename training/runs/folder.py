"""The run folder: its files, and the config that describes it. See docs/formats.md before changing either."""

import csv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from smarthome.data_manifests import Published, SmarthomeError
from smarthome.preprocess.io.atomic import write_bytes
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import Recipe, changed

FORMAT_VERSION = 1
CONFIG, WEIGHTS, RESUME, LOG = "config.json", "model.safetensors", "resume.pt", "log.csv"
PREDICTIONS, METRICS, REPORT, ONNX, CUSTOM_CODE = (
    "predictions.csv",
    "metrics.json",
    "report.html",
    "model.onnx",
    "custom.py",
)
# Deleted in this order, so that a kill leaves neither a finished run nor files without their config.
OWN_FILES = (METRICS, RESUME, WEIGHTS, LOG, PREDICTIONS, REPORT, ONNX, CUSTOM_CODE, CONFIG)


class BodyShape(msgspec.Struct, frozen=True):
    layout: str
    persons: int
    axes: int = 3


class SetUsed(msgspec.Struct, frozen=True):
    name: str
    settings: dict[str, Any]


class Origin(msgspec.Struct, frozen=True):
    """Where and how the run was started. It may differ when the run is resumed."""

    command: str
    dataset: str
    shards: str
    version: str


class RunConfig(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int
    model: str
    recipe_name: str
    recipe: dict[str, Any]
    seed: int
    dataset: str
    split: str
    classes: list[str]
    data: str  # digest of the clips, their labels and their preparation
    skeletons: SetUsed | None = None
    crops: SetUsed | None = None
    body: BodyShape | None = None
    clip_duration_s: float = 0.0  # the median in training, which a timeline slides by
    anchors_s: list[float] = []
    init: str = ""  # of the video backbone: "published", "random" or a file's fingerprint
    branches: dict[str, str] = {}  # digest of each branch's config, or of its weights if it was given
    branch_recipes: dict[str, dict[str, Any]] = {}
    custom_class: str = ""
    custom_code: str = ""  # fingerprint
    published: list[Published] = []
    origin: Origin

    def identity(self) -> dict[str, Any]:
        """All that decides the result."""
        values = msgspec.json.decode(msgspec.json.encode(self))
        return {key: value for key, value in values.items() if key not in ("origin", "published", "recipe_name")}


def write_json(path: Path, value: object) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def finished(self) -> bool:
        return (self.folder / METRICS).exists()

    @cached_property
    def config(self) -> RunConfig:
        path = self.folder / CONFIG
        if not path.exists():
            raise SmarthomeError(f"{self.folder}: not a run folder, as it has no {CONFIG}")
        with errors_about(path, msgspec.DecodeError, RecursionError):
            values = msgspec.json.decode(Source(path).read(), type=dict[str, Any])
            if isinstance(version := values.get("format_version"), int) and version > FORMAT_VERSION:
                raise SmarthomeError(f"format version {version} is newer than this release reads; upgrade")
            config = msgspec.convert(values, RunConfig)
            if config.model not in MODELS:
                raise SmarthomeError(f"unknown model {config.model}")
            return config

    @cached_property
    def recipe(self) -> Recipe:
        """A field that was added after the run was stored takes the class's default, which keeps the old behaviour."""
        with errors_about(self.folder / CONFIG):
            return changed(type(MODELS[self.config.model].recipes["default"])(), self.config.recipe)

    @property
    def metrics(self) -> dict[str, Any]:
        with errors_about(self.require_finished().folder / METRICS, msgspec.DecodeError):
            return msgspec.json.decode(Source(self.folder / METRICS).read(), type=dict[str, Any])

    @property
    def history(self) -> list[dict[str, float]]:
        rows = csv.DictReader(Source(self.folder / LOG).text().splitlines())
        return [{key: float(value) for key, value in row.items() if value} for row in rows]

    def require_finished(self) -> "Run":
        if not self.finished:
            raise SmarthomeError(f"{self.folder}: unfinished. To go on with it, repeat: {self.config.origin.command}")
        return self
