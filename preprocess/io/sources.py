"""Input files, loose or inside a zip, and folders of frames: finding, reading and fingerprinting them."""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.records import Fingerprint, digest

from . import limits
from .errors import errors_about, first_few

ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
RATE_FILE = "fps.txt"


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    member: str = ""  # within the zip at `path`

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2] or self.path.name

    @property
    def is_folder(self) -> bool:
        return not self.member and self.path.is_dir()

    def stamp(self) -> tuple[int, int]:
        """Size and modification time: enough to tell, without reading, that a file has not changed."""
        with errors_about(self, *ZIP_ERRORS):
            if self.is_folder:
                return _folder_stamp(self.path)
            status = self.path.stat()
            return self._archive().getinfo(self.member).file_size if self.member else status.st_size, status.st_mtime_ns

    def open(self) -> IO[bytes]:
        return self._archive().open(self.member) if self.member else self.path.open("rb")

    def read(self) -> bytes:
        with errors_about(self, *ZIP_ERRORS):
            limits.refuse_above(self.stamp()[0], limits.DATA_FILE_BYTES, "bytes")
            with self.open() as file:
                return file.read()

    def text(self) -> str:
        with errors_about(self, UnicodeDecodeError):
            return self.read().decode("utf-8-sig")

    def fingerprint(self) -> Fingerprint:
        size, modified_ns = self.stamp()
        if self.member:
            return Fingerprint(self.name, size, modified_ns, self._archive().getinfo(self.member).CRC)
        crc = 0
        with errors_about(self):
            limits.refuse_above(size, limits.VIDEO_FILE_BYTES, "bytes")
            for path in _files_of_video(self.path) if self.is_folder else [self.path]:
                with path.open("rb") as file:
                    while block := file.read(1 << 20):
                        crc = zlib.crc32(block, crc)
        return Fingerprint(self.name, size, modified_ns, crc)

    def matches(self, seen: Fingerprint) -> bool:
        """Whether it still has that content. It is read only if it looks changed."""
        return self.stamp() == (seen.size, seen.modified_ns) or self.fingerprint().content == seen.content

    def _archive(self) -> zipfile.ZipFile:
        return _open_zip(self.path, self.path.stat().st_mtime_ns, os.getpid())


@lru_cache(maxsize=8)
def _open_zip(path: Path, _modified_ns: int, _process: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def frame_files(folder: Path) -> list[Path]:
    """The images that lie directly in a folder, in natural order: 2.jpg comes before 10.jpg."""
    images = [path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES and not _is_litter(path.name)]
    return sorted(images, key=lambda path: _natural_order(path.name))


def _natural_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def rate_file(folder: Path) -> Path | None:
    """The file that gives a folder of frames its rate: its own, or one beside it that serves its neighbours too."""
    return next((path for path in (folder / RATE_FILE, folder.absolute().parent / RATE_FILE) if path.is_file()), None)


def _files_of_video(folder: Path) -> list[Path]:
    return [*frame_files(folder), *filter(None, [rate_file(folder)])]


def _folder_stamp(folder: Path) -> tuple[int, int]:
    """A folder's own time misses a frame that is rewritten in place, so a digest of its files' stands in for it."""
    statuses = [(os.fsencode(path.name), path.stat()) for path in _files_of_video(folder)]
    stamps = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
    return sum(size for _, size, _ in stamps), int(digest(stamps)[:15], 16)


def find_files(root: Path, damaged: list[str] | None = None) -> Iterator[Source]:
    """Every file below `root`, those in zips too, in a fixed order. A damaged zip is an error, or goes on the list."""
    if not root.exists():
        raise SmarthomeError(f"{root}: no such folder. Name the download with --data or $SMARTHOME_DATA")
    for path in [root] if root.is_file() else _walk(root, set()):
        if path.suffix.lower() != ".zip":
            yield Source(path)
            continue
        try:
            with errors_about(path, *ZIP_ERRORS):
                members = sorted(Source(path)._archive().namelist())
        except SmarthomeError as error:
            if damaged is None:
                raise
            damaged.append(str(error))
            continue
        for member in members:
            *folders, name = member.split("/")
            if name and not any(map(_is_litter, [*folders, name])):
                yield Source(path, member)


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # links may form a loop
        return
    seen.add(folder.resolve())
    with errors_about(folder), os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if not _is_litter(entry.name):
            yield from _walk(folder / entry.name, seen) if entry.is_dir() else [folder / entry.name]


def only_copy(copies: list[Source]) -> Source:
    """One file for a clip. Identical copies, such as a zip beside its unpacked folder, count as one."""
    if len(copies) > 1 and len({copy.fingerprint().content for copy in copies}) > 1:
        raise SmarthomeError(f"{copies[0]}: differs from {first_few(copies[1:])}, for the same clip. Keep only one")
    return min(copies, key=lambda copy: bool(copy.member))
