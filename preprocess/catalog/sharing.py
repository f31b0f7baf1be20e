"""Finds the frames that clips share: across the parts of a protocol, or under different labels."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

from smarthome.core.errors import first_few
from smarthome.preprocess.records import ClipInfo
from smarthome.preprocess.timing import Span, span_edges

_TOUCHING_S = 1e-4  # a segment may end where the next one starts


@dataclass(slots=True)
class Provenance:
    """Says where a clip's frames come from. An empty digest, as of a file with nobody in it, matches nothing."""

    recording: str
    recording_digests: list[str] = field(default_factory=list)  # equal for one file under two names
    clip_digests: list[str] = field(default_factory=list)  # equal for clips whose data is identical

    def recording_keys(self) -> list[str]:
        return [f"id:{self.recording}", *filter(None, self.recording_digests)]


class Shared(NamedTuple):
    subjects: list[int | str]
    recordings: list[str]  # as the test part names them


def duplicates_in_test(
    clips: Sequence[ClipInfo], provenances: Mapping[str, Provenance], protocol: str
) -> list[tuple[str, str]]:
    """Returns an (other id, test id) pair for each test clip that shares frames with training or validation."""
    learnt, tests = _sides(clips, protocol)
    identical, by_recording = dict[str, str](), defaultdict(list)
    tested = {key for test in tests for key in provenances[test.id].recording_keys()}
    for clip in learnt:
        for digest in filter(None, provenances[clip.id].clip_digests):
            identical.setdefault(digest, clip.id)
        for key in tested.intersection(provenances[clip.id].recording_keys()):
            by_recording[key].append(((clip.start_s, clip.end_s), clip.id))
    spans = {key: Spans(found) for key, found in by_recording.items()}
    pairs = []
    for test in tests:
        provenance, span = provenances[test.id], (test.start_s, test.end_s)
        partners = [identical.get(digest) for digest in provenance.clip_digests]
        partners += [spans[key].overlapping(span) for key in provenance.recording_keys() if key in spans]
        if partner := next(filter(None, partners), None):
            pairs.append((partner, test.id))
    return sorted(pairs)


def shared_with_test(clips: Sequence[ClipInfo], provenances: Mapping[str, Provenance], protocol: str) -> Shared:
    """Returns the subjects and recordings that are in the test part, and in training or validation too."""
    learnt, tests = _sides(clips, protocol)
    subjects = {clip.subject for clip in learnt} & {clip.subject for clip in tests}
    learnt_keys = {key for clip in learnt for key in provenances[clip.id].recording_keys()}
    tested = [provenances[clip.id] for clip in tests]
    return Shared(
        subjects=sorted((subject for subject in subjects if subject is not None), key=lambda s: (type(s) is str, s)),
        recordings=sorted({found.recording for found in tested if learnt_keys.intersection(found.recording_keys())}),
    )


def _sides(clips: Sequence[ClipInfo], protocol: str) -> tuple[list[ClipInfo], list[ClipInfo]]:
    return (
        [clip for clip in clips if clip.parts.get(protocol) in ("train", "val")],
        [clip for clip in clips if clip.parts.get(protocol) == "test"],
    )


def simultaneous(clips: Iterable[ClipInfo]) -> Iterator[tuple[ClipInfo, ClipInfo]]:
    """Yields each pair of one recording's clips that overlap in time, unless they name different persons."""
    going_on: list[ClipInfo] = []
    for clip in sorted(clips, key=lambda clip: span_edges(clip.span)):
        going_on = [other for other in going_on if span_edges(other.span)[1] > (clip.start_s or 0) + _TOUCHING_S]
        for other in going_on:
            if other.person == clip.person or not (other.person and clip.person):
                yield other, clip
        going_on.append(clip)


def overlapping_labels(clips: Iterable[tuple[object, ClipInfo]]) -> list[tuple[ClipInfo, ClipInfo]]:
    """Returns the pairs of clips that give the same frames different classes. Each comes with a key for its file."""
    by_file = defaultdict(list)
    for file, clip in clips:
        by_file[file].append(clip)
    return [(a, b) for own in by_file.values() for a, b in simultaneous(own) if a.label != b.label]


def describe_overlaps(pairs: Sequence[tuple[ClipInfo, ClipInfo]]) -> str:
    """Says how many clips the pairs hold, and which classes overlap most often."""
    classes = Counter(" with ".join(sorted((a.label, b.label))) for a, b in pairs)
    count = len({clip.id for pair in pairs for clip in pair})
    return f"{count:,} clips overlap one of another class: {first_few(name for name, _ in classes.most_common())}"


def share_frames(span: Span, others: list[Span]) -> bool:
    return Spans([(other, "other") for other in others]).overlapping(span) is not None


class Spans:
    """Holds named spans of one recording, sorted so that a search among thousands of windows is quick."""

    def __init__(self, named: list[tuple[Span, str]]) -> None:
        edges = sorted(((*span_edges(span), name) for span, name in named), key=itemgetter(0))
        self._starts_s = [start_s for start_s, _, _ in edges]
        # This holds the span that ends latest among the first one, among the first two, and so on.
        self._latest_ending = list(accumulate(edges, partial(max, key=itemgetter(1))))

    def overlapping(self, span: Span) -> str | None:
        start_s, end_s = span_edges(span)
        started = bisect_left(self._starts_s, end_s - _TOUCHING_S)
        if not started:
            return None
        _, other_end_s, name = self._latest_ending[started - 1]
        return name if other_end_s > start_s + _TOUCHING_S else None
