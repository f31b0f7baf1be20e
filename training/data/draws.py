"""The random numbers behind a sample.

Each sample is a pure function of its clip and one row of numbers from 0 to 1. So a batch is the same whatever the
number of loader workers or devices, and a resumed run needs no stored random state. At 0.5 a draw changes nothing.
"""

import numpy as np

from smarthome.training.zoo.recipes import Recipe, SkeletonInput

LENGTH, PLACE, MIRROR, ZOOM = 0, 1, 2, 3
PAN, COLOUR, ANGLES, STRETCH = slice(4, 6), slice(6, 8), slice(8, 11), slice(11, 14)
WARP, DISTORTION, NOISE = slice(-4, -2), -2, -1  # drawn only for the recipes that use them


def per_frame(recipe: SkeletonInput) -> slice:
    return slice(STRETCH.stop, STRETCH.stop + recipe.frames)


def _width(recipe: Recipe) -> int:
    if not isinstance(recipe, SkeletonInput):
        return STRETCH.stop
    return per_frame(recipe).stop - (WARP.start if recipe.time_warp or recipe.limbs or recipe.jitter_m else 0)


def for_training(recipe: Recipe, samples: int, rng: np.random.Generator) -> np.ndarray:
    return rng.random((samples, _width(recipe)), np.float32)


def for_testing(recipe: Recipe) -> np.ndarray:
    """One row for each view: evenly placed spans, as long as those of training are on average, and nothing else."""
    draws = np.full((recipe.test_views, _width(recipe)), 0.5, np.float32)
    draws[:, PLACE] = np.linspace(0, 1, recipe.test_views) if recipe.test_views > 1 else 0.5
    draws[:, LENGTH] = 0.5 if recipe.test_views > 1 else 0
    draws[:, ZOOM] = 0
    return draws


def spans(recipe: Recipe, durations_s: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """(samples, 2): the start and end of what each sample sees, from 0 to 1 of its clip."""
    share = np.minimum(1, recipe.window_s / np.maximum(durations_s, 1e-6)) if recipe.window_s else 1
    length = share * (1 - recipe.time_crop * draws[:, LENGTH])
    start = (1 - length) * draws[:, PLACE]
    return np.stack([start, start + length], 1).astype(np.float32)
