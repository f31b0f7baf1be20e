"""Classification figures."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z = 1.96  # 95%


def wilson_interval(right: int, count: int) -> tuple[float, float]:
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def score(labels: Sequence[str], predicted: Sequence[str]) -> dict[str, Any]:
    """The mean per-class accuracy is over the classes that have clips."""
    counts = Counter(labels)
    right = Counter(label for label, guess in zip(labels, predicted, strict=True) if label == guess)
    recall = {name: right[name] / counts[name] for name in sorted(counts)}
    # Each class's accuracy is drawn from its Jeffreys posterior, so that a tiny class with no error is still uncertain.
    draws = np.random.default_rng(0).beta(
        [right[name] + 0.5 for name in recall],
        [counts[name] - right[name] + 0.5 for name in recall],
        (2000, len(recall)),
    )
    mean = sum(recall.values()) / len(recall)
    reach = _Z * float(draws.mean(1).std())
    return {
        "clips": len(labels),
        "accuracy": right.total() / len(labels),
        "mean_per_class_accuracy": mean,
        "accuracy_interval": wilson_interval(right.total(), len(labels)),
        "mean_per_class_accuracy_interval": (max(0.0, mean - reach), min(1.0, mean + reach)),
        "per_class_accuracy": recall,
    }
