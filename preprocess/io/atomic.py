"""Writing that survives a kill: files appear whole or not at all, and a folder has one writer."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from smarthome.data_manifests import SmarthomeError

from .errors import errors_about

_PARTIAL = ".smarthome-partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write; it takes the place of `path` once the block has ended well."""
    partial = path.with_name(f".{uuid.uuid4().hex}{_PARTIAL}")
    try:
        with errors_about(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold `folder`, after clearing what a killed writer left. The system frees the lock when we die."""
    lock = filelock.FileLock(folder / ".lock")
    with errors_about(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise SmarthomeError("another process is writing here; wait for it to end") from None
    try:
        for leftover in folder.glob(f".*{_PARTIAL}"):
            leftover.unlink(missing_ok=True)
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete it while it is held
            (folder / ".lock").unlink()
        lock.release()
