"""Whether a clip is like those that a classifier was trained on. Its softmax is just as sure of anything else."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from smarthome.training.data import draws
from smarthome.training.data.loader import BatchLoader, BatchRequest, probabilities

_SHRINKAGE = 0.1  # of the mean variance is added to each, as a few clips show only some of the ways in which they vary
_DIRECTIONS = 128
_FOLDS, _FEWEST_SUBJECTS = 5, 3
_FAMILIAR_SHARE = 0.98  # of the training clips, when each is judged without its own subject
_FEWEST_CLIPS = 20  # from which a limit can be told


@dataclass(frozen=True)
class Familiarity:
    """The Mahalanobis distance to the nearest class's mean, with one covariance for all classes."""

    means: Tensor  # (classes, width)
    directions: Tensor  # (directions, width), orthonormal: those in which clips of one class vary most
    deviations: Tensor  # (directions + 1,): along each, and last along any other
    limit: Tensor  # (): the distance beyond which a clip is unfamiliar

    @classmethod
    def _fitted(cls, features: Tensor, labels: Tensor) -> "Familiarity":
        classes, rows = labels.unique(return_inverse=True)
        means = torch.stack([features[labels == label].mean(0) for label in classes])
        residuals = (features - means[rows]) / len(features) ** 0.5
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            _, spreads, directions = torch.svd_lowrank(residuals, q=min(_DIRECTIONS, *residuals.shape))
        total, width = residuals.square().sum(), features.shape[1]
        elsewhere = (total - spreads.square().sum()).clamp(min=0) / max(width - len(spreads), 1)
        variances = torch.cat([spreads.square(), elsewhere[None]]) + _SHRINKAGE * total / width + 1e-12
        return cls(means, directions.T.contiguous(), variances.sqrt(), torch.tensor(torch.inf))

    @classmethod
    def learn(
        cls, features: np.ndarray, augmented: np.ndarray, labels: np.ndarray, subjects: Sequence[object]
    ) -> "Familiarity":
        """From training clips alone, plain and as training saw them. With too few, nothing is unfamiliar."""
        if not features.shape[1]:
            return cls(torch.zeros(1, 0), torch.zeros(0, 0), torch.ones(1), torch.tensor(torch.inf))
        x, y = torch.from_numpy(features), torch.from_numpy(labels)
        people = list(dict.fromkeys(subjects))
        order = map(people.index, subjects) if len(people) >= _FEWEST_SUBJECTS else labels.argsort().argsort().tolist()
        folds, plain, varied = torch.tensor(list(order)) % _FOLDS, list[float](), list[float]()
        for fold in folds.unique():
            if (judged := (folds == fold) & torch.isin(y, y[folds != fold])).any():
                others = cls._fitted(x[folds != fold], y[folds != fold])
                plain += others.distances(x[judged]).tolist()
                varied += others.distances(torch.from_numpy(augmented)[judged]).tolist()
        if len(plain) < _FEWEST_CLIPS:
            return cls._fitted(x, y)
        # Where the clips are all but alike, the first alone would reject any window that is placed a little off.
        limit = max(np.quantile(plain, _FAMILIAR_SHARE), np.median(varied))
        return replace(cls._fitted(x, y), limit=torch.tensor(float(limit)))

    def distances(self, features: Tensor) -> Tensor:
        def whitened(x: Tensor) -> Tensor:
            along = x @ self.directions.T  # (n, directions)
            return torch.cat([along / self.deviations[:-1], (x - along @ self.directions) / self.deviations[-1]], dim=1)

        exact = "donot_use_mm_for_euclid_dist"
        return torch.cdist(whitened(features), whitened(self.means), compute_mode=exact).amin(1)

    def knows(self, features: np.ndarray) -> np.ndarray:
        return (self.distances(torch.from_numpy(features)) <= self.limit).numpy()


@contextmanager
def _noting_features(network: nn.Module, classes: int) -> Iterator[list[Tensor]]:
    """For each call of the network, what its classifying layers were given: (batch, width), of length 1."""
    linear = {name: m for name, m in network.named_modules() if isinstance(m, nn.Linear) and m.out_features == classes}
    heads = [layer for name, layer in linear.items() if "head" in name] or list(linear.values())[-1:]
    batches: list[Tensor] = []
    given: list[Tensor] = []

    def join(_network: nn.Module, _inputs: object, logits: Tensor) -> None:
        parts = [each.float().reshape(len(logits), -1, each.shape[-1]).mean(1) for each in given]
        batches.append(functional.normalize(torch.cat([logits[:, :0], *map(functional.normalize, parts)], dim=1)))
        given.clear()

    with ExitStack() as hooks:
        for head in heads:
            hooks.callback(head.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0])).remove)
        hooks.callback(network.register_forward_hook(join).remove)
        yield batches


def scores_and_features(
    network: nn.Module, loader: BatchLoader, clips: np.ndarray, batch: int, classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """`probabilities`, and each clip's features (clips, width). The width is 0 if no linear layer classifies."""
    with _noting_features(network, classes) as batches:
        scores = probabilities(network, loader, clips, batch)
    by_view = torch.cat(batches).unflatten(0, (len(clips), -1))  # (clips, views, width)
    return scores, functional.normalize(by_view.mean(1)).cpu().numpy()


@torch.inference_mode()
def augmented_features(
    network: nn.Module, loader: BatchLoader, clips: np.ndarray, batch: int, classes: int
) -> np.ndarray:
    """Of each clip under one draw of training's augmentation."""
    drawn = draws.for_training(loader.recipe, len(clips), np.random.default_rng(0))
    requests = [BatchRequest(clips[at : at + batch], drawn[at : at + batch]) for at in range(0, len(clips), batch)]
    with _noting_features(network.eval(), classes) as batches:
        for inputs in loader.batches(requests):
            network(*inputs)
    return torch.cat(batches).cpu().numpy()
