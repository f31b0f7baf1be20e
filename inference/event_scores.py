"""How well an events file agrees, second by second, with a clip list of true segments."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np

from smarthome.data_manifests import SmarthomeError, UsageError
from smarthome.preprocess.catalog.clip_list import clip_id_of, read_clip_list
from smarthome.preprocess.catalog.spans import parse_span
from smarthome.preprocess.io.errors import errors_about, first_few, log
from smarthome.preprocess.io.tables import from_text, label_key, read_table
from smarthome.training.tasks.events import NOBODY

from .log.alerts import RuleWatch, parse_rules
from .log.journal import ALERTS, EVENTS, RECORDINGS
from .log.naming.postures import POSTURES
from .log.stretches import NOT_RECORDED, Stretch, within


def score_events_file(
    events_path: Path, truth_path: Path, renamed: Mapping[str, str], alerts: Sequence[str]
) -> dict[str, Any]:
    """Only labelled time is scored. False alerts are counted over the whole of the list's recordings."""
    events_path = events_path / EVENTS if events_path.is_dir() else events_path
    rows = _read_events(events_path)
    spelling = {label_key(name): name for name in (*POSTURES, NOBODY, *(row.activity for _, row in rows))}
    found = _by_recording(rows, events_path.with_name(RECORDINGS))
    truth = _read_truth(truth_path, renamed, spelling, found)
    activities = list(dict.fromkeys([*spelling.values(), *(s.activity for own in truth.values() for s in own)]))

    true_s, named_s, right_s = (defaultdict[str, float](float) for _ in range(3))
    labelled_s = 0.0
    for name, segments in truth.items():
        for length_s, labels, guess in _moments(segments, found[name]):
            labelled_s += length_s
            named_s[guess] += length_s
            right_s[guess] += length_s * (guess in labels)
            for label in [guess] if guess in labels else labels:  # of labels that overlap, any one is right
                true_s[label] += length_s
    if not labelled_s:
        raise SmarthomeError(f"{truth_path}: none of its segments lies within its recording; are they in seconds?")
    if unnamed := sorted(true_s.keys() - spelling.values()):
        log.warning(f"No event is named {first_few(unnamed)}. If the log has other words, use --map LABEL=ACTIVITY")
    hours = sum(s.length_s for name in truth for s in found[name] if s.activity != NOT_RECORDED) / 3600
    raised = [(name, alert) for name, alert in _alerts(events_path, alerts, found, activities) if name in truth]
    false_alerts = sum(_is_false(alert, truth[name]) for name, alert in raised)
    return {
        "recordings": len(truth),
        "labelled_s": labelled_s,
        "accuracy": sum(right_s.values()) / labelled_s,
        "per_activity": {name: _figures(right_s[name], named_s[name], true_s[name]) for name in sorted(true_s)},
        "hours": hours,
        "alerts": len(raised),
        "false_alerts": false_alerts,
        "false_alerts_per_hour": false_alerts / hours if hours else 0.0,
    }


def _figures(right_s: float, named_s: float, true_s: float) -> dict[str, float]:
    precision = right_s / named_s if named_s else 0.0
    return {
        "precision": precision,
        "recall": right_s / true_s,
        "f1": 2 * right_s / (named_s + true_s),
        "seconds": true_s,
    }


def _read_events(path: Path) -> list[tuple[str, Stretch]]:
    table, rows = read_table(path, ["recording", "start_s", "end_s", "activity"]), []
    for line, cells in table.records().items():
        with errors_about(path), errors_about(f"line {line}", ValueError):
            start_s, end_s = parse_span(cells, table.delimiter)
            if start_s is None or end_s is None or not cells["recording"] or not cells["activity"]:
                raise SmarthomeError("needs a recording, a start_s, an end_s and an activity")
        rows.append((from_text(cells["recording"]), Stretch(start_s, end_s, from_text(cells["activity"]))))
    spelling = {label_key(row.activity): row.activity for _, row in reversed(rows)}
    return [(name, row._replace(activity=spelling[label_key(row.activity)])) for name, row in rows]


def _by_recording(rows: list[tuple[str, Stretch]], recordings_path: Path) -> dict[str, list[Stretch]]:
    """An event may run on into the recordings that follow its own, of which the log has a table."""
    spans: list[tuple[str, float, float]] = []
    listed = read_table(recordings_path, ["recording", "start", "duration_s"]) if recordings_path.exists() else None
    for cells in listed.records().values() if listed else ():
        with errors_about(recordings_path, ValueError):
            start = datetime.fromisoformat(cells["start"]).timestamp() if cells["start"] else 0.0
            spans.append((from_text(cells["recording"]), start, float(cells["duration_s"].replace(",", "."))))
    places = {name: place for place, (name, _, _) in enumerate(spans)}
    found = defaultdict(list)
    for name, event in rows:
        if name not in places:
            found[name].append(event)
            continue
        for other, start, duration_s in spans[places[name] :]:
            own = event.shifted(spans[places[name]][1] - start)
            found[other] += within([own], 0.0, duration_s)
            if own.end_s <= duration_s + 0.01:
                break
    return {name: sorted(events) for name, events in found.items() if events}


