"""What has been logged, a file for each recording, so that a repeated or killed command need not do it again."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.atomic import write_bytes
from smarthome.preprocess.io.errors import errors_about
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import Fingerprint, digest

from .stretches import Stretch

# In a log's folder.
FOLDER, EVENTS, ALERTS, RECORDINGS, PAGE = "journal", "events.csv", "alerts.csv", "recordings.csv", "index.html"
FORMAT_VERSION = 1


class Entry(msgspec.Struct, kw_only=True):
    """One recording. It holds no picture unless they were asked for."""

    name: str  # unique within a journal
    camera: str
    place: str = ""  # its path, from the log's folder; empty for a stream
    source: Fingerprint | None = None  # None until it has been read to its end
    start: float | None = None  # POSIX seconds
    size: tuple[int, int] = (0, 0)
    stretches: list[Stretch] = []  # in seconds from its start, without gaps
    last_box: list[float] | None = None  # around whoever is there at its end
    pictures: dict[int, bytes] | None = None  # a JPEG for each alert, by its time in whole seconds

    @property
    def duration_s(self) -> float:
        return self.stretches[-1].end_s if self.stretches else 0.0


class _Stored(msgspec.Struct):
    format_version: int
    naming: dict[str, Any]  # what named the activities
    entry: Entry


class Journal:
    """The caller holds the folder."""

    def __init__(self, out: Path, naming: dict[str, Any], overwrite: bool) -> None:
        self._folder, self._naming = out / FOLDER, naming
        self.entries: dict[str, Entry] = {}
        self._given: set[str] = set()
        self._outdated: set[Path] = set()
        for path in sorted(self._folder.glob("*.entry.json")):
            if overwrite:
                self._outdated.add(path)
                continue
            with errors_about(f"{path} (delete it to log its recording again)", msgspec.DecodeError):
                stored = msgspec.json.decode(Source(path).read(), type=_Stored)
            if stored.format_version > FORMAT_VERSION:
                raise SmarthomeError(f"{path}: format version {stored.format_version} is newer than this release reads")
            if differing := [key for key in stored.naming | naming if stored.naming.get(key) != naming.get(key)]:
                raise SmarthomeError(
                    f"{out}: holds a log that was made with other settings ({', '.join(differing)}). "
                    "Pass another --out to keep both, or --overwrite to replace it"
                )
            self.entries[stored.entry.name] = stored.entry

    def save(self, entry: Entry) -> None:
        while self._outdated:  # only now: a mistyped path or missing weights must not cost the old log
            self._outdated.pop().unlink()
        self._folder.mkdir(exist_ok=True)
        content = msgspec.json.encode(_Stored(FORMAT_VERSION, self._naming, entry))
        write_bytes(self._folder / f"{digest(entry.name)}.entry.json", content)
        self.entries[entry.name] = entry

    def new_name(self, names: Sequence[str]) -> str:
        """The first of these that is free, or else the first with a number."""
        numbered = (f"{names[0]} ({number})" for number in itertools.count(2))
        name = next(
            name for name in itertools.chain(names, numbered) if name not in self.entries and name not in self._given
        )
        self._given.add(name)
        return name
