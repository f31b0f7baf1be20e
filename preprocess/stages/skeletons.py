"""The `skeletons` stage: skeleton files, read and normalised."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.catalog.recordings import Catalog, Recording
from smarthome.preprocess.io.errors import errors_about, log
from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import ClipInfo, Facts, Header
from smarthome.preprocess.shards.build import BuildOptions, build_set
from smarthome.preprocess.shards.format import FORMAT_VERSION
from smarthome.preprocess.shards.jobs import Job
from smarthome.preprocess.shards.reader import Clip
from smarthome.preprocess.shards.writer import ShardWriter
from smarthome.preprocess.skeletons.plausibility import ADVICE
from smarthome.preprocess.skeletons.readers import layout_of, read_skeleton
from smarthome.preprocess.skeletons.recording import SkeletonRecording
from smarthome.preprocess.skeletons.schema import Skeleton, map_joints
from smarthome.preprocess.skeletons.settings import ReadingOptions, SkeletonSettings
from smarthome.preprocess.skeletons.views import normalise
from smarthome.preprocess.timing import Span, duration_s, from_zero

from .base import OVERRUN, FileKind, Stage, spans_of
from .workspace import Workspace


class SkeletonClip(Clip):
    @cached_property
    def _whole(self) -> tuple[Skeleton, bool]:
        arrays, attributes = self.stored.load()
        return Skeleton(**arrays), bool(attributes.get("centre"))

    def window(self, span: Span) -> Skeleton:
        """A span of an untrimmed recording, normalised as a trimmed clip would be."""
        whole, centre = self._whole
        settings = self.header.settings
        return normalise(whole.cut(span), LAYOUTS[settings["layout"]], settings["view"], centre)

    def segment(self, info: ClipInfo) -> Skeleton:
        """Any clip of the same recording, without reading the recording again."""
        return self.window((info.start_s, info.end_s)) if self.record.untrimmed else self._whole[0]

    @cached_property
    def skeleton(self) -> Skeleton:
        return self.segment(self.info)

    @property
    def recording_times_s(self) -> np.ndarray:
        """The whole recording's clock, on which spans are given."""
        return self._whole[0].times_s

    @property
    def times_s(self) -> np.ndarray:
        return self.skeleton.times_s

    @property
    def joints(self) -> np.ndarray:
        return self.skeleton.joints

    @property
    def present(self) -> np.ndarray:
        return self.skeleton.present

    @property
    def confidence(self) -> np.ndarray:
        return self.skeleton.confidence

    @property
    def joints_px(self) -> np.ndarray | None:
        return self.skeleton.joints_px


class SkeletonStage(Stage[SkeletonSettings, SkeletonRecording]):
    name = "skeletons"
    command = "skeletons --rotate"
    settings_type = SkeletonSettings
    clip_type = SkeletonClip
    flag_meanings = ADVICE | OVERRUN | {"empty": "no body was observed"}

    @classmethod
    def for_catalog(cls, catalog: Catalog, view: str | None = None, map_to: str | None = None) -> Self:
        files = [recording.skeleton for recording in catalog.recordings if recording.skeleton]
        if not files:
            raise SmarthomeError(f"{catalog.origin}: has no skeleton files of {catalog.dataset.name}")
        layout = catalog.layout or layout_of(files)
        settings = SkeletonSettings(
            layout=map_to or layout,
            file_layout=layout,
            view=view,
            format=catalog.skeleton_format,
            frame_rate=catalog.frame_rate,
            source=catalog.skeleton_source,
        )
        return cls(settings)

    @classmethod
    def restored(cls, stored: dict[str, Any], resources: Resources, reading: ReadingOptions) -> Self:
        settings = cls.settings_from(stored)
        for_new_files = msgspec.structs.replace(
            settings,
            format="",  # told from each file
            file_layout=reading.layout or settings.file_layout,
            frame_rate=reading.fps or settings.frame_rate,
        )
        return cls(for_new_files, resources)

    @property
    def needs(self) -> tuple[FileKind, ...]:
        return ("skeleton",)

    def clock_of(self, recording: Recording) -> Source | None:
        """The video whose time a list's segments are given in, unless the skeletons' frame rate is known."""
        return recording.video if recording.untrimmed and not self.settings.frame_rate else None

    def prepare(self, recording: Recording) -> SkeletonRecording:
        source, settings = recording.skeleton, self.settings
        assert source
        skeleton, format = read_skeleton(source, settings.format, settings.frame_rate)
        if (clock := self.clock_of(recording)) and (own_s := duration_s(skeleton.times_s)):
            from smarthome.preprocess.video.decoding import scan  # it would slow the start of every worker

            skeleton = replace(skeleton, times_s=from_zero(skeleton.times_s) * duration_s(scan(clock)[0]) / own_s)
        file_layout = format.layout or settings.file_layout
        found, expected = skeleton.joints.shape[2], len(LAYOUTS[file_layout].joints)
        with errors_about(source):
            if found != expected:
                raise SmarthomeError(f"has {found} joints, but the layout {file_layout} has {expected}; see --layout")
            if file_layout != settings.layout:
                skeleton = map_joints(skeleton, LAYOUTS[file_layout], LAYOUTS[settings.layout])
        return SkeletonRecording(source, settings, skeleton, centre=not format.body_centred)

    def write(self, job: Job, shard: ShardWriter) -> dict[str, Facts]:
        recording, prepared = job.recording, self.prepare(job.recording)
        whole, facts = prepared.clip(), {recording.id: prepared.facts()}
        if recording.untrimmed:  # stored as read, since each segment is normalised on its own span
            facts |= {clip.id: prepared.facts((clip.start_s, clip.end_s)) for clip in recording.clips}
            shard.put(recording.id, prepared.raw.arrays(), centre=prepared.centre)
        else:
            shard.put(recording.id, whole.arrays())
        return facts


def build_skeletons(
    workspace: Workspace, reading: ReadingOptions, view: str | None, map_to: str | None, options: BuildOptions
) -> Path:
    catalog = workspace.catalog_to_prepare(reading, options.skip_bad)
    stage = SkeletonStage.for_catalog(catalog, view, map_to)
    settings, recordings = stage.settings, [recording for recording in catalog.recordings if recording.skeleton]
    if not settings.frame_rate and any(
        r.untrimmed and not r.video and str(r.skeleton).lower().endswith(".npy") for r in recordings
    ):
        log.warning("A .npy file has no clock: segments are cut as if it had 30 frames a second. --fps says otherwise")
    folder = workspace.set_folder(stage.name, options.name or settings.default_name)
    header = Header(
        FORMAT_VERSION, stage.name, settings.stored(), catalog.dataset, joints=list(LAYOUTS[settings.layout].joints)
    )
    jobs = [Job(r, list(filter(None, [r.skeleton, stage.clock_of(r)])), spans_of(r)) for r in recordings]
    build_set(folder, header, jobs, stage, options, workspace.jobs)
    return folder
