"""From clips to batches of network inputs. Training, evaluation and prediction all come through here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from smarthome.data_manifests import LAYOUTS, SmarthomeError
from smarthome.preprocess.skeletons.schema import Skeleton
from smarthome.training.runs.folder import BodyShape
from smarthome.training.zoo.recipes import Recipe, inputs_of

from . import draws, video_sampling
from .skeleton_bank import SkeletonBank
from .skeleton_sampling import SkeletonSampler

Inputs = tuple[Tensor, ...]
_SAMPLED_AT_ONCE = 1024
_MEMORY_SHARE = 0.25


class Examples(Protocol):
    def __len__(self) -> int: ...

    def skeleton(self, index: int) -> Skeleton | None: ...

    def video(self, index: int) -> Any:
        """Something with `times_s` and `frames(indices)`."""

    def skeleton_frames(self) -> int:
        """In all clips together."""


@dataclass(frozen=True)
class Request:
    """One batch: which clips, and the random numbers of each."""

    clips: np.ndarray
    drawn: np.ndarray


class _Reads(Dataset):
    """The part of a batch that comes from disk, in a loader worker."""

    def __init__(self, examples: Examples, recipe: Recipe, shape: BodyShape | None) -> None:
        self.examples, self.video, self.shape = examples, inputs_of(recipe)[1], shape

    def __getitem__(self, request: Request) -> dict[str, Any]:
        read: dict[str, Any] = {}
        try:
            if self.shape:
                skeletons = [self.examples.skeleton(clip) for clip in request.clips.tolist()]
                read["bank"] = SkeletonBank.of_few(skeletons, LAYOUTS[self.shape.layout], self.shape.persons)
            if self.video:
                videos = [self.examples.video(clip) for clip in request.clips.tolist()]
                chosen = [
                    video_sampling.choose_frames(self.video, v.times_s, row) for v, row in zip(videos, request.drawn)
                ]
                frames = [torch.from_numpy(video.frames(indices)) for video, (indices, _) in zip(videos, chosen)]
                read["frames"] = torch.utils.data.default_collate(frames)  # in a worker, straight into shared memory
                read["spans"] = torch.from_numpy(np.stack([span for _, span in chosen]))
        except SmarthomeError as error:
            return {"error": str(error)}  # raised here, the loader would wrap it in a traceback
        return read


class Feed:
    def __init__(
        self,
        examples: Examples,
        recipe: Recipe,
        shape: BodyShape | None,
        device: torch.device,
        workers: int = 0,
        in_memory: bool | None = None,
    ) -> None:
        """Skeletons are held on the device if they fit, unless `in_memory` decides."""
        self.examples, self.recipe, self.device = examples, recipe, device
        skeleton, self.video = inputs_of(recipe)
        self.sampler, self.bank = None, None
        if skeleton and shape:
            layout, frames = LAYOUTS[shape.layout], examples.skeleton_frames() + len(examples)
            self.sampler = SkeletonSampler(skeleton, layout, shape.axes == 2, device)
            if _fits(frames * shape.persons * len(layout.joints) * 16, device) if in_memory is None else in_memory:
                skeletons = map(examples.skeleton, range(len(examples)))
                self.bank = SkeletonBank.of(skeletons, layout, shape.persons, frames).to(device)
        self._reads = _Reads(examples, recipe, shape if self.sampler and not self.bank else None)
        self._requests: list[Request] = []
        self._loader = None
        if workers:
            self._loader = DataLoader(
                self._reads,
                batch_size=None,
                sampler=self._requests,
                num_workers=workers,
                persistent_workers=True,
                pin_memory=device.type == "cuda",
                generator=torch.Generator(),  # or starting it would use a number of the stream that dropout draws from
            )

    def batches(self, requests: Sequence[Request]) -> Iterator[Inputs]:
        if self.bank and not self.video:
            yield from self._from_memory(self.bank, requests)
            return
        self._requests[:] = requests
        reads = map(self._reads.__getitem__, requests) if self._loader is None else self._loader
        for read, request in zip(reads, requests):
            if "error" in read:
                raise SmarthomeError(read["error"])
            inputs: Inputs = ()
            if self.sampler:
                bank, rows = (
                    (self.bank, request.clips)
                    if self.bank
                    else (read["bank"].to(self.device), np.arange(len(request.clips)))
                )
                inputs += self._skeletons(bank, Request(rows, request.drawn), read.get("spans"))
            if self.video:
                frames = read["frames"].to(self.device, non_blocking=True)
                inputs += (video_sampling.as_input(self.video, frames, request.drawn),)
            yield inputs

    def _from_memory(self, bank: SkeletonBank, requests: Sequence[Request]) -> Iterator[Inputs]:
        """Many batches are sampled together, since a small one costs mostly the launching of its operations."""
        together = max(1, _SAMPLED_AT_ONCE // len(requests[0].clips)) if requests else 1
        for start in range(0, len(requests), together):
            group = requests[start : start + together]
            joined = Request(np.concatenate([r.clips for r in group]), np.concatenate([r.drawn for r in group]))
            yield from zip(*(tensor.split([len(r.clips) for r in group]) for tensor in self._skeletons(bank, joined)))

    def _skeletons(self, bank: SkeletonBank, request: Request, spans: Tensor | None = None) -> Inputs:
        assert self.sampler
        if spans is None:
            spans = torch.from_numpy(draws.spans(self.recipe, bank.durations_s[request.clips], request.drawn))
        clips, drawn = (
            torch.from_numpy(array).to(self.device, non_blocking=True) for array in (request.clips, request.drawn)
        )
        return self.sampler(bank, clips, spans.to(self.device, non_blocking=True), drawn)


def _fits(size: int, device: torch.device) -> bool:
    free = psutil.virtual_memory().available
    return size < _MEMORY_SHARE * (min(free, torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else free)


@torch.inference_mode()
def probabilities(network: torch.nn.Module, feed: Feed, clips: np.ndarray, batch: int) -> np.ndarray:
    """(clips, classes), averaged over the recipe's test views."""
    views = draws.for_testing(feed.recipe)
    rows, drawn = np.repeat(clips, len(views)), np.tile(views, (len(clips), 1))
    requests = [Request(rows[at : at + batch], drawn[at : at + batch]) for at in range(0, len(rows), batch)]
    network.eval()
    scores = torch.cat([network(*inputs).float().softmax(-1) for inputs in feed.batches(requests)])
    return scores.reshape(len(clips), len(views), -1).mean(1).cpu().numpy()
