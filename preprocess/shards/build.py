"""Brings a stage's set up to date with its sources and inputs, from whatever state an earlier command left it in."""

from collections import defaultdict
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import structs

from smarthome.core.atomic import remove, restrict, sole_writer
from smarthome.core.errors import SmarthomeError, counted, first_few, log
from smarthome.core.progress import progress_bar
from smarthome.preprocess import migrations
from smarthome.preprocess.catalog.recordings import Catalog
from smarthome.preprocess.records import Contents, Header, Record, digest
from smarthome.preprocess.workspace import Workspace

from .format import FORMAT_VERSION, INDEX, read_index, shard_files, write_index
from .inventory import Inventory, is_intact, stored_anywhere, stored_header, take_inventory, with_shards
from .jobs import Job, batches_of, make_jobs, write_batch
from .purge import left_over, purge, without_replaced
from .reader import ShardSet
from .reuse import StoredResults
from .stage import Stage
from .storage import close_shards
from .workers import Workers

_QUICKLY_READ = (("skeleton",), ("features",))  # such a file is read as quickly as it is recognised in another set


class BadClipsError(SmarthomeError):
    """Reports that some recordings could not be prepared. The set holds all the others."""


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    name: str | None = None  # the set's name, in place of the usual one
    overwrite: bool = False
    skip_bad: bool = False
    shard_mb: float = 256
    scheduler: str | None = None  # a Dask scheduler's address


def build_stage(
    stage: Stage[Any, Any],
    workspace: Workspace,
    catalog: Catalog,
    options: BuildOptions,
    given: Mapping[str, ShardSet[Any]] = {},
    needed: Container[str] | None = None,
) -> Path:
    """Brings the stage's set up to date, after those of its inputs, and returns its folder.

    The sets in `given` are used as they are, for the stages of their keys. With `needed`, only those recordings are
    prepared, and the others are kept if they are stored.
    """
    folder = workspace.set_folder(stage.name, options.name or stage.settings.default_name)
    sets = dict(given)
    to_build = [each for each in stage.inputs if each.name not in given]
    names = {name: clips.folder.name for name, clips in given.items()}
    names |= {each.name: _name_for_input(each, workspace) for each in to_build}
    catalog, left_out, skipped = _readable_part(stage, catalog, given)
    header = Header(FORMAT_VERSION, stage.name, stage.settings.stored(), catalog.dataset, stage.joints, left_out, names)

    def build_input(each: Stage[Any, Any], needed: Container[str] | None = None) -> None:
        own_folder = workspace.set_folder(each.name, names[each.name]).absolute()
        # With --overwrite its damaged clips are redone too, but a set of other settings is never replaced.
        overwrite = options.overwrite and stored_header(own_folder) is not None
        own_options = replace(options, name=own_folder.name, overwrite=overwrite)
        with suppress(BadClipsError):  # the other recordings are still prepared, and these are then reported
            build_stage(each, workspace, catalog, own_options, sets, needed)
        if needed is None or needed:
            sets[each.name] = ShardSet(own_folder, *read_index(own_folder), each.clip_type)

    with sole_writer(folder):
        update = _Update(stage, folder.absolute(), header, options)
        if not options.overwrite:  # now, and not after hours of work on its inputs
            update.require_same_settings()
            update.require_same_list({recording.id for recording in catalog.recordings})
        for each in to_build:
            if not each.on_demand:
                build_input(each)
        jobs = make_jobs(stage, catalog.recordings, folder, sets)
        pending = update.reuse(jobs, workspace.shards)
        if needed is not None:
            pending = [job for job in pending if job.recording.id in needed]
        for each in to_build:
            if each.on_demand and (pending or stored_header(workspace.set_folder(each.name, names[each.name]))):
                build_input(each, {job.recording.id for job in pending})
                pending = [job.with_results_in(sets) for job in pending]
        update.prepare(pending, Workers(workspace.jobs, options.scheduler))
        update.finish(jobs, skipped)
    return folder


