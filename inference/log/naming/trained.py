"""Names activities with a trained run, which is shown a few of its windows at a time."""

import math
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean

import msgspec
import numpy as np

from smarthome.core.events import NOBODY, UNKNOWN, Event, extend, within
from smarthome.core.tables import label_key
from smarthome.inference.predictor import Predictor
from smarthome.inference.recordings import Preparation
from smarthome.inference.timeline import Timeline, find_timeline
from smarthome.preprocess.catalog.recordings import Recording
from smarthome.preprocess.detection.observing import FOR_DETECTORS
from smarthome.preprocess.detection.schema import Detections
from smarthome.preprocess.people import People, saving
from smarthome.preprocess.people.motion import MotionGate
from smarthome.preprocess.people.observer import STILL_STRIDE_S, Observer
from smarthome.preprocess.video.frames import Frame, HeldVideo

from .company import Company, Span
from .namer import DARK
from .postures import ON_FLOOR

_SHORTEST_WINDOW_S = 2.0
_SEAMLESS_S = 1e-3
_NAMED_WINDOWS = 2  # at a time; half a window more on either side is only context
_HELD_PIXELS = 400_000_000  # 600 MB. Beyond it, frames are left out evenly


def covering(timeline: Timeline) -> list[Event]:
    """Returns one name for every moment of the timeline: that of an event, or else `unknown` or `nobody`.

    Where events overlap, the floor wins, so that nothing interrupts a fall. Then the tier of shorter events wins, since
    a long posture would hide every action. Within a tier, the surest event wins.
    """
    events = timeline.events
    usual_s = {tier: fmean(e.length_s for e in events if e.tier == tier) for tier in {e.tier for e in events}}

    def rank(event: Event) -> tuple[bool, float, float]:
        return label_key(event.activity) == label_key(ON_FLOOR), -usual_s[event.tier], event.confidence

    layers = [Event(*timeline.span_s, NOBODY), *(Event(*stay, UNKNOWN) for stay in timeline.stays_s)]
    layers += sorted(events, key=rank)
    edges_s = np.unique([edge for layer in layers for edge in layer.span_s]).clip(*timeline.span_s)
    topmost = np.zeros(len(edges_s), int)
    for number, layer in enumerate(layers):
        topmost[slice(*edges_s.searchsorted(layer.span_s))] = number
    named: list[Event] = []
    for (start_s, end_s), top in zip(pairwise(edges_s.tolist()), topmost):
        extend(named, [Event(start_s, end_s, layers[top].activity, layers[top].confidence)])
    return named


class _State(msgspec.Struct, array_like=True):
    end_s: float = 0.0
    observer: bytes | None = None
    company: Company = msgspec.field(default_factory=Company)


class RunNamer:
    """Implements `Namer` with a run's own stages. They forget all between calls, so an observer keeps who is there."""

    def __init__(
        self, preparation: Preparation, predictor: Predictor, min_confidence: float | None, state: bytes | None
    ):
        self._preparation, self._predictor, self._min_confidence = preparation, predictor, min_confidence
        saved = saving.restore(state, _State) if state else _State()
        self.end_s, self._company = saved.end_s, saved.company
        self._observer = Observer(FOR_DETECTORS, state=saved.observer)
        config = predictor.config
        self._window_s = max(_SHORTEST_WINDOW_S, config.clip_duration_s, max(config.anchors_s, default=0) / 2)
        self.poses = People.from_rows()  # its stages look at the frames only seconds later
        self._held: list[Frame] = []
        self._due_s = -math.inf  # of the next frame to hold
        self._is_settled = True
        self._still: tuple[MotionGate, Event] | None = (
            None  # a picture in which nothing moved, and the run's name for it
        )

    def state(self) -> bytes:
        return saving.save(_State(self.end_s, self._observer.state(), self._company))

    def take_company(self) -> list[Span]:
        return self._company.take()

    def see(self, frame: Frame) -> list[Event]:
        time_s = frame.time_s
        if self._is_settled and time_s - self.end_s > _SEAMLESS_S:
            self._held, self.end_s = [], time_s
        self._is_settled = False
        if time_s >= self._due_s or not self._held:
            self._held.append(frame)
            least_step_s = (_NAMED_WINDOWS + 1) * self._window_s * math.prod(frame.size) / _HELD_PIXELS
            self._due_s = max(self._due_s, time_s - least_step_s) + least_step_s
        if time_s - self.end_s < (_NAMED_WINDOWS + 0.5) * self._window_s:
            return []
        return self._name_until(time_s - self._window_s / 2)

    def settle(self, end_s: float) -> list[Event]:
        self._is_settled = True
        return self._name_until(end_s) if self._held and end_s > self.end_s else []

    def _name_until(self, end_s: float) -> list[Event]:
        steps = list({frame.time_s // STILL_STRIDE_S: frame for frame in self._held}.values())
        gate = self._still[0] if self._still else MotionGate(self._held[0].thumbnail)
        is_still = not any(gate.opens_for(frame.thumbnail) for frame in steps)
        if is_still and self._still:
            found = [self._still[1]._replace(start_s=self.end_s, end_s=end_s)]
            presence = self._presence([(frame, None) for frame in steps], end_s)
        else:
            found, detections = self._ask(end_s)
            presence = self._presence([(frame, detections.people_on(n)) for n, frame in enumerate(self._held)], end_s)
            self._still = (gate, within(found, self.end_s, end_s)[-1]) if is_still else None
        named: list[Event] = []
        for there in presence:
            for event in within(found, *there.span_s):
                if there.activity == DARK or event.activity == NOBODY:
                    event = Event(*event.span_s, there.activity)
                extend(named, [event])
        self.end_s = end_s
        self._held = [frame for frame in self._held if frame.time_s >= end_s - self._window_s / 2] or self._held[-1:]
        return named

    def _ask(self, end_s: float) -> tuple[list[Event], Detections]:
        """Returns the run's names for the held frames, and the people whom its stages found in them."""
        first_s = self._held[0].time_s
        frames = tuple(replace(frame, index=n, time_s=frame.time_s - first_s) for n, frame in enumerate(self._held))
        recording = Recording("camera", clips=[], video=HeldVideo(Path("camera"), frames=frames), untrimmed=True)
        prepared = self._preparation.prepare(recording.id, recording)
        found = [e.shifted(first_s) for e in covering(find_timeline(self._predictor, prepared, self._min_confidence))]
        found[-1] = found[-1]._replace(end_s=max(found[-1].end_s, end_s))
        return found, prepared.detections()

    def _presence(self, looks: list[tuple[Frame, People | None]], end_s: float) -> list[Event]:
        """Shows the observer those frames that are being named. Returns when it is dark, empty or occupied."""
        events: list[Event] = []
        new = [(frame, people) for frame, people in looks if self.end_s <= frame.time_s < end_s] or looks[-1:]
        edges_s = [self.end_s, *(frame.time_s for frame, _ in new[1:]), end_s]
        for (frame, people), span_s in zip(new, pairwise(edges_s)):
            now = self._observer.update(frame, people)
            self._company.update(*span_s, 0 if now.is_dark else now.headcount)
            extend(events, [Event(*span_s, DARK if now.is_dark else UNKNOWN if now.is_occupied else NOBODY)])
        return events
