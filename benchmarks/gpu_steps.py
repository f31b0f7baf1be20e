"""A training step on random input that is already on the device: ours, compiled or not, beside the usual code."""

import copy
import statistics
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace

import click
import torch
from torch import Tensor, nn

from smarthome.core.devices import choose_device
from smarthome.training.data.loader import example_inputs
from smarthome.training.engine.forecast import now
from smarthome.training.engine.loop import Trainer
from smarthome.training.hardware.distributed import Cluster
from smarthome.training.hardware.execution import Execution, training_type
from smarthome.training.zoo import MODELS
from smarthome.training.zoo.recipes import Recipe, with_overrides
from smarthome.training.zoo.spec import BuildContext

from .measuring import Table, release_memory, wait_for_turn
from .usual_code import BASELINES, PlainLoop, losses, with_channels_last

_CLASSES = 31
_BATCHES = {"i3d": 8, "dv-mhnet": 64, "ctrgcn": 64}
_WARM_UP = 4
_TIMINGS = 5

Step = Callable[[], Tensor]  # returns the mean loss


class _AnyClips(SimpleNamespace):
    """As much of a task as a step needs."""

    can_be_replayed = True
    loss = staticmethod(losses)

    def __len__(self) -> int:
        return 1 << 20

    def attach(self, network: nn.Module) -> None:
        """It needs nothing of the network."""


def our_step(network: nn.Module, recipe: Recipe, labels: Tensor, inputs: list[Tensor], compiled: bool) -> Step:
    trainer = Trainer(network, _AnyClips(), recipe, Execution(Cluster(labels.device)), seed=0)
    if compiled:
        trainer.compile()
    inputs = with_channels_last(inputs)

    def step() -> Tensor:
        loss = trainer.add_gradients(labels, *inputs) / len(labels)
        trainer.update_weights()
        if trainer.compiled and trainer.compiled.has_failed:
            raise click.ClickException("compiling failed")
        return loss

    return step


def plain_step(network: nn.Module, precision: torch.dtype, labels: Tensor, inputs: list[Tensor]) -> Step:
    loop = PlainLoop(network, labels.device, precision)
    moved = loop.on_device(inputs)
    return lambda: loop.step(labels, moved)


def timed(step: Step, device: torch.device, steps: int) -> tuple[float, list[str]]:
    """The median seconds of a step; and its peak memory and first loss, which shows that all do the same work."""
    release_memory(device)
    torch.manual_seed(0)
    first_loss = step().item()
    # The first pass shows the peak, as a replayed one allocates nothing.
    memory = [f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB"] if device.type == "cuda" else []
    for _ in range(_WARM_UP):
        step()
    seconds = []
    for _ in range(_TIMINGS):
        started = now(device)
        for _ in range(steps):
            step()
        seconds.append((now(device) - started) / steps)
    return statistics.median(seconds), [*memory, f"first loss {first_loss:.3f}"]


@click.command()
@click.argument("model", type=click.Choice(list(_BATCHES)))
@click.option("--persons", default=1, type=click.IntRange(1, 2), help="With 2, a fifth of the clips show a second.")
@click.option("--steps", default=8, type=click.IntRange(1), help="In each of five timings.")
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Change a field of the default recipe.")
@click.option("--device", "device_name", default="auto")
@click.option("--wait", is_flag=True, help="After compiling, wait until stdin closes.")
def main(model: str, persons: int, steps: int, changes: tuple[str, ...], device_name: str, wait: bool) -> None:
    device, spec = choose_device(device_name), MODELS[model]
    recipe = replace(spec.recipes["default"], batch=_BATCHES[model], optimiser="sgd", lr=1e-4, weight_decay=0.0)
    recipe = with_overrides(recipe, {"dropout": 0} | dict(change.split("=", 1) for change in changes))
    recipe = replace(recipe, average_weights=False)
    shapes = {name: {"layout": "kinect25", "persons": persons, "axes": 3} for name in spec.modalities}
    torch.manual_seed(0)
    network = spec.build(recipe, BuildContext(_CLASSES, shapes))
    example = example_inputs(shapes, recipe, recipe.batch)
    if "present" in example:
        example["present"][recipe.batch // 5 :, 1:] = False
    labels = torch.randint(_CLASSES, (recipe.batch,)).to(device)

    def inputs() -> list[Tensor]:
        return [tensor.to(device) for tensor in example.values()]

    our_step(copy.deepcopy(network), recipe, labels, inputs(), compiled=True)()  # fills the compiler's cache
    release_memory(device)
    wait_for_turn(wait)
    table = Table(f"{model} step" if persons == 1 else f"{model} step, two persons", recipe.batch)
    for name, precision in BASELINES.items():
        table.add(name, *timed(plain_step(copy.deepcopy(network), precision, labels, inputs()), device, steps))
    ours = f"ours in {training_type(recipe, device)}".replace("torch.", "")
    for name, compiled in ((ours, False), (f"{ours}, compiled", True)):
        table.add(name, *timed(our_step(copy.deepcopy(network), recipe, labels, inputs(), compiled), device, steps))


if __name__ == "__main__":
    main()
