"""What a command has to do: which files are new or have grown, when each began, and in what order they come."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from smarthome.data_manifests import SmarthomeError, UsageError

from .files import File
from .journal import Entry, Journal
from .lanes import in_order


@dataclass
class Step:
    entry: Entry
    file: File | None = None  # if it must be read
    later_start: float | None = None  # if its name may also mean the hour after the clocks went back
    follows: str = ""  # the name of the recording at whose end --start puts it


def plan(files: list[File], journal: Journal, out: Path, start: float | None, pictures: bool) -> list[Step]:
    """With what the journal holds of files that are gone, as a new one may carry on from those."""
    in_a_row = start is not None and not any(file.starts for file in files)
    if start is not None and files:
        _apply_start(files, start, in_a_row)
    shelf, steps = _Shelf(journal, out), list[Step]()
    for file in files:
        done = shelf.finished(file)
        former = done or shelf.outgrown(file)
        where = {"camera": file.camera, "place": file.place, "start": next(iter(file.starts), None)}
        if done and not (pictures and done.pictures is None):
            step = Step(replace(done, **where))
        else:
            step = Step(
                replace(Entry(name=former.name if former else journal.new_name(file.names), camera=""), **where), file
            )
        step.later_start = file.starts[1] if len(file.starts) > 1 else None
        step.follows = steps[-1].entry.name if in_a_row and steps else ""
        steps.append(step)
    if in_a_row:
        return steps
    given = {step.entry.name for step in steps}
    steps += [Step(entry) for name, entry in journal.entries.items() if name not in given]
    return sorted(steps, key=lambda step: in_order(step.entry))


def _apply_start(files: list[File], start: float, in_a_row: bool) -> None:
    """The earliest recording begins then, and the others keep their distance from it."""
    if in_a_row:
        files[0].starts = [start]
    elif clockless := [file for file in files if not file.starts]:
        raise UsageError(f"--start cannot place {clockless[0].names[0]}, which has no clock, among files that have one")
    else:
        shift_s = start - min(file.starts[0] for file in files)
        for file in files:
            file.starts = [each + shift_s for each in file.starts]


class _Shelf:
    """A journal's entries, by where their files lay and by their size."""

    def __init__(self, journal: Journal, out: Path) -> None:
        self._out = out
        self._by_place, self._by_size = defaultdict(list), defaultdict(list)
        for entry in journal.entries.values():
            self._by_place[entry.place].append(entry)
            if entry.source:
                self._by_size[entry.source.size].append((entry, entry.source))

    def finished(self, file: File) -> Entry | None:
        """The entry of this very content: at this place, or at one from which it has been moved."""
        with suppress(SmarthomeError):  # reading it will meet the same error, and report it
            stamp = file.source.stamp()
            for entry in self._by_place[file.place]:
                if entry.source and stamp == (entry.source.size, entry.source.modified_ns):
                    return entry
            same_size = self._by_size[stamp[0]]
            candidates = [
                pair for pair in same_size if pair[0].place == file.place or not self._is_there(pair[0].place)
            ]
            now = file.source.fingerprint() if candidates else None
            for entry, seen in candidates:
                if now and now.content == seen.content:
                    same_size.remove((entry, seen))
                    return replace(entry, source=now)
        return None

    def outgrown(self, file: File) -> Entry | None:
        """The entry that a changed file replaces. A later recording under the same name is a new one."""
        for entry in self._by_place[file.place]:
            if entry.start is None or not file.starts or file.starts[0] < entry.start + entry.duration_s:
                return entry
        return None

    def _is_there(self, place: str) -> bool:
        path = self._out / place
        return path.exists() or any(parent.is_file() for parent in path.parents)  # the second is a zip
