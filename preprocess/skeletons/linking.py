"""Giving each person one slot, where a pose estimator lists the persons of each frame in any order.

`joints` is (frames, slots, joints, 2 or 3), and `confidence` is (frames, slots, joints). A joint with confidence 0 was
not observed, and a slot without an observed joint is empty. Distances are in body sizes, so any unit will do.
"""

from collections.abc import Iterator

import numpy as np

_BLOCK_VALUES = 1 << 19  # bounds the memory that comparing frames takes
_NEAR = 0.5  # the most that a person moves from one frame to the next
_JUMP = 0.15  # the least that counts as more than an estimator's jitter
_STRANGER = 1.0  # a pose this far from everyone seen so far is a new person's
_FAR = 10.0
_RECENT_FRAMES = 15
_STEADY_SHARE = 0.8  # of the frames with company: whoever the file lists first so often stays first


def link_persons(joints: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """(frames, slots): for each person, the slot that holds them on each frame. The actor is person 0.

    Unless somebody is seen to change slots, the order stays exactly as it is.
    """
    frame_count, slots = confidence.shape[:2]
    order = np.tile(np.arange(slots, dtype=np.int16), (frame_count, 1))
    present = np.asarray(confidence.any(-1))
    frames = np.flatnonzero(present.any(1))
    if slots == 1 or len(frames) < 2:
        return order
    plain, exchanged = np.concatenate(list(_compare_neighbours(joints, confidence, frames)), axis=1)
    if not exchanged.any():
        return order

    last_seen = np.full(slots, -1)  # by person
    doubtful = frames[np.flatnonzero(np.r_[True, ~plain])].tolist()
    for start, stop in zip(doubtful, [*doubtful[1:], frame_count]):
        if start > frames[0]:
            order[start] = _match(joints, confidence, order, last_seen, start)
        order[start:stop] = order[start]
        last_seen[present[start, order[start]]] = frames[np.searchsorted(frames, stop) - 1]
    return order[:, _ranking(joints, confidence, order, present)]


def reorder(array: np.ndarray, order: np.ndarray) -> None:
    """Apply the result of `link_persons` to a (frames, slots, ...) array, in place."""
    moved = np.flatnonzero((order != np.arange(order.shape[1])).any(1))
    for frames in np.array_split(moved, array.size // _BLOCK_VALUES + 1):
        array[frames] = array[frames[:, None], order[frames]]


def _observed(joints: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    return np.where(confidence[..., None] > 0, joints, np.float32(np.nan))


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are not NaN; unlike np.nanmean, it does not warn where there are none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / np.isfinite(values).sum(axis)


def body_sizes(poses: np.ndarray) -> np.ndarray:
    return np.maximum((np.fmax.reduce(poses, -2) - np.fmin.reduce(poses, -2)).max(-1), 1e-6)


def movement_of(poses: np.ndarray) -> float:
    """How far one person's joints stray from their mean places, in body sizes."""
    strayed = np.linalg.norm(poses - _mean(poses, 0), axis=-1).ravel()
    return float(np.nan_to_num(_mean(strayed, 0)) / body_sizes(poses).mean())


def distances_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(..., slots before, slots after). Poses with no observed joint in common are compared by their centres."""
    a, b = before[..., :, None, :, :], after[..., None, :, :, :]
    by_joints = _mean(np.linalg.norm(a - b, axis=-1), -1)
    by_centres = np.linalg.norm(_mean(a, -2) - _mean(b, -2), axis=-1)
    distances = np.where(np.isnan(by_joints), by_centres, by_joints) / np.fmax(body_sizes(a), body_sizes(b))
    return np.fmin(distances, _FAR)  # an empty slot is far from everything


def _compare_neighbours(joints: np.ndarray, confidence: np.ndarray, frames: np.ndarray) -> Iterator[np.ndarray]:
    """For each of `frames` after the first: whether everyone plainly kept their slot, and whether someone left it."""
    slots = joints.shape[1]
    step = max(1, _BLOCK_VALUES // (joints[0].size * slots))
    for start in range(0, len(frames) - 1, step):
        block = frames[start : start + step + 1]
        poses, present = _observed(joints[block], confidence[block]), np.asarray(confidence[block].any(-1))
        distances = distances_between(poses[:-1], poses[1:])
        own = distances.diagonal(axis1=1, axis2=2)
        others = np.where(np.eye(slots, dtype=bool), np.inf, distances)
        nearest_other = others.min(1)  # by slot of the later frame
        recent = np.diff(block) <= _RECENT_FRAMES
        stayed = (own < _NEAR) & (4 * own < nearest_other)
        plain = ((present[:-1] == present[1:]) & (stayed | ~present[1:])).all(1)
        # The pose came from another slot, whose former holder has nowhere better to have gone.
        came_from = others.argmin(1)
        vacated = np.take_along_axis(own, came_from, 1)
        moved = (nearest_other < _NEAR) & (np.minimum(own, vacated) > np.maximum(2 * nearest_other, _JUMP))
        yield np.stack([plain, recent & moved.any(1)])


def _match(
    joints: np.ndarray, confidence: np.ndarray, order: np.ndarray, last_seen: np.ndarray, frame: int
) -> np.ndarray:
    """Each person's slot on this frame: the nearest pairs of a person and a pose come first."""
    persons = np.arange(len(last_seen))

    def poses_at(frames: np.ndarray) -> np.ndarray:
        slots = order[frames, persons]
        return _observed(joints[frames, slots], confidence[frames, slots])

    # Persons who pass each other are told apart by where they were heading.
    last, unseen = poses_at(last_seen), frame - last_seen
    velocity = np.nan_to_num(_mean(last - poses_at(np.maximum(last_seen - 1, 0)), -2))
    expected = last + (velocity * (unseen <= 2)[:, None] * unseen[:, None])[:, None]
    costs = distances_between(expected, _observed(joints[frame], confidence[frame]))
    costs += 0.2 * np.minimum((unseen[:, None] - 1) / _RECENT_FRAMES, 1)
    costs[last_seen < 0] = _STRANGER
    costs[:, ~confidence[frame].any(-1)] = 2 * _FAR  # empty slots go to whoever is left
    slots = np.zeros_like(persons)
    for _ in persons:
        person, slot = np.unravel_index(costs.argmin(), costs.shape)
        slots[person], costs[person], costs[:, slot] = slot, np.inf, np.inf
    return slots


def _ranking(joints: np.ndarray, confidence: np.ndarray, order: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The actor is whoever the file nearly always lists first; failing that, is seen longest and largest, and moves."""
    company = np.flatnonzero((present.sum(1) > 1) & present[:, 0])
    prominence = np.zeros(order.shape[1])
    for person, slots in enumerate(order.T):
        seen = np.flatnonzero(present[np.arange(len(slots)), slots])
        if len(company) > _RECENT_FRAMES and (slots[company] == 0).mean() >= _STEADY_SHARE:
            prominence[person] = np.inf
        elif len(seen):
            some = seen[:: len(seen) // 1000 + 1]
            poses = _observed(joints[some, slots[some]], confidence[some, slots[some]])
            prominence[person] = len(seen) * np.sqrt(body_sizes(poses).mean()) * (1 + min(movement_of(poses) / 0.1, 1))
    return np.argsort(-prominence, kind="stable")
