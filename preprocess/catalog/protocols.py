"""Which part of each protocol a recording belongs to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from smarthome.data_manifests import Protocol, SmarthomeError
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.records import ClipInfo, digest

from .recordings import number_or_text

Fields = Mapping[str, int | str | None]


def apply_rules(protocol: Protocol, recordings: Mapping[str, Fields]) -> dict[str, str]:
    """The part of each recording that has one."""
    rules = {"test": protocol.test, "val": protocol.val, "train": protocol.train}
    # A rule with conditions comes before one that takes what is left.
    ordered = sorted(((part, rule) for part, rule in rules.items() if rule is not None), key=lambda item: not item[1])
    parts = {}
    for name, fields in recordings.items():
        matches = (
            part for part, rule in ordered if all(_is_among(fields.get(key), values) for key, values in rule.items())
        )
        if part := next(matches, None):
            parts[name] = part
    if protocol.val_fraction:
        train = _shuffled(name for name, part in parts.items() if part == "train")
        parts |= dict.fromkeys(train[: round(len(train) * protocol.val_fraction)], "val")
    return parts


def _is_among(value: int | str | None, listed: list[int | str]) -> bool:
    """TOML has no number 08, so a user writes "08"."""
    return value in listed or value in (number_or_text(item) for item in listed if isinstance(item, str))


def read_list_file(source: Source) -> dict[str, str]:
    """PKU-MMD's split files, whose validation videos are the benchmark's test set."""
    parts: dict[str, str] = {}
    part = None
    for line in source.text().splitlines():
        title, colon, names = line.rpartition(":")
        if colon:
            part = "train" if title.strip().lower().startswith("train") else "test"
        for name in names.replace(",", " ").split():
            if part is None or parts.setdefault(name, part) != part:
                raise SmarthomeError(f"{source}: {name} is not under exactly one heading such as 'Training videos:'")
    if set(parts.values()) != {"train", "test"}:
        raise SmarthomeError(f"{source}: expected a list of training videos and one of validation videos")
    return parts


def hold_out_subjects(subjects: Iterable[int | str]) -> dict[int | str, str]:
    """A quarter of the subjects test and, given five or more, an eighth validate. The draw never varies."""
    order = _shuffled(set(subjects))
    test = max(1, round(len(order) / 4))
    val = round(len(order) / 8) if len(order) >= 5 else 0
    return dict(zip(order, ["test"] * test + ["val"] * val + ["train"] * len(order)))


def duplicates_in_test(clips: list[ClipInfo], contents: dict[str, list[str]], protocol: str) -> list[tuple[str, str]]:
    """Pairs of a clip that the model learns from, or is chosen by, and a test clip with identical data."""
    seen = defaultdict(list)
    for clip in clips:
        if clip.parts.get(protocol) in ("train", "val"):
            for content in filter(None, contents.get(clip.id, [])):
                seen[content].append(clip.id)
    tests = [clip.id for clip in clips if clip.parts.get(protocol) == "test"]
    return sorted({(seen[content][0], test) for test in tests for content in contents.get(test, []) if content in seen})


def _shuffled(names: Iterable) -> list:
    return sorted(names, key=digest)
