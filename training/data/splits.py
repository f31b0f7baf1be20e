"""The clips of one protocol, across the sets that a model reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.catalog.sharing import Provenance, Shared, duplicates_in_test, shared_with_test
from smarthome.preprocess.records import PARTS, ClipInfo, DatasetInfo, digest
from smarthome.preprocess.shards.reader import ShardSet

from .modalities import modality_named
from .modalities.base import Clips, Shape


@dataclass(frozen=True)
class Split:
    protocol: str
    parts: dict[str, list[ClipInfo]]
    classes: list[str]  # those that occur, in the dataset's order
    sets: dict[str, ShardSet]  # by modality, in the order of the network's arguments

    @property
    def leading(self) -> str:
        """The modality whose set lists the clips."""
        return leading_first(self.sets)[0]

    @property
    def dataset(self) -> DatasetInfo:
        return self.sets[self.leading].header.dataset

    @cached_property
    def clips(self) -> list[ClipInfo]:
        return [clip for part in PARTS for clip in self.parts[part]]

    def only(self, modalities: Iterable[str]) -> "Split":
        """The same clips, for a branch that reads only some of the sets."""
        return replace(self, sets={name: self.sets[name] for name in modalities})

    def data_of(self, clips: Sequence[ClipInfo]) -> dict[str, Clips]:
        return {name: modality_named(name).stored_clips(stored, clips) for name, stored in self.sets.items()}

    def shapes(self) -> dict[str, Shape]:
        return {name: modality_named(name).measure(stored, self.clips) for name, stored in self.sets.items()}

    def lacking(self, clip: ClipInfo) -> list[str]:
        """The modalities that have nothing for this clip."""
        return [name for name, stored in self.sets.items() if not modality_named(name).has_data(stored, clip.id)]

    def content_digest(self) -> str:
        """Runs store this, so neither what goes into it nor its order may change."""
        ids = [clip.id for clip in self.clips]
        listed = [(clip.id, clip.label, clip.parts[self.protocol], clip.start_s, clip.end_s) for clip in self.clips]
        return digest([listed, [self.sets[name].content_digest(ids) for name in leading_first(self.sets)]])

    @cached_property
    def _provenances(self) -> dict[str, Provenance]:
        found: dict[str, Provenance] = {}
        for clips in self.sets.values():
            for clip in (clip for clip in self.clips if clip.id in clips):
                record = clips[clip.id].record
                provenance = found.setdefault(clip.id, Provenance(record.id))
                # A set that stores only clips knows their recording by its file.
                whole = record.sources[0] if clips[clip.id].stored_by_clip else record.facts[record.id]
                provenance.recording_digests.append(whole.content)
                provenance.clip_digests.append(record.facts_of(clip.id).content)
        return {clip.id: found.get(clip.id) or Provenance(clip.id) for clip in self.clips}  # a branch may lack some

    def duplicates(self) -> set[str]:
        """Test clips that share frames with training or validation."""
        return {test for _, test in duplicates_in_test(self.clips, self._provenances, self.protocol)}

    def shared(self) -> Shared:
        """The subjects and recordings that are in the test part, and in training or validation too."""
        return shared_with_test(self.clips, self._provenances, self.protocol)

    def scored_digest(self) -> str:
        """Equal for runs whose predictions.csv is about the same clips, however they were prepared."""
        scored = self.parts["test"] or self.parts["val"]
        return digest([(clip.id, clip.label, clip.start_s, clip.end_s) for clip in scored])


def leading_first(modalities: Iterable[str]) -> list[str]:
    """Those that every clip must have come before those that may be missing."""
    return sorted(modalities, key=lambda name: modality_named(name).may_be_missing)


def split_sets(protocol: str, sets: Mapping[str, ShardSet], option: str | None = None) -> Split:
    """The clips are the leading set's: a model that reads video takes every video, with or without a skeleton.

    `option` is the one by which the user can choose another protocol, if there is any.
    """
    leading_name, *others = leading_first(sets)
    leading = sets[leading_name]
    dataset = leading.header.dataset
    if protocol not in dataset.protocols:
        advice = f"Pass {option} {'|'.join(dataset.protocols)}" if option else f"It has {', '.join(dataset.protocols)}"
        raise SmarthomeError(f"{dataset.name} has no split {protocol}. {advice}")
    if reason := dataset.protocols[protocol].unavailable:
        raise SmarthomeError(f"{dataset.name} cannot be split by {protocol}: {reason}")
    clips = sorted((clip for record in leading.records.values() for clip in record.clips), key=lambda clip: clip.id)
    parts = {part: [clip for clip in clips if clip.parts.get(protocol) == part] for part in PARTS}
    if not parts["train"]:
        raise SmarthomeError(f"{leading.folder}: none of its {len(clips):,} clips trains under the split {protocol}")
    for name in others:
        if not any(clip.id in sets[name] for clip in parts["train"]):
            noun = modality_named(name).noun
            raise SmarthomeError(f"{sets[name].folder}: has no {noun} for any training clip of {leading.folder}")
    labels = {clip.label for part in parts.values() for clip in part}
    return Split(protocol, parts, [name for name in dataset.classes if name in labels], dict(sets))
