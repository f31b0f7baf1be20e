"""Classification figures."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z = 1.96  # 95%
_BISECTIONS = 30


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def mean_recall_interval(right: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The score interval of the mean of several proportions, with a continuity correction. Classes are the last axis.

    It is Wilson's idea: keep each mean that the result is within 1.96 standard errors of, with the error that the
    classes would have at that mean, or the observed one if that is larger. So a tiny class with no mistake is still
    uncertain, and large classes get the usual normal interval.
    """
    weights = np.full(len(counts), 1 / len(counts))
    if (single := counts == 1).sum() > 1:
        # One clip shows nothing of its class's variance. Pooled as one class, such clips have the most that they can.
        right = np.concatenate([right[..., ~single], right[..., single].sum(-1, keepdims=True)], -1)
        counts, weights = np.append(counts[~single], single.sum()), np.append(weights[~single], weights[single].sum())
    return _lowest_mean(right / counts, counts, weights), 1 - _lowest_mean(1 - right / counts, counts, weights)


def _lowest_mean(observed: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Found by bisection on the Lagrange multiplier that pulls the classes' accuracies down."""

    def standard_error(accuracies: np.ndarray) -> np.ndarray:
        """With n - 1, or it would come out too small for many tiny classes."""
        return np.sqrt(((accuracies * (1 - accuracies)).clip(0) / np.maximum(counts - 1, 1)) @ weights**2)

    half_a_clip, observed_error = (weights / counts * (observed > 0)).max(-1) / 2, standard_error(observed)
    low, high = np.full(observed.shape[:-1], -30.0), np.full(observed.shape[:-1], 30.0)  # the multiplier's logarithm
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        pull = np.exp(middle)[..., None] * weights / counts
        # The likeliest accuracies under that pull solve: observed - p = pull * p * (1 - p).
        likeliest = 2 * observed / (1 + pull + np.sqrt((1 - pull) ** 2 + 4 * pull * (1 - observed)))
        error = np.maximum(standard_error(likeliest), observed_error)
        too_far = (observed - likeliest) @ weights - half_a_clip > _Z * error
        low, high = np.where(too_far, low, middle), np.where(too_far, middle, high)
    return likeliest @ weights


def score(labels: Sequence[str], predicted: Sequence[str]) -> dict[str, Any]:
    """The mean per-class accuracy is over the classes that have clips."""
    counts = Counter(labels)
    right = Counter(label for label, guess in zip(labels, predicted, strict=True) if label == guess)
    recall = {name: right[name] / counts[name] for name in sorted(counts)}
    mean = sum(recall.values()) / len(recall)
    low, high = mean_recall_interval(np.array([right[n] for n in recall]), np.array([counts[n] for n in recall]))
    return {
        "clips": len(labels),
        "accuracy": right.total() / len(labels),
        "mean_per_class_accuracy": mean,
        "accuracy_interval": wilson_interval(right.total(), len(labels)),
        "mean_per_class_accuracy_interval": (float(low), float(high)),
        "per_class_accuracy": recall,
    }
