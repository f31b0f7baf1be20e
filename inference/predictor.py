"""A trained run, applied to clips in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch

from smarthome.preprocess.crops.cutting import Crops
from smarthome.preprocess.skeletons.schema import Skeleton
from smarthome.preprocess.timing import WHOLE
from smarthome.training.data.loader import Feed, probabilities
from smarthome.training.engine.loop import place
from smarthome.training.runs.checkpoints import load_network
from smarthome.training.runs.folder import Run
from smarthome.training.tasks.evaluation import full_precision

from .recordings import NewRecording

Clip = tuple[Skeleton | None, Crops | None]


@dataclass(frozen=True)
class _InMemory:
    clips: Sequence[Clip]

    def __len__(self) -> int:
        return len(self.clips)

    def skeleton(self, index: int) -> Skeleton | None:
        return self.clips[index][0]

    def video(self, index: int) -> Crops | None:
        return self.clips[index][1]

    def skeleton_frames(self) -> int:
        return sum(len(skeleton.times_s) for skeleton, _ in self.clips if skeleton)


class Predictor:
    def __init__(self, run: Run, device: torch.device, trust_code: bool = False) -> None:
        self.config, self.recipe, self.device = run.config, run.recipe, device
        self.network = place(load_network(run, trust_code), device)

    def scores(self, clips: Iterable[Clip]) -> Iterator[np.ndarray]:
        """The probabilities of each clip. Only a few clips are held at a time."""
        clips, at_once = iter(clips), 2 if self.config.crops else 64
        while group := list(islice(clips, at_once)):
            feed = Feed(_InMemory(group), self.recipe, self.config.body, self.device)
            with full_precision():
                scores = probabilities(self.network, feed, np.arange(len(group)), at_once)
            yield from scores

    def rank(self, recordings: list[NewRecording]) -> Iterator[dict[str, Any]]:
        def whole(recording: NewRecording) -> Clip:
            crops = list(recording.crops([WHOLE])) if self.config.crops else [None]
            return recording.poses.clip() if recording.poses else None, crops[0]

        for recording, scores in zip(recordings, self.scores(map(whole, recordings))):
            ranked = dict(sorted(zip(self.config.classes, scores.tolist()), key=lambda pair: -pair[1]))
            yield {"clip": recording.id, "predicted": next(iter(ranked)), "scores": ranked}
