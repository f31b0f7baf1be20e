"""`make gpu-check`: the GPU tests, the three commands and the training benchmark, with no download, in one table."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch

from .measuring import PREP, TRAIN, machine

_TARGET_S = 480


@dataclass(frozen=True)
class Outcome:
    step: str
    result: str  # "ok", "FAILED" or "TIMED OUT"
    seconds: float
    details: list[str]


class Check:
    """Each step is a process with a time limit, so that neither a crash nor a hang keeps the next from running."""

    def __init__(self, logs: Path, limit_s: float) -> None:
        self.logs, self.limit_s = logs, limit_s
        self.outcomes: list[Outcome] = []
        logs.mkdir(parents=True, exist_ok=True)

    def run(self, step: str, command: Sequence[object], show: str = "") -> bool:
        """The table gets the lines of output that hold `show`, or else the last."""
        print(f"{step} ...", file=sys.stderr, flush=True)
        log, started = self.logs / f"{step.replace(' ', '-')}.log", time.perf_counter()
        result = self._result_of(command, log)
        lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
        details = [line for line in lines if show and show in line] or lines[-1:]
        details += [] if result == "ok" else [f"see {log}"]
        self.outcomes.append(Outcome(step, result, time.perf_counter() - started, details))
        return result == "ok"

    def _result_of(self, command: Sequence[object], log: Path) -> str:
        env = os.environ | {"TQDM_DISABLE": "1", "HF_HUB_OFFLINE": "1", "SMARTHOME_TEST_NETWORK": ""}
        env["SMARTHOME_TEST_GPU"] = "1"
        with log.open("w") as file:
            process = subprocess.Popen(
                list(map(str, command)), stdout=file, stderr=subprocess.STDOUT, env=env, start_new_session=True
            )
        try:
            return "FAILED" if process.wait(self.limit_s) else "ok"
        except subprocess.TimeoutExpired:
            return "TIMED OUT"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with its workers, which may hold the GPU
                process.wait()

    def table(self) -> str:
        rows = [f"{'step':18} {'result':9} seconds  details"]
        for outcome in self.outcomes:
            details = f"\n{'':38}".join(outcome.details)
            rows.append(f"{outcome.step:18} {outcome.result:9} {outcome.seconds:7.0f}  {details}")
        total_s = sum(outcome.seconds for outcome in self.outcomes)
        rows.append(f"{'all':18} {'ok' if self.passed else 'FAILED':9} {total_s:7.0f}  the aim is {_TARGET_S} on a GPU")
        return "\n".join(rows)

    @property
    def passed(self) -> bool:
        return all(outcome.result == "ok" for outcome in self.outcomes)


def run_steps(check: Check, folder: Path, on_cpu: bool) -> None:
    def size(tiny: str, full: str = "") -> list[str]:
        return (tiny if on_cpu else full).split()

    python, device = sys.executable, ["--device", "cpu" if on_cpu else "cuda"]
    where = ["--data", folder / "data", "--shards", folder / "shards"]
    check.run("GPU tests", [python, "-m", "pytest", "-q", "--numprocesses", 4, "tests/test_gpu.py"])

    script = "import sys; from benchmarks.generated import write_weights; write_weights(sys.argv[1])"
    has_weights = check.run("generate weights", [python, "-c", script, folder])
    check.run("generate clips", [PREP, "sample", folder / "data", "--frames", *size("8", "140")])
    check.run("skeletons", [PREP, "skeletons", "--rotate", *where])
    crops = [PREP, "crops", "--mode", "full", *size("--size 40"), *where]
    if not check.run("crops", [*crops, "--weights", folder / "maskrcnn.pth", *device, *size("--resolution 32")]):
        check.run("crops from poses", [*crops, "--detector", "pose", "--overwrite"])  # for the steps below

    sta = [TRAIN, "sta", "--split", "cs", "--epochs", 2, "--run", folder / "run", *device, *where]
    tiny_sta = size("--epochs 1 --set size=33 --set video_frames=2 --set hidden=8 --set test_views=1")
    check.run("sta", [*sta, "--init", folder / "i3d.pt" if has_weights else "random", *tiny_sta], show="test:")

    benchmark = [python, "-m", "benchmarks.training", "--shards", folder / "shards", *device]
    check.run("benchmark", [*benchmark, *size("lstm litegcn --steps 2", "--steps 30 --repeats 1")], show="  |  ")


@click.command()
@click.option("--cpu", "on_cpu", is_flag=True, help="Try the steps themselves, at tiny sizes and without a GPU.")
@click.option("--logs", type=click.Path(path_type=Path), default="build/gpu-check", help="For each step's output.")
@click.option("--limit", "limit_s", default=_TARGET_S, help="Seconds after which a step is stopped.")
def main(on_cpu: bool, logs: Path, limit_s: int) -> None:
    if not on_cpu and not torch.cuda.is_available():
        raise click.ClickException("torch sees no GPU. To try the steps on a CPU: make gpu-check ARGS=--cpu")
    check = Check(logs, limit_s)
    with TemporaryDirectory() as folder:
        run_steps(check, Path(folder), on_cpu)
    print(f"{'No GPU' if on_cpu else torch.cuda.get_device_name()}, {machine()}; torch {torch.__version__}")
    print(check.table())
    sys.exit(not check.passed)


if __name__ == "__main__":
    main()
