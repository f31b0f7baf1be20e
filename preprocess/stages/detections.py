"""The `detect` stage."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.recordings import Catalog, Recording
from smarthome.preprocess.detection.backends import NETWORKS, load_detector
from smarthome.preprocess.detection.box_files import box_file_for, find_box_files
from smarthome.preprocess.detection.finding import IMPORTED, DetectorFiles, find_people
from smarthome.preprocess.detection.schema import CONFIDENT
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import Facts, Header
from smarthome.preprocess.settings import DetectionSettings
from smarthome.preprocess.shards.build import BuildOptions, Job, build_set
from smarthome.preprocess.shards.format import FORMAT_VERSION, INDEX, read_index, shard_files
from smarthome.preprocess.shards.writer import ShardWriter


def detection_settings(
    detector: str, files: DetectorFiles, every_frame: bool = False, resolution: int | None = None, source: str = ""
) -> DetectionSettings:
    if detector not in NETWORKS:
        return DetectionSettings(detector=detector, source=source if detector == "pose" else "")
    backend = NETWORKS[detector]
    resolution = resolution or (backend.every_frame_side if every_frame else backend.keyframe_side)
    prints = files.fingerprints()
    return DetectionSettings(
        detector=detector,
        every_frame=every_frame,
        resolution=resolution,
        weights=prints["weights"],
        config=prints["config"],
    )


def stored_settings(folder: Path) -> DetectionSettings | None:
    """The settings of the set in `folder`, if any work has been done there."""
    if not (folder / INDEX).exists() or not shard_files(folder):
        return None
    return DetectionSettings(**read_index(folder)[0].settings)


def videos_of(catalog: Catalog) -> list[tuple[Recording, Source]]:
    videos = [(recording, recording.video) for recording in catalog.recordings if recording.video]
    if not videos:
        raise SmarthomeError(f"{catalog.origin}: has no videos of {catalog.dataset.name}. Check --data and --dataset")
    return videos


def build_detections(
    catalog: Catalog, settings: DetectionSettings, files: DetectorFiles, folder: Path, options: BuildOptions
) -> None:
    if settings.detector == IMPORTED:
        files.verify(settings)
    box_files = find_box_files(files.boxes) if files.boxes else {}
    jobs = []
    for recording, video in videos_of(catalog):
        companion = recording.skeleton if settings.detector == "pose" else box_file_for(box_files, recording.id, video)
        jobs.append(Job(recording, [video, companion] if companion else [video]))
    header = Header(FORMAT_VERSION, "detections", settings.stored(), catalog.dataset)
    build_set(folder, header, jobs, _Preparer(settings, files), options)


@dataclass(frozen=True)
class _Preparer:
    settings: DetectionSettings
    files: DetectorFiles

    @property
    def threads(self) -> bool:
        return self.settings.detector in NETWORKS

    def start(self) -> None:
        if self.threads:
            import torch

            torch.set_num_threads(1)  # each worker has one core, and the boxes then do not vary with --jobs
            self.files.verify(self.settings)
            load_detector(self.files.request(self.settings))

    def write(self, job: Job, shard: ShardWriter) -> dict[str, Facts]:
        video, *companion = job.sources
        detections = find_people(video, companion[0] if companion else None, self.settings, self.files)
        arrays = detections.arrays()
        shard.put(job.recording.id, arrays)
        content = hashlib.sha1(b"".join(array.tobytes() for array in arrays.values())).hexdigest()[:24]
        flags = [] if (detections.candidates[:, 5] >= CONFIDENT).any() else ["no-confident-box"]
        return {job.recording.id: Facts(len(detections.times_s), content, flags)}