def _name_for_input(stage: Stage[Any, Any], workspace: Workspace) -> str:
    """Returns the name of an input's set: the usual one, unless a set with other settings has taken that."""
    name = stage.settings.default_name
    folder = workspace.set_folder(stage.name, name)
    former = stored_header(folder)
    if former is None or former.settings == stage.settings.stored() or not shard_files(folder):
        return name
    other_name = f"{name}-{digest(stage.settings)[:6]}"
    log.info(f"The {stage.name} set {name} has other settings, so {other_name} is used")
    return other_name


def _readable_part(
    stage: Stage[Any, Any], catalog: Catalog, given: Mapping[str, ShardSet[Any]]
) -> tuple[Catalog, int, dict[str, str]]:
    """Returns the recordings that have the stage's file, how many lack it, and those that its input had to skip."""
    if not stage.needs:
        origin = given[stage.inputs[0].name]
        return catalog, origin.header.left_out, origin.contents.unreadable
    kind = stage.needs[0]
    with_file = [recording for recording in catalog.recordings if getattr(recording, kind)]
    recordings = catalog.with_video() if kind == "video" else with_file
    lacking = [recording.id for recording in catalog.recordings if not getattr(recording, kind)]
    if lacking:
        advice = ". --from-video estimates the skeletons of every video" if kind == "skeleton" else ""
        log.warning(f"Left out {counted(len(lacking), 'recording')} with no {kind} file: {first_few(lacking)}{advice}")
    return replace(catalog, recordings=recordings), len(lacking), {}


