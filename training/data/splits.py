"""The clips of one protocol, across the sets that a model reads."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.protocols import duplicates_in_test
from smarthome.preprocess.io.errors import first_few
from smarthome.preprocess.records import PARTS, ClipInfo, DatasetInfo, Facts, digest
from smarthome.preprocess.shards.reader import ShardSet
from smarthome.preprocess.skeletons.schema import Skeleton
from smarthome.training.runs.folder import BodyShape


@dataclass(frozen=True)
class Split:
    protocol: str
    parts: dict[str, list[ClipInfo]]
    classes: list[str]  # those that occur, in the dataset's order
    skeletons: ShardSet | None
    crops: ShardSet | None

    @property
    def sets(self) -> list[ShardSet]:
        return [clips for clips in (self.crops, self.skeletons) if clips is not None]

    @property
    def dataset(self) -> DatasetInfo:
        return self.sets[0].header.dataset

    @cached_property
    def clips(self) -> list[ClipInfo]:
        return [clip for part in PARTS for clip in self.parts[part]]

    def reading(self, skeletons: bool, crops: bool) -> "Split":
        """The same clips, for a branch that reads only one of the sets."""
        return replace(self, skeletons=self.skeletons if skeletons else None, crops=self.crops if crops else None)

    def content_digest(self) -> str:
        ids = [clip.id for clip in self.clips]
        listed = [(clip.id, clip.label, clip.parts[self.protocol], clip.start_s, clip.end_s) for clip in self.clips]
        return digest([listed, [clips.content_digest(ids) for clips in self.sets]])

    def has_body(self, clip: ClipInfo) -> bool:
        return self.skeletons is not None and clip.id in self.skeletons and "empty" not in self.skeletons[clip.id].flags

    def duplicates(self) -> set[str]:
        """Test clips whose data also occurs in training or validation."""
        contents = {clip.id: [facts_of(s, clip.id).content for s in self.sets if clip.id in s] for clip in self.clips}
        return {test for _, test in duplicates_in_test(self.clips, contents, self.protocol)}

    def caveats(self) -> list[str]:
        """What must be said beside any figure from these clips."""
        notes = ["The data is synthetic."] * self.dataset.synthetic
        expected = self.dataset.protocols[self.protocol].counts
        if differing := [
            f"{part} has {len(self.parts[part]):,} of {count:,}"
            for part, count in expected.items()
            if len(self.parts[part]) != count
        ]:
            notes.append(f"Incomplete benchmark ({', '.join(differing)} clips): not comparable with published figures.")
        if skipped := sorted({name for clips in self.sets for name in clips.contents.unreadable}):
            notes.append(f"{len(skipped):,} unreadable recordings were skipped: {first_few(skipped)}.")
        if self.skeletons is not None and (bodiless := [c.id for c in self.clips if not self.has_body(c)]):
            notes.append(f"{len(bodiless):,} clips have no skeleton, but are still scored: {first_few(bodiless)}.")
        if unseen := sorted(set(self.classes) - {clip.label for clip in self.parts["train"]}):
            notes.append(f"No training clip shows {first_few(unseen)}.")
        return notes


def facts_of(clips: ShardSet, clip_id: str) -> Facts:
    return clips[clip_id].record.facts_of(clip_id)


def split_sets(protocol: str, skeletons: ShardSet | None, crops: ShardSet | None) -> Split:
    """A model that reads video takes every clip that has one, with or without a skeleton."""
    leading = crops if crops is not None else skeletons
    assert leading is not None
    dataset = leading.header.dataset
    if protocol not in dataset.protocols:
        raise SmarthomeError(f"{dataset.name} has no split {protocol}. Pass --split {'|'.join(dataset.protocols)}")
    if reason := dataset.protocols[protocol].unavailable:
        raise SmarthomeError(f"{dataset.name} cannot be split by {protocol}: {reason}")
    clips = sorted((clip for record in leading.records.values() for clip in record.clips), key=lambda clip: clip.id)
    parts = {part: [clip for clip in clips if clip.parts.get(protocol) == part] for part in PARTS}
    if not parts["train"]:
        raise SmarthomeError(f"{leading.folder}: none of its {len(clips):,} clips trains under the split {protocol}")
    if crops is not None and skeletons is not None and not any(clip.id in skeletons for clip in parts["train"]):
        raise SmarthomeError(f"{skeletons.folder}: has no skeleton for any training clip of {crops.folder}")
    labels = Counter(clip.label for part in parts.values() for clip in part)
    return Split(protocol, parts, [name for name in dataset.classes if name in labels], skeletons, crops)


def body_shape(split: Split) -> BodyShape | None:
    if split.skeletons is None:
        return None
    facts = [facts_of(split.skeletons, clip.id) for clip in split.clips if split.has_body(clip)]
    axes = {item.axes for item in facts}
    if len(axes) != 1:
        raise SmarthomeError(
            f"{split.skeletons.folder}: " + ("mixes 2D and 3D skeletons" if axes else "no clip shows a body")
        )
    persons = split.dataset.people or max(item.persons for item in facts)
    return BodyShape(split.skeletons.header.settings["layout"], persons, axes.pop())


class ShardExamples:
    """Some of a split's clips, by position."""

    def __init__(self, split: Split, clips: list[ClipInfo]) -> None:
        self.skeletons, self.crops, self.clips = split.skeletons, split.crops, clips
        self._recording: Any = None  # the last one read: segments come in its order

    def __len__(self) -> int:
        return len(self.clips)

    def skeleton(self, index: int) -> Skeleton | None:
        clip = self.skeletons.get(self.clips[index].id) if self.skeletons is not None else None
        if clip is None:
            return None
        if self._recording is None or self._recording.record is not clip.record:
            self._recording = clip
        return self._recording.segment(clip.info)

    def video(self, index: int) -> Any:
        assert self.crops is not None
        return self.crops[self.clips[index].id]

    def skeleton_frames(self) -> int:
        stored = self.skeletons
        return sum(facts_of(stored, clip.id).frames for clip in self.clips if clip.id in stored) if stored else 0
