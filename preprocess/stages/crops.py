"""The `crops` stage."""

from dataclasses import dataclass
from pathlib import Path

from smarthome.data_manifests import LAYOUTS, Layout, SmarthomeError
from smarthome.preprocess.catalog.recordings import Catalog
from smarthome.preprocess.crops.cutting import crop_spans
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import Facts, Header, Record, digest
from smarthome.preprocess.settings import CropSettings
from smarthome.preprocess.shards.build import BuildOptions, Job, build_set
from smarthome.preprocess.shards.clips import load_detections
from smarthome.preprocess.shards.format import FORMAT_VERSION
from smarthome.preprocess.shards.reader import ShardSet
from smarthome.preprocess.shards.storage import Stored
from smarthome.preprocess.shards.writer import ShardWriter
from smarthome.preprocess.skeletons.readers import read_skeleton
from smarthome.preprocess.skeletons.schema import Skeleton
from smarthome.preprocess.video import decoding

from .detections import videos_of
from .skeletons import spans_of


def build_crops(catalog: Catalog, settings: CropSettings, boxes: ShardSet, folder: Path, options: BuildOptions) -> None:
    jobs = []
    for recording, source in videos_of(catalog):
        sources = [source, recording.skeleton] if settings.privacy == "avatar" and recording.skeleton else [source]
        found = boxes.records.get(recording.id)
        if found and _made_from(found, source):
            depends = f"{found.facts[found.id].content}:{spans_of(recording)}"
            jobs.append(Job(recording, sources, depends, Stored(boxes.folder / found.shard, found.id)))
        else:
            stale = f"{source}: the detections set has no boxes for it as it is now; run detect again"
            jobs.append(Job(recording, sources, fault=boxes.contents.unreadable.get(recording.id, stale)))
    header = Header(FORMAT_VERSION, "crops", settings.stored(), catalog.dataset, boxes_from=boxes.folder.name)
    build_set(folder, header, jobs, _Preparer(settings, catalog.layout), options)


def _made_from(detected: Record, source: Source) -> bool:
    seen = detected.sources[0]
    return source.stamp() == (seen.size, seen.modified_ns) or source.fingerprint().content == seen.content


def read_figures(source: Source | None, layout: str) -> tuple[Skeleton, Layout]:
    """The 2D joints that `--privacy avatar` draws."""
    if source is None:
        raise SmarthomeError("has no skeleton file, which --privacy avatar draws from")
    skeleton, format = read_skeleton(source)
    joints = LAYOUTS.get(format.layout or layout)
    if skeleton.joints_px is None or joints is None or len(joints.joints) != skeleton.joints.shape[2]:
        raise SmarthomeError(f"{source}: --privacy avatar needs 2D joints, and their --layout if the file has none")
    return skeleton, joints


@dataclass(frozen=True)
class _Preparer:
    settings: CropSettings
    layout: str
    threads = False

    def start(self) -> None:
        pass

    def write(self, job: Job, shard: ShardWriter) -> dict[str, Facts]:
        source, clips = job.sources[0], job.recording.clips
        assert job.upstream
        with errors_about(source):
            figures = read_figures(job.recording.skeleton, self.layout) if self.settings.privacy == "avatar" else None
        spans, content = [(clip.start_s, clip.end_s) for clip in clips], source.fingerprint().content
        pieces = crop_spans(decoding.read_frames(source), load_detections(job.upstream), spans, self.settings, figures)
        facts: dict[str, Facts] = {}
        while True:
            with errors_about(source):  # not around the writing: a full disk is not this video's fault
                piece = next(pieces, None)
            if piece is None:
                break
            name = clips[piece.span].id
            shard.append(name, piece.arrays())
            frames = len(piece.jpegs) + (facts[name].frames if name in facts else 0)
            facts[name] = Facts(frames, digest([content, spans[piece.span]]), piece.flags)
        if len(facts) < len(clips):
            raise SmarthomeError(f"{source}: ends before its last segment starts")
        return facts
