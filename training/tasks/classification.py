"""The task of naming a clip's action."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from smarthome.data_manifests import SmarthomeError
from smarthome.training.data.loader import BatchLoader, BatchRequest, probabilities
from smarthome.training.data.modalities.base import Inputs
from smarthome.training.data.splits import Split
from smarthome.training.engine.execution import Execution, full_precision
from smarthome.training.runs.config import RunConfig
from smarthome.training.runs.predictions import Predictions
from smarthome.training.zoo.recipes import ClassifierRecipe

from .familiarity import Familiarity, augmented_features, scores_and_features
from .metrics import score

_FAMILIAR_CLIPS, _FAMILIAR_CLIPS_A_CLASS = 1000, 40


class Classification:
    validation_metric = "mean_per_class_accuracy"
    output_names = ("scores",)

    def __init__(self, split: Split, config: RunConfig, recipe: ClassifierRecipe, execution: Execution) -> None:
        self.split, self.config, self.recipe, self.execution = split, config, recipe, execution
        self.can_be_replayed = not config.spec.takes_user_code
        # Nothing can be learnt from a clip that lacks every input, such as a skeleton that shows nobody.
        train = [clip for clip in split.parts["train"] if len(split.lacking(clip)) < len(split.sets)]
        if split.parts["train"] and not train:
            raise SmarthomeError("no training clip shows a body")
        self.parts, self._loaders = split.parts | {"train": train}, dict[str, BatchLoader]()
        self.labels = np.array([config.classes.index(clip.label) for clip in train], int)
        self.counts = np.bincount(self.labels, minlength=len(config.classes)).clip(1)
        counts = torch.from_numpy(self.counts).to(execution.cluster.device)
        self.weights = counts.max() / counts if recipe.balance == "weights" else torch.ones_like(counts)
        self.log_prior = (counts / counts.sum()).log() * (recipe.balance == "logit")

    def __len__(self) -> int:
        return len(self.labels)

    def _loader(self, part: str) -> BatchLoader:
        if part not in self._loaders:
            self._loaders[part] = BatchLoader(
                self.split.data_of(self.parts[part]),
                self.config.shapes,
                self.recipe,
                self.execution.cluster.device,
                workers=self.execution.workers,
            )
        return self._loaders[part]

    def order(self, rng: np.random.Generator) -> np.ndarray:
        if self.recipe.balance != "sampling":
            return rng.permutation(len(self))
        chances = 1 / self.counts[self.labels]
        return rng.choice(len(self), len(self), p=chances / chances.sum())

    def batches(self, requests: Sequence[BatchRequest]) -> Iterator[tuple[Inputs, Tensor]]:
        labels = torch.from_numpy(self.labels[np.concatenate([request.clips for request in requests])])
        targets = labels.to(self.execution.cluster.device).split([len(request.clips) for request in requests])
        return zip(self._loader("train").batches(requests), targets)

    def loss(self, output: Tensor | tuple[Tensor, Tensor], target: Tensor) -> Tensor:
        logits, penalty = output if isinstance(output, tuple) else (output, 0)
        if (logits.shape[0], logits.shape[-1]) != (len(target), len(self.counts)):
            raise SmarthomeError(
                f"the model gave {tuple(logits.shape)} where ({len(target)}, {len(self.counts)}) logits are due"
            )
        streams = logits.float().reshape(len(target), -1, len(self.counts))  # (batch, streams, classes)
        negative_log_p = -functional.log_softmax(streams + self.log_prior, -1).mean(1)
        # Smoothing aims at the prior under logit adjustment; aimed evenly, it would favour the rare classes twice.
        smoothed = negative_log_p @ self.log_prior.softmax(0)
        losses = torch.lerp(negative_log_p.gather(1, target[:, None])[:, 0], smoothed, self.recipe.label_smoothing)
        return self.weights[target] * losses + penalty

    def predict(self, network: nn.Module, part: str) -> Predictions:
        """Each process scores its own clips, so that each is counted exactly once."""
        clips, cluster = self.parts[part], self.execution.cluster
        mine = np.arange(cluster.rank, len(clips), cluster.size)
        scores = np.empty((len(clips), len(self.counts)), np.float32)
        found = (
            probabilities(network, self._loader(part), mine, self.execution.batch_for(self.recipe))
            if len(mine)
            else scores[:0]
        )
        for rank, theirs in enumerate(cluster.gather(found)):
            scores[rank :: cluster.size] = theirs
        return Predictions.from_scores([c.id for c in clips], [c.label for c in clips], self.config.classes, scores)

    def familiarity(self, network: nn.Module) -> Familiarity:
        """From an even share of each class's training clips."""
        most = max(_FAMILIAR_CLIPS // len(self.counts), _FAMILIAR_CLIPS_A_CLASS)
        by_class = (np.flatnonzero(self.labels == label) for label in np.unique(self.labels))
        chosen = np.concatenate([rows[:: -(-len(rows) // most)] for rows in by_class])
        batch, classes = self.execution.batch_for(self.recipe), len(self.counts)
        with full_precision():
            _, features = scores_and_features(network, self._loader("train"), chosen, batch, classes)
            augmented = augmented_features(network, self._loader("train"), chosen, batch, classes)
        subjects = [self.parts["train"][row].subject for row in chosen]
        return Familiarity.learn(features, augmented, self.labels[chosen], subjects)

    def validate(self, network: nn.Module) -> dict[str, float]:
        if not self.parts["val"]:
            return {}
        found = self.predict(network, "val")
        figures = score(found.labels, found.predicted)
        own = found.scores[np.arange(len(found.labels)), [found.classes.index(label) for label in found.labels]]
        return {
            "loss": float(-np.log(own.clip(1e-12)).mean()),
            **{key: figures[key] for key in ("accuracy", self.validation_metric)},
        }

    def evaluate(self, network: nn.Module) -> tuple[dict[str, Any], str]:
        """The figures of each held-out part, and predictions.csv: of the test set, or else of validation."""
        figures, found = dict[str, Any](), Predictions([], [], [], self.config.classes, np.empty((0, 0)))
        for part in ("val", "test"):
            if self.parts[part]:
                found = self.predict(network, part)
                figures |= _score_part(self.split, part, found)
        return figures, found.as_csv()

    @staticmethod
    def pool(split: Split, tables: Sequence[str]) -> tuple[dict[str, Any], str]:
        """The same for cross-validation, from each fold's predictions.csv."""
        found = Predictions.pooled(tables, split.classes)
        return _score_part(split, "test", found), found.as_csv()


def _score_part(split: Split, part: str, found: Predictions) -> dict[str, Any]:
    """The test part is scored again without its duplicates."""
    subjects = {clip.id: clip.subject for clip in split.parts[part]}
    chosen = {part: found}
    if part == "test" and (duplicates := split.duplicates()) and len(duplicates) < len(found.clips):
        chosen["test_without_duplicates"] = found.without(duplicates)
    return {
        name: score(own.labels, own.predicted, [subjects[clip] for clip in own.clips]) for name, own in chosen.items()
    }
