import sys
from pathlib import Path

import pytest

from benchmarks import gpu_epochs, gpu_steps
from benchmarks.gpu_check import Check
from benchmarks.measuring import COLUMN
from tests.support.helpers import ROOT


def test_a_step_that_fails_or_hangs_hides_no_other():
    check = Check(Path("logs"), limit_s=0.5)
    check.run("hangs", [sys.executable, "-c", "import time; time.sleep(600)"])
    check.limit_s = 60
    check.run("fails", [sys.executable, "-c", "raise OSError('no such kernel')"])
    check.run("works", [sys.executable, "-c", "print('accuracy 1'); print('done')"], show="accuracy")
    assert [outcome.result for outcome in check.outcomes] == ["TIMED OUT", "FAILED", "ok"] and not check.passed
    assert all(text in check.table() for text in ("no such kernel", "logs/fails.log", "accuracy 1"))


def test_a_benchmark_prepares_at_once_but_is_timed_only_in_its_turn(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    script = "from benchmarks.measuring import *; wait_for_turn(True); table = Table('a', 8)"
    script += "; table.add('plain', 4, []); table.add('ours', 1, [])"
    check = Check(tmp_path, limit_s=60)
    step = check.when_ready(check.start("waits", [sys.executable, "-c", script]))
    assert step.process.poll() is None and "clips/s" not in step.log.read_text()
    assert check.finish(step, show="clips/s") and "8.0 clips/s  |   4.00x" in check.table()


@pytest.mark.slow
@pytest.mark.parametrize(("benchmark", "rows"), [(gpu_steps, 4), (gpu_epochs, 5)])
def test_the_benchmarks_still_fit_the_training_loop(sample, monkeypatch, capsys, benchmark, rows):
    monkeypatch.setattr("torch.compile", lambda network, **_: network)
    options = ["--steps", "1"] if benchmark is gpu_steps else ["--shards", str(sample.shards), "--clips", "10"]
    tiny = [f"--set={change}" for change in ("backbone=tiny", "size=33", "video_frames=2", "batch=2")]
    benchmark.main(["i3d", "--device", "cpu", *options, *tiny], standalone_mode=False)
    assert sum(COLUMN in line for line in capsys.readouterr().out.splitlines()) == rows