def _path_key(name: str) -> list[str]:
    *folders, file = re.split(r"[/\\]", name.casefold())
    return [clip_id_of(file) if re.search(r"\.[a-z]\w{1,7}$|\.26[45]$|\.3g.$", file) else file, *reversed(folders)]


def _read_truth(
    path: Path, renamed: Mapping[str, str], spelling: dict[str, str], found: dict[str, list[Stretch]]
) -> dict[str, list[Stretch]]:
    """By the name of each recording in the events: that whose path ends most like the list's."""
    catalog, renames = read_clip_list(path), {label_key(old): new for old, new in renamed.items()}
    if unused := [old for old in renamed if label_key(old) not in map(label_key, catalog.dataset.classes)]:
        raise UsageError(f"--map {unused[0]}: {path} has no such label; it has {', '.join(catalog.dataset.classes)}")
    by_stem = defaultdict(list)
    for name in found:
        by_stem[_path_key(name)[0]].append(name)
    truth, absent = defaultdict[str, list[Stretch]](list), []
    for recording in catalog.recordings:
        file = str(recording.video or recording.skeleton)
        key = _path_key(file)
        fitting = [name for name in by_stem[key[0]] if all(map(str.__eq__, _path_key(name), key))] or by_stem[key[0]]
        if len(fitting) > 1:
            raise SmarthomeError(f"{path}: {file} may be any of {first_few(fitting)} in the events")
        absent += [recording.id] * (not fitting)
        for clip in recording.clips if fitting else ():
            label = renames.get(label_key(clip.label), clip.label)
            segment = Stretch(clip.start_s or 0.0, clip.end_s or math.inf, spelling.get(label_key(label), label))
            truth[fitting[0]] += [segment] if label else []
    if not truth:
        raise SmarthomeError(
            f"{path}: none of its recordings ({first_few(absent)}) is in the events ({first_few(found)})"
        )
    if absent:
        log.warning(f"Left out {len(absent):,} recordings that have no events: {first_few(absent)}")
    return truth


def _moments(segments: list[Stretch], events: list[Stretch]) -> list[tuple[float, set[str], str]]:
    """Each labelled stretch's length, its labels, and its event's activity: empty where a timeline has no event."""
    # A log covers its recording, so what is labelled beyond it was never filmed. A timeline has gaps.
    is_whole = events[0].start_s == 0 and all(b.start_s - a.end_s < 0.01 for a, b in pairwise(events))
    end_s = max(event.end_s for event in events)
    segments = [
        s._replace(end_s=end_s) if s.end_s > end_s and (is_whole or math.isinf(s.end_s)) else s for s in segments
    ]
    edges_s = np.unique([edge for stretch in segments + events for edge in stretch[:2]])
    labels, guesses = [set[str]() for _ in edges_s], [""] * len(edges_s)
    for segment in segments:
        for place in range(*edges_s.searchsorted(segment[:2])):
            labels[place].add(segment.activity)
    for event in events:
        for place in range(*edges_s.searchsorted(event[:2])):
            guesses[place] = event.activity
    return [moment for moment in zip(np.diff(edges_s).tolist(), labels, guesses) if moment[1]]


def _alerts(
    events_path: Path, texts: Sequence[str], found: dict[str, list[Stretch]], activities: list[str]
) -> Iterator[tuple[str, Stretch]]:
    """Each alert's recording, with its activity over the time that the rule asks for.

    They are the log's own, unless rules are given or it has no table of them.
    """
    path = events_path.with_name(ALERTS)
    if path.exists() and events_path.name == EVENTS and not texts:
        for line, cells in read_table(path, ["recording", "time_s", "rule"]).records().items():
            with errors_about(path), errors_about(f"line {line}", ValueError):
                (rule,) = parse_rules([from_text(cells["rule"])], activities)
                time_s = float(cells["time_s"].replace(",", "."))
            yield from_text(cells["recording"]), Stretch(time_s - rule.longer_than_s, time_s, rule.activity)
        return
    for rule, (name, events) in product(parse_rules(texts, activities), found.items()):
        for episode in filter(None, map(RuleWatch(rule).see, events)):
            yield name, Stretch(episode.alert_s - rule.longer_than_s, episode.alert_s, rule.activity)


def _is_false(alert: Stretch, segments: list[Stretch]) -> bool:
    """An activity must be labelled at some time in the alert's span. An absence must have no activity in it."""
    labels = {segment.activity for segment in within(segments, alert.start_s, alert.end_s + 1e-3)}
    return bool(labels - {alert.activity}) if alert.activity in (NOBODY, NOT_RECORDED) else alert.activity not in labels
