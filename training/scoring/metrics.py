"""Computes a classifier's accuracies and their intervals."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

_Z = 1.96  # for 95% intervals
_BISECTIONS = 30
_MAX_LOG_MULTIPLIER = 30.0  # the bisection searches the Lagrange multiplier's logarithm within plus and minus this
_ENOUGH_SUBJECTS = 5


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    """Returns the 95% interval of a proportion. SciPy's would cost every run a second and 60 MB to import."""
    centre, reach = right + _Z**2 / 2, _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4)
    return max(0.0, (centre - reach) / (count + _Z**2)), min(1.0, (centre + reach) / (count + _Z**2))


def mean_recall_interval(right: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the score interval, with a continuity correction, of the mean of proportions along the last axis.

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
    """Returns the interval's lower end, by bisection on the Lagrange multiplier that pulls the accuracies down."""

    def standard_error(accuracies: np.ndarray) -> np.ndarray:
        """Returns the mean's standard error. It divides by n - 1, or it would be too small for many tiny classes."""
        return np.sqrt(((accuracies * (1 - accuracies)).clip(0) / np.maximum(counts - 1, 1)) @ weights**2)

    half_a_clip, observed_error = (weights / counts * (observed > 0)).max(-1) / 2, standard_error(observed)
    high = np.full(observed.shape[:-1], _MAX_LOG_MULTIPLIER)
    low = -high
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        pull = np.exp(middle)[..., None] * weights / counts
        # The likeliest accuracies under that pull solve: observed - p = pull * p * (1 - p).
        likeliest = 2 * observed / (1 + pull + np.sqrt((1 - pull) ** 2 + 4 * pull * (1 - observed)))
        error = np.maximum(standard_error(likeliest), observed_error)
        too_far = (observed - likeliest) @ weights - half_a_clip > _Z * error
        low, high = np.where(too_far, low, middle), np.where(too_far, middle, high)
    return likeliest @ weights


def _without_each_subject(labels: Sequence[str], right: np.ndarray, subjects: Sequence[object]) -> np.ndarray:
    """Returns (2, subjects): the accuracy and the mean per-class accuracy that remain without each subject."""
    rows, columns = (np.unique(list(map(repr, keys)), return_inverse=True)[1] for keys in (subjects, labels))
    counts, hits = np.zeros((2, rows.max() + 1, columns.max() + 1))  # each (subjects, classes)
    np.add.at(counts, (rows, columns), 1)
    np.add.at(hits, (rows, columns), right)
    counts, hits = counts.sum(0) - counts, hits.sum(0) - hits
    return np.stack([hits.sum(1) / counts.sum(1), (hits / counts.clip(1)).sum(1) / (counts > 0).sum(1)])


def interval_over_subjects(value: float, without_each: Sequence[float]) -> tuple[float, float]:
    """Returns the 95% interval of a figure from 0 to 1, by a jackknife: from its values without each subject."""
    from scipy.special import stdtrit  # the quantiles of Student's t

    others = len(without_each) - 1
    reach = float(stdtrit(others, 0.975) * np.sqrt(others * np.var(without_each)))
    return max(0.0, value - reach), min(1.0, value + reach)


def score(labels: Sequence[str], predicted: Sequence[str], subjects: Sequence[object] = ()) -> dict[str, Any]:
    """Returns the accuracies and their intervals. The mean per-class accuracy is over the classes that have clips.

    One person's clips tend to be right or wrong together. So with enough `subjects`, one for each clip, an interval is
    widened to that over subjects.
    """
    counts = Counter(labels)
    outcomes = [label == guess for label, guess in zip(labels, predicted, strict=True)]
    right = Counter(compress(labels, outcomes))
    recall = {name: right[name] / counts[name] for name in sorted(counts)}
    low, high = mean_recall_interval(np.array([right[n] for n in recall]), np.array([counts[n] for n in recall]))
    figures: dict[str, Any] = {
        "clips": len(labels),
        "accuracy": right.total() / len(labels),
        "mean_per_class_accuracy": sum(recall.values()) / len(recall),
        "accuracy_interval": wilson_interval(right.total(), len(labels)),
        "mean_per_class_accuracy_interval": (float(low), float(high)),
        "per_class_accuracy": recall,
    }
    if None not in subjects and (people := len(set(subjects))) >= _ENOUGH_SUBJECTS:
        figures["subjects"] = people
        remaining = _without_each_subject(labels, np.array(outcomes), subjects).tolist()
        for name, without_each in zip(("accuracy", "mean_per_class_accuracy"), remaining):
            starts, ends = zip(figures[f"{name}_interval"], interval_over_subjects(figures[name], without_each))
            figures[f"{name}_interval"] = min(starts), max(ends)
    return figures
