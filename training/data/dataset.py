"""Prepared clips as a torch Dataset."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from smarthome.preprocess import open_shards
from smarthome.preprocess.records import PARTS
from smarthome.preprocess.stages.sets import require_complete
from smarthome.training.zoo.custom import CUSTOM, CustomRecipe
from smarthome.training.zoo.recipes import EmbeddingInput, with_overrides

from . import draws
from .loader import BatchLoader, BatchRequest
from .modalities import MODALITY_NAMES, modality_named
from .splits import split_sets


@dataclass(frozen=True, kw_only=True)
class _AnyInput(CustomRecipe, EmbeddingInput):
    pass


class ClipDataset(Dataset):
    """One part of a protocol, as dicts of `id`, `label` and the tensors that our own models take.

    Give the folder of each prepared set by its kind: `skeletons=`, `crops=` or `embeddings=`. The other `options` are
    recipe fields, such as `frames=32`, `video_frames=16`, `size=112` or `feature_frames=8`. Augmentation draws from
    torch's generator.
    """

    def __init__(self, *, protocol: str, part: str, augment: bool = False, **options: Any) -> None:
        folders = {name: folder for name in MODALITY_NAMES if (folder := options.pop(name, None))}
        if part not in PARTS or not folders:
            raise ValueError(f"part must be one of {', '.join(PARTS)}, and {' or '.join(MODALITY_NAMES)} must be given")
        split = split_sets(protocol, {name: require_complete(open_shards(folder)) for name, folder in folders.items()})
        self.recipe = with_overrides(_AnyInput(**vars(CUSTOM.recipes["default"])), {"test_views": 1} | options)
        self.classes, self.clips, self.augment = split.classes, split.parts[part], augment
        self._names = [tensor for name in folders for tensor in modality_named(name).tensor_names]
        cpu = torch.device("cpu")
        self._loader = BatchLoader(split.data_of(self.clips), split.shapes(), self.recipe, cpu, preload=False)

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> dict[str, Any]:
        clip, drawn = self.clips[index], draws.for_testing(self.recipe)[:1]
        if self.augment:
            drawn = torch.rand(drawn.shape).numpy()
        (inputs,) = self._loader.batches([BatchRequest(np.array([index]), drawn)])
        tensors = {name: tensor[0] for name, tensor in zip(self._names, inputs)}
        return {"id": clip.id, "label": self.classes.index(clip.label), **tensors}
