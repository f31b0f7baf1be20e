"""Defines what a prepared set says about itself. These are stored as JSON: see docs/formats.md before changing one."""

import hashlib
from typing import Any, Literal

import msgspec

from smarthome.data_manifests import Published

PARTS = ("train", "val", "test")
LOOKED_AT = "(looked at)"  # in place of a class: the row's time was looked at, so what has no label did not happen
# Settings are compared as they are stored, and older sets have none of these.
_STORED_ONLY_IF_USED = ("rate_formats", "estimation", "estimated_figures", "tuned")


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Holds the settings of one stage. Sets and runs store them, so that `predict` prepares new files alike."""

    def stored(self) -> dict[str, Any]:
        fields = msgspec.json.decode(msgspec.json.encode(self))
        return {name: value for name, value in fields.items() if value or name not in _STORED_ONLY_IF_USED}

    @property
    def default_name(self) -> str:
        """Returns the name of a set with these settings, unless the user gives another."""
        return "default"


# Structs that a set has for each clip form no cycles. Leaving them to reference counts makes a large set open sooner.
class Fingerprint(msgspec.Struct, frozen=True, gc=False):
    name: str
    size: int
    modified_ns: int
    crc32: int

    @property
    def content(self) -> str:
        return f"{self.size}-{self.crc32:08x}"


class ClipInfo(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    id: str
    label: str
    subject: int | str | None = None
    camera: int | str | None = None
    start_s: float | None = None
    end_s: float | None = None
    parts: dict[str, str] = {}  # train, val or test, by protocol
    tier: str = ""
    person: str = ""  # one of `places.PLACES`; empty for the actor

    @property
    def span(self) -> tuple[float | None, float | None]:
        return self.start_s, self.end_s

    @property
    def cut(self) -> tuple[tuple[float | None, float | None], str]:
        """Returns all that decides what is cut from the recording for this clip."""
        return self.span, self.person

    @property
    def has_class(self) -> bool:
        return self.label not in ("", LOOKED_AT)


class ProtocolInfo(msgspec.Struct, frozen=True):
    counts: dict[str, int] = {}  # clips in each part of the complete dataset
    published: list[Published] = []
    unavailable: str = ""  # why these files cannot be split this way
    caveat: str = ""  # what must be said beside its figures


class DatasetInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    classes: list[str]
    protocols: dict[str, ProtocolInfo]
    people: int | None = None  # None: as many as the skeleton files hold
    anchors_s: list[float] = []
    synthetic: bool = False
    listing: str = ""  # digest of the user's clip list or manifest
    list_place: str = ""  # a clip list's path, from the folder of the dataset's sets
    tiers: dict[str, list[str]] = {}  # the classes of each, where a clip list names tiers


class Facts(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Holds what preparation found in one clip or recording."""

    frames: int
    content: str = ""  # equal for clips whose data is identical
    flags: list[str] = []
    persons: int = 1  # skeletons: how many are ever present
    axes: int = 3
    damaged_frames: int = 0  # frames of the video that are lost or spoiled
    hidden_frames: int = 0  # crops with privacy: frames that were hidden whole


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """Describes one source recording in a set: a trimmed clip, or an untrimmed recording with its segments."""

    id: str
    shard: str
    sources: list[Fingerprint]
    depends: str  # digest of all else that the stored data was made from, for runs to know their data by
    clips: list[ClipInfo]
    facts: dict[str, Facts]  # by clip id, or by the recording's id where one entry serves all its clips
    untrimmed: bool = False
    parts: dict[str, str] = {}
    revision: int = 0  # the revision of the stage's method
    places: list[tuple[str, str]] = []  # for each source: its path from the set's folder, and its name within a zip
    made_by: int | None = None  # the earlier revision that prepared it, if the later ones would have changed nothing
    blanked: list[tuple[float | None, float | None]] = []  # spans of forgotten people, of which nothing is stored
    upstream: dict[str, str] = {}  # for each stage that it was made from: `Stage.key_of` that result
    unlabelled: list[ClipInfo] = []  # its rows without a class: time that was looked at, or all of it, awaiting labels
    # For each tier, the time that was looked at. None means all of it, if the recording has a clip.
    looked_at: dict[str, list[tuple[float | None, float | None]]] | None = None

    @property
    def rows(self) -> list[ClipInfo]:
        return self.clips + self.unlabelled

    @property
    def content(self) -> str:
        """Returns a key that is equal for records of one file. A clip of a .pkl is known by its arrays instead."""
        return self.sources[0].content if self.sources else self.depends

    @property
    def data_revision(self) -> int:
        return self.revision if self.made_by is None else self.made_by

    def facts_of(self, clip_id: str) -> Facts:
        return self.facts.get(clip_id) or self.facts[self.id]

    def with_rows(self, rows: list[ClipInfo]) -> "Record":
        clips, unlabelled = [row for row in rows if row.has_class], [row for row in rows if not row.has_class]
        names = {self.id, *(clip.id for clip in clips)}
        facts = {name: found for name, found in self.facts.items() if name in names}
        return msgspec.structs.replace(self, clips=clips, unlabelled=unlabelled, facts=facts)

    def rows_missing_from(self, listed: list[ClipInfo]) -> list[ClipInfo]:
        """Returns the rows whose footage the `listed` rows of the same recording no longer stand for.

        A row without a class stands for the recording, and for its subject. Any other row can do that.
        """
        cuts = {row.cut for row in listed if row.has_class}
        spans, subjects = {row.span for row in listed}, {None, *(row.subject for row in listed)}
        missing = [row for row in self.unlabelled if row.span not in spans and row.subject not in subjects]
        return [clip for clip in self.clips if clip.cut not in cuts] + (missing if listed else self.unlabelled)


class Header(msgspec.Struct, frozen=True):
    format_version: int
    stage: str
    settings: dict[str, Any]
    dataset: DatasetInfo
    joints: list[str] = []
    left_out: int = 0  # recordings of the dataset that lack the file which the stage reads
    inputs: dict[str, str] = {}  # for each stage that it was made from: the name of that set


class Contents(msgspec.Struct, frozen=True):
    state: Literal["unfinished", "failed", "finished"]
    records: list[Record] = []
    shard_bytes: dict[str, int] = {}
    unreadable: dict[str, str] = {}  # the cause, by recording
    unlisted: list[Record] = []  # clips that have left the set but are still stored, as they were last listed


def digest(value: object) -> str:
    return hashlib.blake2b(msgspec.json.encode(value, order="deterministic"), digest_size=12).hexdigest()
