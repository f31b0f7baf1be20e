"""From clips to batches of network inputs. Training, evaluation and prediction all come through here."""

import pickle
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from smarthome.data_manifests import SmarthomeError
from smarthome.training.zoo.recipes import ClassifierRecipe, Recipe

from . import draws
from .memory import fits_shared_memory
from .modalities import modality_named
from .modalities.base import Clips, Inputs, Loaded, Selection, Shape

_SAMPLED_AT_ONCE = 1024
_READ_AHEAD = 2  # batches for each worker process

_Read = dict[str, Loaded] | SmarthomeError


@dataclass(frozen=True)
class BatchRequest:
    """One batch: which clips, and the random numbers of each."""

    clips: np.ndarray
    drawn: np.ndarray


class _DiskReader(Dataset):
    """The part of a batch that comes from disk, by modality. It may run in a loader worker."""

    def __init__(self, clips: Mapping[str, Clips], shapes: Mapping[str, Shape], recipe: Recipe) -> None:
        self.clips, self.shapes, self.recipe = clips, shapes, recipe

    def __getitem__(self, request: BatchRequest) -> _Read:
        loaded = {}
        try:
            for name, clips in self.clips.items():
                batch = [clips[index] for index in request.clips.tolist()]
                loaded[name] = modality_named(name).read(batch, request.drawn, self.recipe, self.shapes[name])
        except SmarthomeError as error:
            return error  # raised here, the DataLoader would wrap it in a traceback
        return loaded


class _Workers:
    """Read batches ahead, in order: in processes, or in threads where shared memory is too small to pass them."""

    def __init__(self, reader: _DiskReader, count: int, device: torch.device) -> None:
        self._reader, self._count, self._device = reader, count, device
        self._requests: list[BatchRequest] = []
        self._in_processes: bool | None = None

    def read(self, requests: Sequence[BatchRequest]) -> Iterable[_Read]:
        if self._in_processes is None:
            batch_bytes = len(pickle.dumps(self._reader[requests[0]]))
            self._in_processes = fits_shared_memory((_READ_AHEAD * self._count + 2) * batch_bytes)
        self._requests[:] = requests
        return self._processes if self._in_processes else self._in_threads(requests)

    @cached_property
    def _processes(self) -> DataLoader:
        return DataLoader(
            self._reader,
            batch_size=None,
            sampler=self._requests,
            num_workers=self._count,
            prefetch_factor=_READ_AHEAD,
            persistent_workers=True,
            pin_memory=self._device.type == "cuda",
            generator=torch.Generator(),  # or starting it would use a number of the stream that dropout draws from
        )

    def _in_threads(self, requests: Sequence[BatchRequest]) -> Iterator[_Read]:
        """Decoding JPEG, which is most of the work, releases the GIL."""
        with ThreadPoolExecutor(self._count) as pool:
            ahead: deque[Future[_Read]] = deque()
            for request in requests:
                ahead.append(pool.submit(self._reader.__getitem__, request))
                if len(ahead) > self._count:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()


class BatchLoader:
    """`clips` and `shapes` are by modality. A batch holds each modality's tensors, in the order of `clips`."""

    def __init__(
        self,
        clips: Mapping[str, Clips],
        shapes: Mapping[str, Shape],
        recipe: ClassifierRecipe,
        device: torch.device,
        *,
        workers: int = 0,
        preload: bool = True,
    ) -> None:
        self.recipe = recipe
        self._samplers = {name: modality_named(name).sampler(recipe, shapes[name], device) for name in clips}
        self._preloaded = {}
        for name in clips if preload else ():
            if (data := modality_named(name).preload(clips[name], recipe, shapes[name], device)) is not None:
                self._preloaded[name] = data
        on_disk = {name: clips[name] for name in clips if name not in self._preloaded}
        self._reader = _DiskReader(on_disk, shapes, recipe)
        self._workers = _Workers(self._reader, workers, device) if workers else None

    def batches(self, requests: Sequence[BatchRequest]) -> Iterator[Inputs]:
        return self._from_disk(requests) if self._reader.clips else self._from_memory(requests)

    def _from_disk(self, requests: Sequence[BatchRequest]) -> Iterator[Inputs]:
        reads = self._workers.read(requests) if self._workers and requests else map(self._reader.__getitem__, requests)
        for loaded, request in zip(reads, requests):
            if isinstance(loaded, SmarthomeError):
                raise loaded
            yield self._sample(request, loaded)

    def _from_memory(self, requests: Sequence[BatchRequest]) -> Iterator[Inputs]:
        """Many batches are sampled together, since a small one costs mostly the launching of its operations."""
        together = max(1, _SAMPLED_AT_ONCE // len(requests[0].clips)) if requests else 1
        for start in range(0, len(requests), together):
            group = requests[start : start + together]
            merged = BatchRequest(np.concatenate([r.clips for r in group]), np.concatenate([r.drawn for r in group]))
            sizes = [len(request.clips) for request in group]
            yield from zip(*(tensor.split(sizes) for tensor in self._sample(merged, {})))

    def _sample(self, request: BatchRequest, loaded: Mapping[str, Loaded]) -> Inputs:
        spans = next((each.spans for each in loaded.values() if each.spans is not None), None)
        inputs: Inputs = ()
        for name, sample in self._samplers.items():
            if name in loaded:
                data, rows = loaded[name].data, np.arange(len(request.clips))
            else:
                data, rows = self._preloaded[name], request.clips
            inputs += sample(data, Selection(rows, request.drawn, spans))
        return inputs


def example_inputs(shapes: Mapping[str, Shape], recipe: Recipe, batch: int = 1) -> dict[str, Tensor]:
    """Random inputs of a network's shapes, by name."""
    inputs: dict[str, Tensor] = {}
    for name, shape in shapes.items():
        modality = modality_named(name)
        inputs.update(zip(modality.tensor_names, modality.example(recipe, shape, batch), strict=True))
    return inputs


@torch.inference_mode()
def probabilities(network: torch.nn.Module, loader: BatchLoader, clips: np.ndarray, batch: int) -> np.ndarray:
    """(clips, classes), averaged over the recipe's test views."""
    views = draws.for_testing(loader.recipe)
    rows, drawn = np.repeat(clips, len(views)), np.tile(views, (len(clips), 1))
    requests = [BatchRequest(rows[at : at + batch], drawn[at : at + batch]) for at in range(0, len(rows), batch)]
    network.eval()
    scores = torch.cat([network(*inputs).float().softmax(-1) for inputs in loader.batches(requests)])
    return scores.reshape(len(clips), len(views), -1).mean(1).cpu().numpy()  # through (clips, views, classes)
