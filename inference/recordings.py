"""Preparing raw files exactly as a run's training data was prepared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.clip_list import clip_id_of
from smarthome.preprocess.crops.cutting import Crops, crop_spans
from smarthome.preprocess.detection.box_files import box_file_for, find_box_files
from smarthome.preprocess.detection.finding import IMPORTED, DetectorFiles, find_people
from smarthome.preprocess.detection.schema import Detections
from smarthome.preprocess.io.errors import errors_about, log
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.settings import CropSettings, SkeletonSettings
from smarthome.preprocess.skeletons import readers
from smarthome.preprocess.skeletons.plausibility import ADVICE
from smarthome.preprocess.stages.crops import read_figures
from smarthome.preprocess.stages.poses import Poses, read_poses
from smarthome.preprocess.timing import Span
from smarthome.preprocess.video import containers, decoding
from smarthome.training.runs.folder import RunConfig


@dataclass(frozen=True)
class Preparation:
    config: RunConfig
    files: DetectorFiles
    layout: str | None = None  # of .npy files, where it is not that of training
    frame_rate: float | None = None

    @cached_property
    def skeleton_settings(self) -> SkeletonSettings | None:
        if not self.config.skeletons:
            return None
        settings = msgspec.convert(self.config.skeletons.settings, SkeletonSettings)
        file_layout, frame_rate = self.layout or settings.file_layout, self.frame_rate or settings.frame_rate
        return msgspec.structs.replace(settings, format="", file_layout=file_layout, frame_rate=frame_rate)

    @cached_property
    def crop_settings(self) -> CropSettings | None:
        return msgspec.convert(self.config.crops.settings, CropSettings) if self.config.crops else None

    @cached_property
    def box_files(self) -> dict[str, list[Source]]:
        return find_box_files(self.files.boxes) if self.files.boxes else {}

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
        crops = self.crop_settings
        if crops:
            self.files.verify(crops.detection)
        draws_on_joints = crops and (crops.detection.detector == "pose" or crops.privacy == "avatar")
        needed = ["video"] * bool(crops) + ["skeleton"] * bool(self.config.skeletons or draws_on_joints)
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

    @cached_property
    def poses(self) -> Poses | None:
        settings, body = self.preparation.skeleton_settings, self.preparation.config.body
        if not (settings and body and self.skeleton):
            return None
        poses = read_poses(self.skeleton, settings)
        if (axes := poses.raw.joints.shape[-1]) != body.axes:
            raise SmarthomeError(f"{self.skeleton}: is {axes}D, but the run was trained on {body.axes}D skeletons")
        for flag in poses.facts().flags:
            log.warning(f"{self.skeleton}: {ADVICE.get(flag, 'no body was observed, so its scores mean nothing')}")
        return poses

    @cached_property
    def detections(self) -> Detections | None:
        settings = self.preparation.crop_settings
        if not (settings and self.video):
            return None
        imported = settings.detection.detector == IMPORTED
        companion = box_file_for(self.preparation.box_files, self.id, self.video) if imported else self.skeleton
        return find_people(self.video, companion, settings.detection, self.preparation.files)

    def crops(self, spans: Sequence[Span]) -> Iterator[Crops]:
        """Each span's crops, as soon as its last frame has been decoded."""
        settings, skeletons = self.preparation.crop_settings, self.preparation.skeleton_settings
        assert settings and self.video and self.detections
        layout = self.preparation.layout or (skeletons.file_layout if skeletons else "")
        figures = read_figures(self.skeleton, layout) if settings.privacy == "avatar" else None
        with errors_about(self.video):
            yield from crop_spans(decoding.read_frames(self.video), self.detections, spans, settings, figures, None)
