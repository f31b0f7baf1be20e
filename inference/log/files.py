"""Finding a camera's recordings, with their cameras and clocks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from smarthome.data_manifests import SmarthomeError
from smarthome.inference.pairing import pair_files
from smarthome.preprocess.catalog.recordings import SKELETON_SUFFIXES, Recording
from smarthome.preprocess.io.sources import Source, find_files, natural_order, place_from
from smarthome.preprocess.video import containers

from .clocks import TIME_IN_NAME, Zone, possible_starts
from .journal import FOLDER

_DATE_FOLDER = re.compile(r"\d{1,2}|(20\d\d)[\d_. T-]*")
_COUNTER = re.compile(r"\d{4,}")


@dataclass
class File:
    recording: Recording
    names: list[str]  # ever longer ends of its path, from the one that it is usually known by
    place: str
    camera: str
    starts: list[float]  # see `possible_starts`

    @property
    def source(self) -> Source:
        source = self.recording.video or self.recording.skeleton
        assert source
        return source


def find_recordings(
    paths: Sequence[Path], out: Path, zone: Zone, with_skeletons: bool, pass_over: Callable[[str], None]
) -> list[File]:
    """In natural order. `pass_over` is told of each archive that cannot be opened."""
    faults: list[str] = []
    suffixes = containers.SUFFIXES + SKELETON_SUFFIXES * with_skeletons
    depths: dict[Source, int] = {}  # how many parts of its path name a file
    for given in paths:
        path = given.parent.resolve() / given.name if given.is_file() else given.resolve()
        for source in _sources_in(path, suffixes, faults):
            if not source.path.is_relative_to(out / FOLDER):
                depths.setdefault(source, len(Path(str(source)).relative_to(path.parent).parts))
    for fault in faults:
        pass_over(fault)
    if not depths and not faults:
        raise SmarthomeError(
            f"{', '.join(map(str, paths))}: holds no {'video or skeleton' if with_skeletons else 'video'}"
        )
    if with_skeletons:
        recordings = list(pair_files([source.path for source in depths], untrimmed=True).values())
    else:
        recordings = [Recording(source.name, clips=[], video=source, untrimmed=True) for source in depths]
    files = [_file_of(recording, depths, out, zone) for recording in recordings]
    return sorted(files, key=lambda file: natural_order(file.place))


def _sources_in(path: Path, suffixes: tuple[str, ...], faults: list[str]) -> list[Source]:
    """A file that is named is tried whatever it is called. A folder of frames counts only where it is named."""
    if path.is_file() and path.suffix.lower() != ".zip":
        return [Source(path)]
    found = [source for source in find_files(path, faults) if source.name.lower().endswith(suffixes)]
    return found or [Source(path)] * containers.is_video(path)


def _file_of(recording: Recording, depths: dict[Source, int], out: Path, zone: Zone) -> File:
    source = recording.video or recording.skeleton
    assert source
    path = Path(str(source))
    names = ["/".join(path.parts[-depth:]) for depth in range(depths.get(source, 1), len(path.parts))][:3]
    # A camera's files share their folders and their name, but for dates, times and counters.
    folders = [part for part in Path(place_from(out, path.parent)).parts if not _DATE_FOLDER.fullmatch(part)]
    stem = _COUNTER.sub("", TIME_IN_NAME.sub("", path.stem)).strip("_- .") if TIME_IN_NAME.search(path.stem) else ""
    camera = "/".join([*folders, stem]).rstrip("/")
    return File(recording, names, place_from(out, path), camera, possible_starts(source, zone))
