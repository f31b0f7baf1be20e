"""The one training loop, for every model and task, on one device or many."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from smarthome.data_manifests import SmarthomeError
from smarthome.preprocess.io.precision import autocast, quickest_type
from smarthome.preprocess.io.progress import progress_bar
from smarthome.training.data import draws
from smarthome.training.data.loader import BatchRequest
from smarthome.training.data.modalities.base import Inputs
from smarthome.training.zoo.recipes import Recipe

from .execution import Execution, to_device
from .optimizers import WeightAverage, learning_rate, make_optimizer, restore_optimizer
from .replay import Replay


class DivergedError(SmarthomeError):
    """The loss is no longer a number."""


class Task(Protocol):
    validation_metric: str  # the validation figure that picks the epoch
    can_be_replayed: bool  # whether its targets are tensors, and its network and loss never read a value

    def __len__(self) -> int:
        """Training samples in an epoch."""

    def order(self, rng: np.random.Generator) -> np.ndarray: ...

    def batches(self, requests: Sequence[BatchRequest]) -> Iterator[tuple[Inputs, Any]]:
        """Inputs and targets."""

    def loss(self, output: Any, target: Any) -> Tensor:
        """One for each sample."""

    def validate(self, network: nn.Module) -> dict[str, float]:
        """Empty where the protocol has no validation set. The loop is never given the test set."""


class Trainer:
    def __init__(self, network: nn.Module, task: Task, recipe: Recipe, execution: Execution, seed: int) -> None:
        self.task, self.recipe, self.execution, self.seed = task, recipe, execution, seed
        self.cluster = cluster = execution.cluster
        self.batch = min(recipe.batch, len(task))
        if self.batch < cluster.size:
            raise SmarthomeError(
                f"a batch of {self.batch} cannot be shared by {cluster.size} processes; raise it with --set batch=N"
            )
        self.epochs, self.steps_per_epoch = recipe.epochs_for(len(task)), len(task) // self.batch
        self.network = to_device(network, cluster.device)
        self.parallel = DistributedDataParallel(network, broadcast_buffers=False) if cluster.size > 1 else None
        self.forward: Callable[..., Any] = self.parallel or network
        if execution.compile:
            self.forward = torch.compile(self.forward, dynamic=False)
        self.optimizer = make_optimizer(network, recipe)
        self.average = WeightAverage(network) if recipe.average_weights else None
        self.precision = quickest_type(cluster.device) if recipe.mixed_precision else torch.float32
        self.scaler = torch.amp.GradScaler(cluster.device.type, enabled=self.precision == torch.float16)
        is_alone_on_gpu = cluster.device.type == "cuda" and cluster.size == 1
        # The compiler may set to work again at any call, which a recording does not allow.
        self.replay = Replay() if is_alone_on_gpu and task.can_be_replayed and not execution.compile else None
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}
        self.best_epoch = 0

    @property
    def evaluated(self) -> nn.Module:
        """The network that is validated and saved."""
        return self.average.network if self.average else self.network

    def state(self) -> dict[str, Any]:
        """The content of resume.pt, whose keys are part of the stored format."""
        return {
            "network": self.network.state_dict(),
            "judged": self.evaluated.state_dict(),
            "optimiser": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "history": self.history,
            "best": self.best,
            "best_epoch": self.best_epoch,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.evaluated.load_state_dict(state["judged"])
        restore_optimizer(self.optimizer, state["optimiser"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        self.history, self.best, self.best_epoch = state["history"], state["best"], state["best_epoch"]

    def fit(self, after_epoch: Callable[[], None], title: str) -> nn.Module:
        """Returns the network of the epoch that validation chose, or else of the last."""
        steps, first = self.steps_per_epoch, len(self.history)
        with progress_bar(title, self.epochs * steps, "step", first * steps, quiet=self.cluster.rank > 0) as progress:
            for epoch in range(first, self.epochs):
                started = time.perf_counter()
                row = {"epoch": epoch + 1, **self.train_epoch(epoch, progress.update)}
                self.cluster.share_buffers(self.evaluated)
                with self._autocast():
                    row |= {f"val_{name}": value for name, value in self.task.validate(self.evaluated).items()}
                self.history.append(row | {"seconds": time.perf_counter() - started})
                figure = f"val_{self.task.validation_metric}"
                if figure not in row:
                    self.best_epoch = epoch + 1
                elif row[figure] >= max(past[figure] for past in self.history):
                    self.best, self.best_epoch = copy.deepcopy(self.evaluated.state_dict()), epoch + 1
                progress.set_postfix({key: row[key] for key in ("epoch", "loss", figure) if key in row}, refresh=False)
                after_epoch()
        if self.best:
            self.evaluated.load_state_dict(self.best)
        return self.evaluated

    def train_epoch(self, epoch: int, on_step: Callable[[], object] = lambda: None) -> dict[str, float]:
        by_step = self._requests(epoch)
        for module in [*self.network.modules(), *(self.evaluated.modules() if self.average else ())]:
            if callable(on_epoch := getattr(module, "on_epoch", None)):
                on_epoch(epoch / self.epochs)
        self.network.train()
        batches = self.task.batches([request for requests in by_step for request in requests])
        losses = [past.get("val_loss", past["loss"]) for past in self.history]
        total, waited_s, steps = torch.zeros((), device=self.cluster.device), 0.0, self.epochs * len(by_step)
        backward: Callable[..., Tensor] = partial(self.replay, self._backward) if self.replay else self._backward
        for step, requests in enumerate(by_step, epoch * len(by_step)):
            for group in self.optimizer.param_groups:
                group["lr"] = learning_rate(self.recipe, step, steps, losses)
            for remaining in reversed(range(len(requests))):
                started = time.perf_counter()
                inputs, target = next(batches)
                waited_s += time.perf_counter() - started
                with self.parallel.no_sync() if self.parallel and remaining else nullcontext():
                    total += backward(target, *inputs)
            if self.recipe.clip_norm:
                self.scaler.unscale_(self.optimizer)
                nn.utils.clip_grad_norm_(self.network.parameters(), self.recipe.clip_norm)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad(set_to_none=not self.replay)
            if self.average:
                self.average.update(step, steps)
            on_step()
        loss = sum(self.cluster.gather(total.item())) / (len(by_step) * self.batch)
        if not math.isfinite(loss):
            raise DivergedError(
                f"training diverged in epoch {epoch + 1}; start again with --overwrite and a lower --set lr"
            )
        return {"loss": loss, "lr": self.optimizer.param_groups[0]["lr"], "data_seconds": waited_s}

    def _requests(self, epoch: int) -> list[list[BatchRequest]]:
        """For each step, this process's share of the batch, in pieces that fit its device."""
        rng = np.random.default_rng([self.seed, epoch])
        order = self.task.order(rng)
        drawn = draws.for_training(self.recipe, len(order), rng)
        torch.manual_seed(int(rng.integers(1 << 62)) + self.cluster.rank)
        by_step = []
        for step in range(self.steps_per_epoch):
            mine = np.arange(step * self.batch, (step + 1) * self.batch)[self.cluster.rank :: self.cluster.size]
            pieces = np.array_split(mine, -(-len(mine) // self.execution.batch_for(self.recipe)))
            by_step.append([BatchRequest(order[piece], drawn[piece]) for piece in pieces])
        return by_step

    def _autocast(self) -> torch.autocast:
        return autocast(self.cluster.device, self.precision)

    def _backward(self, target: Any, *inputs: Tensor) -> Tensor:
        with self._autocast():
            output = self.forward(*inputs)
        loss = self.task.loss(output, target).sum()
        # DDP averages over processes, whose shares of the batch need not be equal.
        self.scaler.scale(loss * self.cluster.size / self.batch).backward()
        return loss.detach()