class _Update:
    """Carries out one command's changes to one set, whose folder must be locked."""

    def __init__(self, stage: Stage[Any, Any], folder: Path, header: Header, options: BuildOptions) -> None:
        self.stage, self.folder, self.header, self.options = stage, folder, header, options
        self.before = take_inventory(folder)
        self.done: dict[str, Record] = {}
        self.unreadable: dict[str, str] = {}

    def require_same_settings(self) -> None:
        settings = self.header.settings
        if self.before.header and self.before.header.settings == settings:
            return  # any other shards were left by an --overwrite that was killed
        for former in (shard.header.settings for shard in self.before.shards if shard.header.settings != settings):
            changed = [key for key in former | settings if former.get(key) != settings.get(key)]
            changes = ", ".join(f"{key} was {former.get(key)!r}" for key in changed)
            raise SmarthomeError(
                f"{self.folder}: was prepared with other settings ({changes}). "
                "Pass --name to keep both, or --overwrite to replace it"
            )

    def require_same_list(self, wanted: set[str]) -> None:
        place = self.header.dataset.list_place
        others = sorted({record.id for shard in self.before.shards for record in shard.records} - wanted)
        if place and others and not self.stage.on_demand and not self.before.is_of_list(self.folder, place, wanted):
            raise SmarthomeError(
                f"{self.folder}: holds {first_few(others)} from another list of this name. "
                "Rename this list or pass --shards to keep both, or pass --overwrite to give the set to this list"
            )

    def reuse(self, jobs: list[Job], shards: Path) -> list[Job]:
        """Takes the results that this set has stored, and then those of other sets. Returns the jobs that are left."""
        for path in self.before.damaged:
            log.warning(f"{path} is damaged; making it again")
        jobs = self._take(jobs, [(self.folder, record) for record in self.before.records(self.header.settings)])
        if jobs and self.stage.needs not in _QUICKLY_READ:
            found = stored_anywhere(shards, self.stage.name, self.header.settings)
            jobs = self._take(jobs, [(folder, record) for folder, record in found if folder != self.folder])
        return jobs

    def _take(self, jobs: list[Job], found: list[tuple[Path, Record]]) -> list[Job]:
        stage, folder, header = self.stage, self.folder, self.header
        results = StoredResults(stage, folder, header, found)
        for job, record in results.take(jobs):
            if self.options.overwrite and not is_intact(folder, record):
                log.warning(f"{folder / record.shard} is damaged; preparing {record.id} again")
            elif record.revision >= stage.revision:
                self.done[record.id] = record
            elif not migrations.is_outdated(stage, job, stage.clip_type(folder, header, record, record.rows[0])):
                self.done[record.id] = structs.replace(record, revision=stage.revision, made_by=record.data_revision)
        return [results.with_earlier(job) for job in jobs if job.recording.id not in self.done]

    def prepare(self, jobs: list[Job], workers: Workers) -> None:
        if not jobs:
            return
        if not workers.scheduler:
            self.stage.start()
        contents = Contents("unfinished", list(self.done.values()), unlisted=self.before.records())
        write_index(self.folder, self.header, contents)
        stage = self.stage if workers.scheduler else self.stage.for_workers()
        with progress_bar(stage.name, len(self.done) + len(jobs), "clip", done=len(self.done)) as progress:
            # Threads can tell of each clip. A process tells only of a whole batch.
            after_job = progress.update if stage.threads and not workers.scheduler else None
            work = partial(write_batch, self.folder, self.header, stage, int(self.options.shard_mb * 2**20), after_job)
            for records, failures in workers.map(work, batches_of(jobs, workers.count), stage.threads):
                if records and not self.done:  # only now: a mistyped option or missing weights must cost nothing
                    self._delete_unusable_shards()
                self.done |= {record.id: record for record in records}
                self.unreadable |= failures
                progress.update(0 if after_job else len(records) + len(failures))

    def _delete_unusable_shards(self) -> None:
        replaced = [shard.name for shard in self.before.shards if shard.header.settings != self.header.settings]
        close_shards()
        for name in {*replaced, *(path.name for path in self.before.damaged)} - {INDEX}:
            remove(self.folder / name)

    def finish(self, jobs: list[Job], skipped: dict[str, str]) -> None:
        """Completes the set, and reports the recordings that could not be prepared."""
        folder, before = self.folder, self.before
        causes = first_few((self.unreadable[name] for name in sorted(self.unreadable)), 20, "\n  ")
        if not self.done and before.header and before.header.settings != self.header.settings:
            write_index(folder, before.header, before.contents)
            for path in set(shard_files(folder)) - {folder / shard.name for shard in before.shards}:
                remove(path)  # it got no clip
            raise SmarthomeError(f"no clip could be prepared, so {folder} is left as it was:\n  {causes}")
        self._delete_unusable_shards()
        jobs = [job for job in jobs if job.recording.id in self.done]
        shown: dict[str, list[Path]] = defaultdict(list)
        for job in jobs:
            shown[self.done[job.recording.id].shard] += job.files_shown()
        for name, sources in shown.items():  # a source may have been closed since
            restrict(folder / name, sources)
        failed = bool(self.unreadable) and not (self.options.skip_bad and self.done)
        records = [self.done[job.recording.id] for job in jobs]
        unreadable = dict(sorted((skipped | self.unreadable).items()))
        self._write(Contents("failed" if failed else "finished", records, unreadable=unreadable))
        if failed:
            raise BadClipsError(
                f"{len(self.unreadable):,} of {counted(len(records) + len(self.unreadable), 'clip')} could not "
                "be prepared:\n"
                f"  {causes}\nThe rest are kept. Fix or remove these files and repeat the command, or add --skip-bad"
            )
        if self.unreadable and not self.stage.on_demand:
            log.warning(f"Skipped {counted(len(self.unreadable), 'unreadable clip')}:\n  {causes}")

    def _write(self, contents: Contents) -> None:
        """Writes the index, and wipes the old data of what was stored anew. Clips that left the set stay on disk."""
        before, stored_by_clip = self.before, self.stage.clip_type.stored_by_clip
        is_unchanged = [path.name for path in shard_files(self.folder)] == [shard.name for shard in before.shards]
        inventory = before if is_unchanged else with_shards(Inventory(self.header, contents), self.folder)
        stored = without_replaced(before, self.header, contents.records)
        unlisted = left_over(inventory, stored, contents, stored_by_clip)
        purge(self.folder, self.header, structs.replace(contents, unlisted=unlisted), inventory.shards, stored_by_clip)
        # Clips are matched by content, since the ids that they had may now be those of other clips.
        still_stored = {(record.content, row.cut) for record in unlisted for row in record.rows}
        former = [record for record in before.contents.records if record.id not in contents.unreadable]
        gone = sorted(row.id for each in former for row in each.rows if (each.content, row.cut) in still_stored)
        if gone and not self.stage.on_demand:
            log.warning(f"The set loses {counted(len(gone), 'clip')} that the dataset no longer has: {first_few(gone)}")
