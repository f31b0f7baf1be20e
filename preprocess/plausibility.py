"""Signs that a skeleton was not read as it was meant: wrong units, joint order or up axis."""

import numpy as np

from smarthome.data_manifests import Layout

from .skeleton import Skeleton, landmark

_LIMBS = (("hip", "knee"), ("knee", "ankle"), ("shoulder", "elbow"), ("elbow", "wrist"))
_FRAMES_LOOKED_AT = 8

ADVICE = {
    "units": "the torso is not 0.15 to 1.2 long, so the coordinates are not in metres",
    "joint-order": "the limbs are out of proportion, so the joints are not in the layout's order",
    "up-axis": "the spine never points along +y: right for someone who lies throughout, else the up axis is wrong",
}


def implausibilities(skeleton: Skeleton, layout: Layout) -> list[str]:
    """Keys of ADVICE, for the skeleton as it was read."""
    frames = np.flatnonzero(skeleton.present[:, 0])
    if not len(frames):
        return []
    body = skeleton.joints[frames[:: -(-len(frames) // _FRAMES_LOOKED_AT)], 0]
    spine = landmark(body, layout, "neck") - landmark(body, layout, "pelvis")
    spine_length = np.linalg.norm(spine, axis=-1)
    torso = max(float(spine_length.mean()), 1e-9)
    ends = np.array(
        [[[layout.joints.index(f"{side}_{j}") for j in limb] for limb in _LIMBS] for side in ("left", "right")]
    )
    limbs = np.linalg.norm(body[:, ends[..., 0]] - body[:, ends[..., 1]], axis=-1).mean(0) / torso  # (sides, limbs)
    is_3d = body.shape[-1] == 3
    up = spine[:, 1] if is_3d else -spine[:, 1]  # pixels count downwards
    found = {
        "units": is_3d and not 0.15 <= torso <= 1.2,
        "joint-order": limbs.max() > (1.7 if is_3d else 3) or (is_3d and limbs.min() < 0.15),
        "up-axis": not (up > 0.5 * spine_length).any(),
    }
    return [name for name, holds in found.items() if holds]
