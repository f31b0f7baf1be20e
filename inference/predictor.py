"""A trained run, applied to clips in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, tee

import numpy as np
import torch

from smarthome.training.data.loader import BatchLoader, probabilities
from smarthome.training.data.modalities import modality_named
from smarthome.training.data.modalities.base import ClipsInMemory
from smarthome.training.engine.execution import full_precision, to_device
from smarthome.training.runs.checkpoints import load_network
from smarthome.training.runs.folder import Run

from .recordings import Clip, PreparedRecording

NOBODY = "nobody"  # the flag of a recording in which no person was seen


@dataclass(frozen=True)
class Prediction:
    clip: str
    predicted: str | None  # None with nobody there
    scores: dict[str, float]  # by class, best first; empty with nobody there
    flags: list[str]


class Predictor:
    def __init__(self, run: Run, device: torch.device, trust_code: bool = False) -> None:
        self.config, self.recipe, self.device = run.config, run.recipe, device
        self.network = to_device(load_network(run, trust_code), device)

    def scores(self, clips: Iterable[Clip]) -> Iterator[np.ndarray]:
        """The probabilities of each clip. Only a few clips are held at a time."""
        shapes, clips = self.config.shapes, iter(clips)
        at_once = min(modality_named(name).clips_at_once for name in shapes)
        while group := list(islice(clips, at_once)):
            by_modality = {name: ClipsInMemory(clip[name] for clip in group) for name in shapes}
            loader = BatchLoader(by_modality, shapes, self.recipe, self.device)
            with full_precision():
                scores = probabilities(self.network, loader, np.arange(len(group)), at_once)
            yield from scores

    def classify(self, recordings: Iterable[PreparedRecording]) -> Iterator[Prediction]:
        """Each recording as one clip."""
        to_score, to_name = tee(recordings)
        for scores, recording in zip(self.scores(each.whole() for each in to_score), to_name):
            flags = recording.warn_of_flags()
            if recording.shows_somebody():
                ranked = dict(sorted(zip(self.config.classes, scores.tolist()), key=lambda pair: -pair[1]))
                yield Prediction(recording.name, predicted=next(iter(ranked)), scores=ranked, flags=flags)
            else:
                yield Prediction(recording.name, predicted=None, scores={}, flags=[NOBODY, *flags])
