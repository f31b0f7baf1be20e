"""Bringing a set up to date with its sources, from whatever state a former run left it in."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import h5py
from msgspec.structs import replace
from tqdm import tqdm

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.recordings import Recording
from smarthome.preprocess.io.atomic import sole_writer
from smarthome.preprocess.io.errors import errors_about, first_few, log
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import Contents, Facts, Header, Record

from .format import INDEX, DamagedFileError, get_header, get_json, naming_damage, read_index, shard_files, write_index
from .storage import Stored
from .workers import Workers
from .writer import ShardWriter, new_shard

_BATCH_SOURCE_BYTES = 64 << 20
_BATCHES_PER_WORKER = 6
_SHARD_SECONDS = 120  # the most work that a kill can cost a worker, but for one long recording


class BadClipsError(SmarthomeError):
    """Some recordings could not be prepared; the set holds all the others."""


@dataclass(frozen=True)
class Job:
    recording: Recording
    sources: list[Source]
    depends: str = ""
    upstream: Stored | None = None
    fault: str = ""  # why an earlier stage has nothing for it


class SetWriter(Protocol):
    """The part of a stage that the builder uses."""

    @property
    def threads(self) -> bool: ...

    def start(self) -> None: ...

    def write(self, job: Job, shard: ShardWriter) -> dict[str, Facts]: ...


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    name: str | None = None  # of the set, in place of the usual one
    overwrite: bool = False
    skip_bad: bool = False
    shard_mb: float = 256
    scheduler: str | None = None  # a Dask scheduler's address


def build_set(
    folder: Path, header: Header, jobs: list[Job], stage: SetWriter, options: BuildOptions, worker_count: int | None
) -> Contents:
    workers = Workers(worker_count, options.scheduler)
    folder = folder.absolute()
    with sole_writer(folder):
        shards = _surviving_shards(folder, header, options.overwrite)
        wanted = {job.recording.id for job in jobs}
        if gone := sorted({record.id for records in shards.values() for record in records} - wanted):
            log.warning(f"{len(gone):,} clips leave the set, as their sources are gone: {first_few(gone)}")
            if options.overwrite:
                shards = {name: records for name, records in shards.items() if all(r.id in wanted for r in records)}
        stored: dict[str, list[Record]] = {}
        for record in (record for records in shards.values() for record in records):
            stored.setdefault(record.id, []).append(record)
        done = {job.recording.id: r for job in jobs if (r := _still_valid(job, stored.get(job.recording.id, [])))}
        pending = [job for job in jobs if job.recording.id not in done]
        unreadable: dict[str, str] = {}
        if pending:
            if not options.scheduler:
                stage.start()  # before anything is deleted: missing weights must cost nothing
            write_index(folder, header, Contents("unfinished", list(done.values())))
            _delete_shards(folder, keep=set(shards))
            work = partial(_write_batch, folder, header, stage, int(options.shard_mb * 2**20))
            with tqdm(total=len(jobs), initial=len(done), desc=header.stage, unit="clip") as progress:
                for records, failures in workers.map(work, _batches(pending, workers), stage.threads):
                    done |= {record.id: record for record in records}
                    unreadable |= failures
                    progress.update(len(records) + len(failures))

        records = [_described(done[job.recording.id], job) for job in jobs if job.recording.id in done]
        with errors_about(folder):
            sizes = {name: (folder / name).stat().st_size for name in {record.shard for record in records}}
        failed = bool(unreadable) and not (options.skip_bad and records)
        contents = Contents("failed" if failed else "finished", records, sizes, dict(sorted(unreadable.items())))
        write_index(folder, header, contents)
        # What was prepared from sources that are gone or unreadable stays, in case a disk was only unplugged.
        spared = {name for name, former in shards.items() if any(record.id not in done for record in former)}
        _delete_shards(folder, keep={*sizes, *spared})
    if unreadable:
        causes = first_few(contents.unreadable.values(), 20, "\n  ")
        if failed:
            raise BadClipsError(
                f"{len(unreadable):,} of {len(jobs):,} clips could not be prepared:\n  {causes}\n"
                "The rest are kept. Mend or remove these files and repeat the command, or add --skip-bad"
            )
        log.warning(f"Skipped {len(unreadable):,} unreadable clips:\n  {causes}")
    return contents


def _surviving_shards(folder: Path, header: Header, overwrite: bool) -> dict[str, list[Record]]:
    """The records of each sound shard that was made with these settings."""
    indexed: dict[tuple[str, str], Record] = {}
    settled = None
    try:
        if (folder / INDEX).exists():
            former, contents = read_index(folder)
            settled, indexed = former.settings, {(record.shard, record.id): record for record in contents.records}
    except DamagedFileError:
        log.warning(f"{folder / INDEX} is damaged; rebuilding it")
    shards = {}
    for path in shard_files(folder):
        try:
            with naming_damage(path), h5py.File(path, "r") as file:
                settings, records = get_header(file).settings, get_json(file, "records", list[Record])
        except DamagedFileError:
            log.warning(f"{path} is damaged; preparing its clips again")
            continue
        if settings == header.settings:
            shards[path.name] = [indexed.get((path.name, record.id), record) for record in records]
        elif not overwrite and settled != header.settings:
            changes = [f"{key} was {old!r}" for key, old in settings.items() if header.settings.get(key) != old]
            raise SmarthomeError(
                f"{folder}: was prepared with other settings ({', '.join(changes)}). "
                "Pass --name to keep both, or --overwrite to replace it"
            )
    return shards


def _still_valid(job: Job, candidates: list[Record]) -> Record | None:
    """Files are read only if they look changed, so a copy of the download costs no preparation."""
    candidates = [record for record in candidates if record.depends == job.depends]
    if not candidates:
        return None
    try:
        stamps = [source.stamp() for source in job.sources]
        for record in candidates:
            if stamps == [(seen.size, seen.modified_ns) for seen in record.sources]:
                return record
        now = [source.fingerprint() for source in job.sources]
    except SmarthomeError:
        return None  # the worker will meet the same error, and report it
    same = (record for record in candidates if [s.content for s in record.sources] == [s.content for s in now])
    return next((replace(record, sources=now) for record in same), None)


def _described(record: Record, job: Job) -> Record:
    """Labels and splits come from today's catalog: stored data never depends on them."""
    recording = job.recording
    return replace(record, clips=recording.clips, untrimmed=recording.untrimmed, parts=recording.parts)


