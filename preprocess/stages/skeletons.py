"""The `skeletons` stage."""

from dataclasses import dataclass
from pathlib import Path

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.catalog.recordings import Catalog, Recording
from smarthome.preprocess.io.errors import log
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import Facts, Header, digest
from smarthome.preprocess.settings import SkeletonSettings
from smarthome.preprocess.shards.build import BuildOptions, Job, build_set
from smarthome.preprocess.shards.format import FORMAT_VERSION
from smarthome.preprocess.shards.writer import ShardWriter
from smarthome.preprocess.skeletons.readers import read_skeleton

from .poses import clock_of, read_poses


def skeleton_settings(catalog: Catalog, view: str | None = None, map_to: str | None = None) -> SkeletonSettings:
    files = [recording.skeleton for recording in catalog.recordings if recording.skeleton]
    if not files:
        raise SmarthomeError(f"{catalog.origin}: has no skeleton files of {catalog.dataset.name}")
    layout = catalog.layout or _layout_of(files)
    return SkeletonSettings(
        layout=map_to or layout,
        file_layout=layout,
        view=view,
        format=catalog.skeleton_format,
        frame_rate=catalog.frame_rate,
        source=catalog.skeleton_source,
    )


def _layout_of(files: list[Source]) -> str:
    """The first readable file's own layout."""
    errors = []
    for file in files:
        try:
            skeleton, format = read_skeleton(file)
        except SmarthomeError as error:
            errors.append(error)
            continue
        if format.layout:
            return format.layout
        count = skeleton.joints.shape[2]
        fitting = [name for name, layout in LAYOUTS.items() if len(layout.joints) == count] or list(LAYOUTS)
        raise SmarthomeError(f"{file}: does not name its {count} joints. Pass --layout {'|'.join(fitting)}")
    raise errors[0]


def spans_of(recording: Recording) -> str:
    return digest([(clip.id, clip.start_s, clip.end_s) for clip in recording.clips] if recording.untrimmed else None)


def build_skeletons(catalog: Catalog, settings: SkeletonSettings, folder: Path, options: BuildOptions) -> None:
    recordings = [recording for recording in catalog.recordings if recording.skeleton]
    if not settings.frame_rate and any(
        r.untrimmed and not r.video and str(r.skeleton).lower().endswith(".npy") for r in recordings
    ):
        log.warning("A .npy file has no clock: segments are cut as if it had 30 frames a second. --fps says otherwise")
    header = Header(
        FORMAT_VERSION, "skeletons", settings.stored(), catalog.dataset, list(LAYOUTS[settings.layout].joints)
    )
    jobs = [Job(r, list(filter(None, [r.skeleton, clock_of(r, settings)])), spans_of(r)) for r in recordings]
    build_set(folder, header, jobs, _Preparer(settings), options)


@dataclass(frozen=True)
class _Preparer:
    settings: SkeletonSettings
    threads = False

    def start(self) -> None:
        pass

    def write(self, job: Job, shard: ShardWriter) -> dict[str, Facts]:
        recording, poses = (
            job.recording,
            read_poses(job.sources[0], self.settings, clock_of(job.recording, self.settings)),
        )
        prepared, facts = poses.prepared(), {recording.id: poses.facts()}
        if recording.untrimmed:  # stored as read, since each segment is normalised on its own span
            facts |= {clip.id: poses.facts((clip.start_s, clip.end_s)) for clip in recording.clips}
            shard.put(recording.id, poses.raw.arrays(), centre=poses.centre)
        else:
            shard.put(recording.id, prepared.arrays())
        return facts
