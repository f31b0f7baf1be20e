"""Describes a dataset as it lies on disk: its recordings, their files and their clips."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from smarthome.core.errors import SmarthomeError
from smarthome.core.tables import without_exponent
from smarthome.data_manifests import DATASETS, load_manifest
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.labels import Labels, labels_of
from smarthome.preprocess.records import ClipInfo, DatasetInfo
from smarthome.preprocess.timing import Span

SYNTHETIC_MARKER = "SYNTHETIC.txt"
DATASET_FORMS = (
    f"{', '.join(DATASETS)}, a .csv or .tsv clip list, a .toml manifest, a .pkl of PYSKL annotations, "
    "or a folder with a folder for each class"
)
IMPORT_ADVICE = "make a clip list of it with: smarthome-prep import FILE --out list.csv"
_KINDS_BY_SUFFIX = {".csv": "clip list", ".tsv": "clip list", ".toml": "manifest", ".pkl": "annotations"}
SKELETON_SUFFIXES = (".json", ".skeleton", ".txt", ".mat", ".npy")


@dataclass(frozen=True, slots=True)
class Recording:
    id: str
    clips: list[ClipInfo]
    skeleton: Source | None = None
    video: Source | None = None
    untrimmed: bool = False
    parts: dict[str, str] = field(default_factory=dict)
    blanked: list[Span] = field(default_factory=list)  # spans of forgotten people, of which nothing may be stored
    unlabelled: list[ClipInfo] = field(default_factory=list)  # these two are as in `Record`
    looked_at: dict[str, list[Span]] | None = None
    features: Source | None = None  # made elsewhere
    stated_clock: tuple[int, float] | None = None  # its number of frames and their rate, where its labels give them

    @property
    def rows(self) -> list[ClipInfo]:
        """Returns all that its dataset says of it. Without a row, it could be neither found nor forgotten."""
        return self.clips + self.unlabelled or [ClipInfo(self.id, "", parts=self.parts)]

    @property
    def files(self) -> list[Source]:
        return [file for file in (self.video, self.skeleton, self.features) if file]


@dataclass(frozen=True, kw_only=True)
class Catalog:
    dataset: DatasetInfo
    recordings: list[Recording]
    origin: Path
    skeleton_format: str = ""  # empty: told from each file
    skeleton_source: str = ""  # the release, where the dataset has several
    layout: str = ""
    frame_rate: float | None = None  # None: each format's usual one
    class_counts: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    damaged_archives: list[str] = field(default_factory=list)  # each with its cause
    left_out: list[str] = field(default_factory=list)  # files that might have been meant as clips
    only_labelled: list[str] = field(default_factory=list)  # recordings that have labels, but no file

    def labels(self) -> dict[str, Labels]:
        return {recording.id: labels_of(recording, self.dataset) for recording in self.recordings}

    def with_video(self) -> list[Recording]:
        recordings = [recording for recording in self.recordings if recording.video]
        if not recordings:
            raise SmarthomeError(f"{self.origin}: has no videos of {self.dataset.name}. Check --data and --dataset")
        return recordings


def dataset_kind(dataset: str) -> str:
    """Returns what `--dataset` names: "built-in", "manifest", "clip list", "annotations" or "class folders"."""
    path = Path(dataset)
    if dataset in DATASETS:
        return "built-in"
    if path.suffix.lower() in _KINDS_BY_SUFFIX and not dataset.endswith(("/", os.sep)):
        return _KINDS_BY_SUFFIX[path.suffix.lower()]
    is_missing_folder = not path.is_file() and ("/" in dataset or os.sep in dataset)  # shards often travel alone
    if path.is_dir() or is_missing_folder:
        return "class folders"
    advice = f". If it is a labelling tool's file, {IMPORT_ADVICE}" if path.suffix else ""
    raise SmarthomeError(f"{dataset}: unknown dataset. Use {DATASET_FORMS}{advice}")


def dataset_name(dataset: str) -> str:
    """Returns the name under which the sets of `--dataset` are stored."""
    kind, path = dataset_kind(dataset), Path(dataset)
    if kind in ("built-in", "manifest"):
        return load_manifest(dataset).name
    return Path(os.path.normpath(path.absolute())).name if kind == "class folders" else path.stem


def number_or_text(value: str | None) -> int | str | None:
    """Returns a whole number as an int, and other text as it is, so that 1, 01, 1.0 and 1E+00 are one subject."""
    number = re.fullmatch(r"['+]?([0-9]{1,9})([.,]0+)?", without_exponent(value or ""))
    return int(number[1]) if number else value or None
