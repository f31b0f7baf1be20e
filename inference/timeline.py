"""A long recording as a list of activities: from a `segments` run, or by sliding a classifier along it."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from smarthome.preprocess.detection.tracking import occupied_frames
from smarthome.preprocess.timing import Span, duration_s
from smarthome.training.data.splits import Split
from smarthome.training.tasks.evaluation import full_precision
from smarthome.training.tasks.events import Event, score_events
from smarthome.training.tasks.proposals import LongSkeleton, Windows, find_events
from smarthome.training.tasks.segments import untrimmed_parts
from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import SkeletonInput

from .predictor import Clip, Predictor
from .recordings import NewRecording

_STEPS_PER_WINDOW = 4
_BRIDGED_S = 0.5  # a shorter gap in observation is not an absence


class Slider:
    """Overlapping windows as long as a training clip, and the steps of time that they vote on."""

    def __init__(self, times_s: np.ndarray, window_s: float) -> None:
        steps = max(1, round(duration_s(times_s) / window_s * _STEPS_PER_WINDOW))
        self.edges_s = times_s[0] + np.linspace(0, duration_s(times_s), steps + 1)
        self.reach = min(_STEPS_PER_WINDOW, steps)
        starts_s = np.minimum(self.edges_s[: -self.reach], times_s[-1])
        self.spans: list[Span] = list(zip(starts_s.tolist(), self.edges_s[self.reach :].tolist()))

    def events(self, name: str, scores: Iterable[np.ndarray], classes: list[str], least: float) -> list[Event]:
        votes = np.zeros((len(self.edges_s) - 1, len(classes)), np.float32)
        weights = np.hanning(self.reach + 2)[1:-1, None]  # a window speaks mostly for its middle
        for number, row in enumerate(scores):
            votes[number : number + self.reach] += weights * row
        votes /= votes.sum(1, keepdims=True).clip(1e-9)
        events = []
        for label, run in groupby(
            enumerate(np.where(votes.max(1) >= least, votes.argmax(1), -1).tolist()), lambda pair: pair[1]
        ):
            steps = [step for step, _ in run]
            if label >= 0:
                start_s, end_s = self.edges_s[[steps[0], steps[-1] + 1]].tolist()
                events.append(Event(name, start_s, end_s, classes[label], float(votes[steps, label].mean())))
        return events


def timeline(predictor: Predictor, recording: NewRecording, least: float) -> tuple[list[Event], Span]:
    """The events with at least this confidence, less the stretches with nobody there, and the recording's span."""
    config, poses, detections = predictor.config, recording.poses, recording.detections
    assert poses or detections
    if detections:
        times_s, occupied = detections.times_s, occupied_frames(detections)
    elif poses:
        times_s, occupied = poses.raw.times_s, poses.raw.present.sum(1) > 0
    if not len(times_s):
        return [], (0.0, 0.0)
    if MODELS[config.model].finds_segments:
        assert poses and isinstance(predictor.recipe, SkeletonInput)
        windows, long = (
            Windows(config, predictor.recipe, predictor.device),
            LongSkeleton(recording.id, times_s, poses.clip),
        )
        with full_precision():
            events = [e for e in find_events(predictor.network, windows, long, config.classes) if e.confidence >= least]
    else:
        slider = Slider(times_s, config.clip_duration_s)
        events = slider.events(recording.id, predictor.scores(_windows(recording, slider)), config.classes, least)
    stays = _stays(times_s, occupied)
    parts = (e._replace(start_s=max(e.start_s, start), end_s=min(e.end_s, end)) for e in events for start, end in stays)
    return [event for event in parts if event.end_s > event.start_s], (
        float(times_s[0]),
        float(times_s[0] + duration_s(times_s)),
    )


def _windows(recording: NewRecording, slider: Slider) -> Iterator[Clip]:
    poses = recording.poses
    if poses and not recording.detections:
        yield from ((poses.clip(span), None) for span in slider.spans)
        return
    for crops in recording.crops(slider.spans):
        if poses is None or not len(poses.raw.times_s):
            yield None, crops
            continue
        # The two clocks may differ, so they are aligned by relative time.
        own_s = poses.raw.times_s
        start_s, end_s = np.interp(
            np.array(slider.spans[crops.span]), slider.edges_s[[0, -1]], [own_s[0], own_s[0] + duration_s(own_s)]
        )
        yield poses.clip((min(start_s, own_s[-1]), end_s)), crops


def _stays(times_s: np.ndarray, occupied: np.ndarray) -> list[tuple[float, float]]:
    seen_s, period_s = (
        times_s[occupied],
        float(np.median(np.diff(times_s))) if len(times_s) > 1 else duration_s(times_s),
    )
    stays = np.split(seen_s, np.flatnonzero(np.diff(seen_s) > max(_BRIDGED_S, 3 * period_s)) + 1)
    return [(float(stay[0]), float(stay[-1]) + period_s) for stay in stays if len(stay)]


def score_sliding(predictor: Predictor, split: Split, least: float) -> dict[str, Any]:
    """A skeleton classifier's mAP when it is slid along the held-out recordings."""
    parts, truth = untrimmed_parts(split)
    figures = {}
    for part in ("val", "test"):
        found = []
        for recording in parts[part]:
            slider = Slider(recording.times_s, predictor.config.clip_duration_s)
            scores = predictor.scores((recording.window(span), None) for span in slider.spans)
            found += slider.events(recording.id, scores, predictor.config.classes, least)
        if parts[part]:
            figures[part] = score_events(found, [event for recording in parts[part] for event in truth[recording.id]])
    return figures
