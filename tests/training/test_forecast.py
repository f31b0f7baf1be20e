import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from smarthome.training.engine import forecast
from smarthome.training.engine.loop import Trainer
from smarthome.training.engine.planning.plan import RunOptions
from smarthome.training.engine.planning.planner import make_plan
from smarthome.training.hardware.distributed import Cluster
from smarthome.training.hardware.execution import Execution
from tests.support.helpers import ROOT, body, clip_list, prep, read_json, tiny_overrides, train
from tests.support.interruptions import power_failure


@pytest.fixture(autouse=True)
def _short_laps(monkeypatch):
    monkeypatch.setattr(forecast, "_LAP_S", 0)


def rows_of(result):
    """Each row's model and epochs."""
    return re.findall(r"^(\S.*?) +(\d+) +\d+:\d\d:\d\d ", result.stdout, re.MULTILINE)


def test_a_dry_run_lists_every_branch_and_writes_and_downloads_nothing(sample):
    options = ["--split", "cs", "--recipe", "small", "--set", "size=36", "--set", "video_frames=2", "--epochs", 3]
    result = train("sta", *sample.where, *options, "--dry-run", "--device", "cpu")
    assert rows_of(result) == [("lstm", "3"), ("i3d", "3"), ("sta", "3")]
    assert re.search(r"In all: about \d+:\d\d:\d\d on the CPU, with \d+\.\d GB", result.stdout)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_folds_seeds_segments_and_own_models_have_forecasts(sample, untrimmed):
    assert (
        rows_of(sample.train("lstm", "--dry-run", "--split", "loso", "--seed", "0,1")) == [("lstm, 7 folds", "1")] * 2
    )
    assert rows_of(untrimmed.train("segments", "--dry-run")) == [("segments", "1")]
    code = f"{ROOT}/docs/custom_model.py:TemporalConvolution"
    assert rows_of(sample.train("custom", code, "--dry-run")) == [("custom", "1")]


@pytest.mark.slow
def test_only_what_is_left_counts_and_the_disk_is_not_underrated(sample):
    options = ["--run", "run", "--epochs", 3, "--set", "hidden=256"]
    with power_failure():
        sample.train("lstm", *options, status=1)
    result = sample.train("lstm", *options, "--dry-run")
    assert rows_of(result) == [("lstm", "2")]
    megabytes = int(re.search(r"(\d+) MB of disk", result.stdout)[1])
    assert megabytes == pytest.approx(2 * Path("run/resume.pt").stat().st_size / 1e6, abs=1)
    sample.train("lstm", *options)
    assert "Nothing is left" in sample.train("lstm", *options, "--dry-run").stdout


def test_the_time_is_that_of_all_the_runs_steps(sample, monkeypatch):
    """On a clock that only a step moves, by one second."""
    clock, update = SimpleNamespace(now=0), Trainer.update_weights
    ticks = itertools.count(1)
    monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(Trainer, "update_weights", lambda self: update(self) or setattr(clock, "now", next(ticks)))
    overrides = tiny_overrides("lstm") | {"epochs": 7, "batch": 8}
    plan = make_plan(RunOptions(model="lstm", split="cs", shards=sample.shards, overrides=overrides))
    execution = Execution(Cluster(torch.device("cpu")))
    assert forecast.forecast_one(plan, execution).seconds == 7 * (60 // 8)
    assert forecast.forecast_one(plan, execution, {"train": 800, "val": 0, "test": 9}).seconds == 7 * 100


def test_a_slow_first_scoring_pass_and_one_disturbed_pass_do_not_count(sample, monkeypatch):
    clock, passes_s = SimpleNamespace(now=0), itertools.chain([50, 1, 30], itertools.repeat(1))

    def score(self, joints, *_):
        clock.now += len(joints) * next(passes_s)

    monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(forecast, "_seconds_per_step", lambda *_: 0)
    monkeypatch.setattr("smarthome.models.lstm.SkeletonLSTM.forward", score)
    overrides = tiny_overrides("lstm") | {"epochs": 7}
    plan = make_plan(RunOptions(model="lstm", split="cs", shards=sample.shards, overrides=overrides))
    execution = Execution(Cluster(torch.device("cpu")))
    few, more = ({"train": 60, "val": clips, "test": 0} for clips in (10, 20))
    first_s, second_s = (forecast.forecast_one(plan, execution, clips).seconds for clips in (few, more))
    assert second_s - first_s == (7 + 1) * 10 * plan.recipe.test_views


@pytest.mark.slow
def test_a_branch_shows_the_time_left_in_all_and_trains_as_it_does_unwatched(sample, monkeypatch):
    sample.train("dv-mhnet", "--set", "pretrain_view=true", "--run", "quiet")
    monkeypatch.delenv("TQDM_DISABLE")
    logged = sample.train("dv-mhnet", "--set", "pretrain_view=true", "--run", "watched").stderr
    assert re.search(r"^va-lstm: .* \d\d:\d\d left in all", logged, re.MULTILINE)
    assert not re.search(r"^dv-mhnet: .* left in all", logged, re.MULTILINE)
    assert read_json("quiet/metrics.json")["test"] == read_json("watched/metrics.json")["test"]
    assert Path("quiet/predictions.csv").read_text() == Path("watched/predictions.csv").read_text()


@pytest.mark.parametrize(("options", "warns"), [([], True), (["--epochs", 400_000], False)])
@pytest.mark.slow
def test_a_paper_recipe_says_when_the_dataset_is_far_too_small_for_its_schedule(options, warns):
    for number in range(4):
        np.save(f"{number}.npy", body(seed=number))
    where = clip_list("label,skeleton,split", "a,0.npy,train", "b,1.npy,train", "a,2.npy,test", "b,3.npy,test")
    prep("skeletons", *where, "--layout", "kinect25", "--rotate")
    paper = ["--split", "given", "--recipe", "paper", "--set", "hidden=4", "--set", "layers=1"]
    result = train("lstm", *where, *paper, *options, *([] if warns else ["--dry-run"]))
    assert ("schedule is for 300 epochs of about 10,148 clips" in result.stderr) == warns
