"""Skeletons as network input. They are small, so they stay on the device if they fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.records import ClipInfo
from smarthome.preprocess.shards.reader import ShardSet
from smarthome.preprocess.skeletons.recording import SkeletonRecording
from smarthome.preprocess.skeletons.schema import Skeleton
from smarthome.training.data import draws
from smarthome.training.data.memory import free_bytes
from smarthome.training.data.skeleton_bank import SkeletonBank
from smarthome.training.data.skeleton_sampling import SkeletonSampler
from smarthome.training.zoo.recipes import SkeletonInput

from .base import Clips, Inputs, Loaded, Modality, Sampler, Selection, Shape, StoredClips, facts_of

_MEMORY_SHARE = 0.25  # of what is free, for all skeletons
_BYTES_PER_JOINT = 16  # x, y, z and confidence


class _StoredSkeletons(StoredClips):
    def __getitem__(self, index: int) -> Skeleton | None:
        clip = super().__getitem__(index)
        return None if clip is None else clip.skeleton


class Skeletons(Modality[SkeletonInput]):
    noun = "skeleton"
    tensor_names = ("joints", "confidence", "present")
    may_be_missing = True

    def has_data(self, stored: ShardSet, clip_id: str) -> bool:
        return clip_id in stored and "empty" not in stored[clip_id].flags

    def stored_clips(self, stored: ShardSet, listed: Sequence[ClipInfo]) -> Clips:
        return _StoredSkeletons(stored, listed)

    def measure(self, stored: ShardSet, listed: Sequence[ClipInfo]) -> Shape:
        facts = [facts_of(stored, clip.id) for clip in listed if self.has_data(stored, clip.id)]
        if not facts:
            raise SmarthomeError(f"{stored.folder}: no clip shows a body")
        if len({item.axes for item in facts}) > 1:
            raise SmarthomeError(f"{stored.folder}: mixes 2D and 3D skeletons")
        persons = stored.header.dataset.people or max(item.persons for item in facts)
        return {"layout": stored.header.settings["layout"], "persons": persons, "axes": facts[0].axes}

    def check(self, prepared: SkeletonRecording, shape: Shape) -> None:
        if (axes := prepared.raw.joints.shape[-1]) != shape["axes"]:
            raise SmarthomeError(f"is {axes}D, but the run was trained on {shape['axes']}D skeletons")

    def describe(self, settings: dict[str, Any]) -> str:
        if estimation := settings.get("estimation"):
            return f"estimated from video by {estimation['estimator']}"
        return settings["source"]

    def preload(self, clips: Clips, shape: Shape, device: torch.device) -> SkeletonBank | None:
        layout = LAYOUTS[shape["layout"]]
        most_frames = clips.total_frames() + len(clips)  # a clip with nobody in it takes one
        size_bytes = most_frames * shape["persons"] * len(layout.joints) * _BYTES_PER_JOINT
        if size_bytes >= _MEMORY_SHARE * free_bytes(device):
            return None
        skeletons = (clips[index] for index in range(len(clips)))
        return SkeletonBank.of(skeletons, layout, shape["persons"], most_frames).to(device)

    def read(self, clips: list[Skeleton | None], drawn: np.ndarray, recipe: SkeletonInput, shape: Shape) -> Loaded:
        return Loaded(SkeletonBank.of_few(clips, LAYOUTS[shape["layout"]], shape["persons"]))

    def sampler(self, recipe: SkeletonInput, shape: Shape, device: torch.device) -> Sampler:
        return _Sampler(recipe, shape, device)

    def example(self, recipe: SkeletonInput, shape: Shape, batch: int) -> Inputs:
        size = (batch, shape["persons"], recipe.frames, len(LAYOUTS[shape["layout"]].joints))
        return 0.3 * torch.randn(*size, 3), torch.ones(size), torch.ones(size[:2], dtype=torch.bool)


class _Sampler:
    def __init__(self, recipe: SkeletonInput, shape: Shape, device: torch.device) -> None:
        self.recipe, self.device = recipe, device
        self.sample = SkeletonSampler(recipe, LAYOUTS[shape["layout"]], flat=shape["axes"] == 2, device=device)

    def __call__(self, bank: SkeletonBank, selection: Selection) -> Inputs:
        spans = selection.spans
        if spans is None:
            spans = torch.from_numpy(draws.spans(self.recipe, bank.durations_s[selection.rows], selection.drawn))
        rows = torch.from_numpy(selection.rows).to(self.device, non_blocking=True)
        drawn = torch.from_numpy(selection.drawn).to(self.device, non_blocking=True)
        return self.sample(bank.to(self.device), rows, spans.to(self.device, non_blocking=True), drawn)


MODALITY = Skeletons()
