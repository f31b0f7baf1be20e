"""Prepared clips as a torch Dataset."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from smarthome.preprocess import open_shards
from smarthome.preprocess.records import PARTS
from smarthome.preprocess.stages.sets import require_complete
from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import changed

from . import draws
from .loader import Feed, Request
from .splits import ShardExamples, body_shape, split_sets


class ClipDataset(Dataset):
    """One part of a protocol, as dicts of `id`, `label` and the tensors that our own models take.

    `skeletons` and `crops` are the folders of prepared sets; give either or both. `options` are fields of the
    `custom` recipe, such as `frames=32`, `video_frames=16` or `size=112`. Augmentation draws from torch's generator.
    """

    def __init__(
        self,
        *,
        protocol: str,
        part: str,
        skeletons: str | os.PathLike[str] | None = None,
        crops: str | os.PathLike[str] | None = None,
        augment: bool = False,
        **options: Any,
    ) -> None:
        if part not in PARTS or not (skeletons or crops):
            raise ValueError(f"part must be one of {', '.join(PARTS)}, and skeletons or crops must be given")
        split = split_sets(
            protocol, *(require_complete(open_shards(Path(f))) if f else None for f in (skeletons, crops))
        )
        inputs = "both" if skeletons and crops else "skeleton" if skeletons else "video"
        self.recipe = changed(replace(MODELS["custom"].recipes["default"], test_views=1), options | {"inputs": inputs})
        self.classes, self.clips, self.augment = split.classes, split.parts[part], augment
        self._names = ["joints", "confidence", "present"] * bool(skeletons) + ["frames"] * bool(crops)
        examples = ShardExamples(split, self.clips)
        self._feed = Feed(examples, self.recipe, body_shape(split), torch.device("cpu"), in_memory=False)

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip, drawn = self.clips[index], draws.for_testing(self.recipe)[:1]
        if self.augment:
            drawn = torch.rand(drawn.shape).numpy()
        (inputs,) = self._feed.batches([Request(np.array([index]), drawn)])
        tensors = {name: tensor[0] for name, tensor in zip(self._names, inputs)}
        return {"id": clip.id, "label": self.classes.index(clip.label), **tensors}
