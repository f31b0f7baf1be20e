"""The run folder: see docs/formats.md before changing its files."""

import csv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.atomic import write_bytes
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.training.zoo.recipes import RecipeError

from .config import RunConfig

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
FAMILIAR = "familiar.safetensors"
RESUME = "resume.pt"
LOG = "log.csv"
PREDICTIONS = "predictions.csv"
METRICS = "metrics.json"
REPORT = "report.html"
ONNX = "model.onnx"
CUSTOM_CODE = "custom.py"
# Deleted in this order, so that a kill leaves neither a finished run nor files without their config.
OWN_FILES = (METRICS, RESUME, WEIGHTS, FAMILIAR, LOG, PREDICTIONS, REPORT, ONNX, CUSTOM_CODE, CONFIG)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def trained(self) -> bool:
        """The weights are written only when training has ended. With config.json they are all that predicts."""
        return (self.folder / WEIGHTS).exists()

    @property
    def finished(self) -> bool:
        return (self.folder / METRICS).exists()

    @cached_property
    def config(self) -> RunConfig:
        path = self.folder / CONFIG
        if not path.exists():
            raise SmarthomeError(f"{self.folder}: not a run folder, as it has no {CONFIG}")
        with errors_about(path, msgspec.DecodeError, RecursionError):
            return RunConfig.from_stored(msgspec.json.decode(Source(path).read(), type=dict[str, Any]))

    @cached_property
    def recipe(self) -> Any:
        """An instance of its model's recipe class."""
        config = self.config
        try:
            return config.spec.stored_recipe(config.recipe)
        except RecipeError as error:  # here it is a fault of the file, not of the user's options
            raise SmarthomeError(f"{self.folder / CONFIG}: {error}") from error

    @property
    def metrics(self) -> dict[str, Any]:
        with errors_about(self._require(METRICS), msgspec.DecodeError):
            return msgspec.json.decode(Source(self.folder / METRICS).read(), type=dict[str, Any])

    @property
    def history(self) -> list[dict[str, float]]:
        rows = csv.DictReader(Source(self.folder / LOG).text().splitlines())
        return [{key: float(value) for key, value in row.items() if value} for row in rows]

    def require_trained(self) -> "Run":
        self._require(WEIGHTS)
        return self

    def _require(self, name: str) -> Path:
        if not (self.folder / name).exists():
            command = self.config.origin.command
            if self.finished or (self.trained and not (self.folder / RESUME).exists()):
                raise SmarthomeError(f"{self.folder}: has no {name}")
            raise SmarthomeError(f"{self.folder}: unfinished. To go on with it, repeat: {command}")
        return self.folder / name
