"""Preparing raw files exactly as a run's training data was prepared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.clip_list import clip_id_of
from smarthome.preprocess.catalog.recordings import SKELETON_SUFFIXES, Recording
from smarthome.preprocess.io.errors import errors_about, log
from smarthome.preprocess.io.resources import Resources
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.skeletons.settings import ReadingOptions
from smarthome.preprocess.stages import stage_named
from smarthome.preprocess.stages.base import Prepared
from smarthome.preprocess.timing import WHOLE, Span, duration_s
from smarthome.preprocess.video import containers
from smarthome.training.data.modalities import modality_named
from smarthome.training.data.splits import leading_first
from smarthome.training.runs.config import RunConfig

Clip = dict[str, Any]  # by modality; None where a modality has nothing


@dataclass(frozen=True)
class PreparedRecording:
    id: str
    modalities: dict[str, Prepared]

    @property
    def leading(self) -> Prepared:
        """The modality that keeps the recording's clock, and says whether somebody is there."""
        return self.modalities[leading_first(self.modalities)[0]]

    def whole(self) -> Clip:
        return {name: next(prepared.clips([WHOLE])) for name, prepared in self.modalities.items()}

    def clips(self, spans: Sequence[tuple[float, float]]) -> Iterator[Clip]:
        """Spans are on the leading clock, in order of time."""
        streams = [self._clips_of(prepared, spans) for prepared in self.modalities.values()]
        return (dict(zip(self.modalities, clips)) for clips in zip(*streams))

    def _clips_of(self, prepared: Prepared, spans: Sequence[tuple[float, float]]) -> Iterator[Any]:
        if prepared is self.leading:
            return prepared.clips(spans)
        if not len(prepared.times_s):
            return (None for _ in spans)
        # The two clocks may differ, so they are aligned by relative time.
        own_s = np.interp(np.array(spans), extent_s(self.leading.times_s), extent_s(prepared.times_s))
        own_spans: list[Span] = [(min(start_s, prepared.times_s[-1]), end_s) for start_s, end_s in own_s]
        return prepared.clips(own_spans)


def extent_s(times_s: np.ndarray) -> tuple[float, float]:
    """From the first frame's start to the last frame's end."""
    return float(times_s[0]), float(times_s[0] + duration_s(times_s))


class Preparation:
    """The stages that made a run's sets, ready for new files."""

    def __init__(self, config: RunConfig, resources: Resources, reading: ReadingOptions) -> None:
        self.shapes = config.shapes
        for used in config.sets.values():  # every stage takes skeleton files to be laid out as those of training were
            reading = replace(reading, layout=reading.layout or used.settings.get("file_layout"))
        self.stages = {
            name: stage_named(name).restored(used.settings, resources, reading) for name, used in config.sets.items()
        }

    def recordings(self, paths: Sequence[Path]) -> list[Recording]:
        """Pair videos and skeletons by clip id, and make sure that each clip has what the run needs."""
        found: dict[str, dict[str, Source]] = {}
        for path in paths:
            kind, source = _kind_of(path), Source(path)
            source.stamp()  # refuses a missing file before any work is done
            if (other := found.setdefault(clip_id_of(path.name), {}).setdefault(kind, source)).path != path:
                raise SmarthomeError(f"{path}: is the same clip's {kind} as {other}; rename one, or predict them apart")
        needed = [kind for stage in self.stages.values() for kind in stage.needs]
        for name, files in found.items():
            if lacking := [kind for kind in needed if kind not in files]:
                raise SmarthomeError(f"{next(iter(files.values()))}: this run also needs the {lacking[0]} of {name}")
        return [
            Recording(name, clips=[], skeleton=files.get("skeleton"), video=files.get("video"))
            for name, files in found.items()
        ]

    def prepare(self, recording: Recording) -> PreparedRecording:
        modalities = {}
        for name, stage in self.stages.items():
            modalities[name] = prepared = stage.prepare(recording)
            file = getattr(recording, stage.needs[0])
            with errors_about(file):
                modality_named(name).check(prepared, self.shapes[name])
            for flag in prepared.flags():
                consequence = "" if prepared.occupied().any() else "; its scores mean nothing"
                log.warning(f"{file}: {stage.flag_meanings[flag]}{consequence}")
        return PreparedRecording(recording.id, modalities)


def _kind_of(path: Path) -> str:
    if containers.is_video(path):
        return "video"
    if path.suffix.lower() in SKELETON_SUFFIXES:
        return "skeleton"
    raise SmarthomeError(f"{path}: expected one of {', '.join(containers.SUFFIXES + SKELETON_SUFFIXES)}")
