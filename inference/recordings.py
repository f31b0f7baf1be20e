"""Preparing raw files exactly as a run's training data was prepared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.clip_list import clip_id_of
from smarthome.preprocess.catalog.recordings import Recording
from smarthome.preprocess.crops.cutting import Crops
from smarthome.preprocess.crops.recording import CropRecording
from smarthome.preprocess.detection.schema import Detections
from smarthome.preprocess.io.errors import log
from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.skeletons import readers
from smarthome.preprocess.skeletons.plausibility import ADVICE
from smarthome.preprocess.skeletons.recording import SkeletonRecording
from smarthome.preprocess.skeletons.settings import ReadingOptions
from smarthome.preprocess.stages import stage_named
from smarthome.preprocess.stages.base import Stage
from smarthome.preprocess.timing import Span
from smarthome.preprocess.video import containers
from smarthome.training.runs.folder import RunConfig


@dataclass(frozen=True)
class Preparation:
    config: RunConfig
    resources: Resources
    reading: ReadingOptions

    @cached_property
    def stages(self) -> dict[str, Stage]:
        sets = {"crops": self.config.crops, "skeletons": self.config.skeletons}
        trained_layout = self.config.skeletons.settings["file_layout"] if self.config.skeletons else None
        reading = replace(self.reading, layout=self.reading.layout or trained_layout)
        return {
            name: stage_named(name).restored(used.settings, self.resources, reading)
            for name, used in sets.items()
            if used
        }

    def recordings(self, paths: Sequence[Path]) -> list["NewRecording"]:
        """Pair videos and skeletons by clip id, and make sure that each clip has what the run needs."""
        found: dict[str, dict[str, Source]] = {}
        for path in paths:
            kind = "video" if path.suffix.lower() in containers.SUFFIXES else "skeleton"
            if kind == "skeleton" and path.suffix.lower() not in readers.SUFFIXES:
                raise SmarthomeError(f"{path}: expected one of {', '.join(containers.SUFFIXES + readers.SUFFIXES)}")
            Source(path).stamp()
            if (other := found.setdefault(clip_id_of(path.name), {}).setdefault(kind, Source(path))).path != path:
                raise SmarthomeError(f"{path}: is the same clip's {kind} as {other}; rename one, or predict them apart")
        needed = [kind for stage in self.stages.values() for kind in stage.needs]
        for name, files in found.items():
            if lacking := [kind for kind in needed if kind not in files]:
                raise SmarthomeError(f"{next(iter(files.values()))}: this run also needs the {lacking[0]} of {name}")
        return [NewRecording(name, files.get("skeleton"), files.get("video"), self) for name, files in found.items()]


@dataclass(frozen=True)
class NewRecording:
    id: str
    skeleton: Source | None
    video: Source | None
    preparation: Preparation

    @property
    def _files(self) -> Recording:
        return Recording(self.id, [], self.skeleton, self.video)

    @cached_property
    def poses(self) -> SkeletonRecording | None:
        stage, body = self.preparation.stages.get("skeletons"), self.preparation.config.body
        if not (stage and body):
            return None
        poses = stage.prepare(self._files)
        if (axes := poses.raw.joints.shape[-1]) != body.axes:
            raise SmarthomeError(f"{self.skeleton}: is {axes}D, but the run was trained on {body.axes}D skeletons")
        for flag in poses.flags():
            log.warning(f"{self.skeleton}: {ADVICE.get(flag, 'no body was observed, so its scores mean nothing')}")
        return poses

    @cached_property
    def _cropped(self) -> CropRecording | None:
        stage = self.preparation.stages.get("crops")
        return stage.prepare(self._files) if stage else None

    @property
    def detections(self) -> Detections | None:
        return self._cropped.detections if self._cropped else None

    def crops(self, spans: Sequence[Span]) -> Iterator[Crops]:
        assert self._cropped
        return self._cropped.clips(spans)