def _batches(jobs: list[Job], workers: Workers) -> list[list[Job]]:
    sizes = [_source_bytes(job) for job in jobs]
    target = min(_BATCH_SOURCE_BYTES, sum(sizes) / (workers.count * _BATCHES_PER_WORKER))
    batches: list[list[Job]] = []
    filled = target
    # Largest first, so that no worker starts a long video while the others are finishing.
    for size, job in sorted(zip(sizes, jobs), key=lambda pair: -pair[0]):
        if filled >= target:
            batches.append([])
            filled = 0
        batches[-1].append(job)
        filled += size
    return batches


def _source_bytes(job: Job) -> int:
    try:
        return 1 + sum(source.stamp()[0] for source in job.sources)
    except SmarthomeError:
        return 1


def _write_batch(
    folder: Path, header: Header, stage: SetWriter, shard_bytes: int, jobs: list[Job]
) -> tuple[list[Record], dict[str, str]]:
    stage.start()
    queue, records, failures = deque(jobs), list[Record](), {}
    while queue:
        with new_shard(folder, header) as shard:
            for job in _until_full(queue, shard, shard_bytes):
                try:
                    if job.fault:
                        raise SmarthomeError(job.fault)
                    sources = [source.fingerprint() for source in job.sources]
                    record = Record(job.recording.id, shard.name, sources, job.depends, [], stage.write(job, shard))
                    shard.records.append(_described(record, job))
                except SmarthomeError as error:
                    failures[job.recording.id] = str(error)
        records += shard.records
    return records, failures


def _until_full(queue: deque[Job], shard: ShardWriter, shard_bytes: int) -> Iterator[Job]:
    deadline = time.monotonic() + _SHARD_SECONDS
    yield queue.popleft()
    while queue and shard.size < shard_bytes and time.monotonic() < deadline:
        yield queue.popleft()


def _delete_shards(folder: Path, keep: set[str]) -> None:
    for path in shard_files(folder):
        if path.name not in keep:
            path.unlink(missing_ok=True)
