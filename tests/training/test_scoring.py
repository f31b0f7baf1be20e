import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from smarthome.training.scoring.metrics import mean_recall_interval, score
from tests.support.helpers import train

SIZES = {
    "one clip each": [1] * 30,
    "1 to 3": [1, 2, 3] * 10,
    "a few of 1 to 3": [1, 2, 3, 2],
    "2 each": [2] * 60,
    "one tiny class": [1, 200, 200, 200],
    "long tail": [1, 1, 2, 3, 5, 8, 20, 50, 150, 600],
    "10 each": [10] * 8,
    "large": [300] * 20,
}


@pytest.mark.parametrize("sizes", SIZES)
def test_the_interval_of_mean_per_class_accuracy_covers(sizes):
    counts, rng = np.array(SIZES[sizes]), np.random.default_rng(0)
    even = [np.full(len(counts), accuracy) for accuracy in (0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99)]
    uneven = [np.linspace(0.3, 0.99, len(counts)), np.linspace(0.99, 0.01, len(counts)), rng.random(len(counts))]
    for accuracies in even + uneven:
        low, high = mean_recall_interval(rng.binomial(counts, accuracies, (2000, len(counts))), counts)
        covered = (low <= accuracies.mean()) & (accuracies.mean() <= high)
        assert covered.mean() > 0.94  # 95%, less two standard errors of the simulation


@pytest.mark.parametrize("accuracies", [[0.5] * 20, [0.95] * 20, [0.05, 0.99] * 10])
def test_with_large_classes_it_is_hardly_wider_than_the_true_spread(accuracies):
    counts, accuracies = np.full(20, 100), np.array(accuracies)
    right = np.random.default_rng(0).binomial(counts, accuracies, (2000, 20))
    low, high = mean_recall_interval(right, counts)
    assert (high - low).mean() < 1.15 * 2 * 1.96 * (right / counts).mean(1).std()


@pytest.mark.parametrize("right", [0, 100, 200])
def test_for_one_class_it_is_scipys_corrected_wilson_interval(right):
    figures = score(["a"] * 200, ["a"] * right + ["b"] * (200 - right))
    expected = stats.binomtest(right, 200).proportion_ci(method="wilsoncc")
    assert figures["mean_per_class_accuracy_interval"] == pytest.approx(tuple(expected), abs=1.5e-3)
    uncorrected = stats.binomtest(right, 200).proportion_ci(method="wilson")
    assert figures["accuracy_interval"] == pytest.approx(tuple(uncorrected), abs=1e-5)


def scored(*texts, options=(), status=0):
    for number, text in enumerate(texts):
        Path(f"{number}.csv").write_text(text.replace(" ", "\n"))
    said = train("score", *(f"{number}.csv" for number in range(len(texts))), *options, "--json", status=status)
    return said.stderr if status else json.loads(said.stdout)["accuracy"]


def test_a_number_is_one_label_however_it_is_written():
    assert scored("clip,label,predicted a,1,1.0 b,2,2.0 c,2,1.0 d,-1,-1.0") == 0.75
    files = "clip,label,predicted,1,2 a,1,1,.6,.4 b,2,1,.6,.4", "clip,label,predicted,2.0,1.0 a,1.0,1,0,1 b,2.0,2,1,0"
    assert scored(*files, options=["--fuse"]) == 1


@pytest.mark.parametrize("form", ["p_{}", "P({})", "{}_prob", "score.{}"])
def test_columns_of_probabilities_may_share_a_prefix_or_a_suffix(form):
    columns = ",".join(map(form.format, ("drink", "dress", "drive")))
    theirs = f"clip,label,predicted,{columns} a,drink,drink,.8,.1,.1 b,dress,dress,.1,.8,.1"
    ours = "clip,label,predicted,dress,drink,drive a,drink,dress,.6,.4,0 b,dress,drink,.4,.6,0"
    assert scored(theirs, options=["--fuse"]) == scored(theirs, ours, options=["--fuse"]) == 1


def test_columns_that_are_not_classes_are_left_out_of_a_fusion():
    text = "clip,label,predicted,note,subject,best,{}eat,{}sit a,eat,eat,ok,7,.9,90%,10% b,sit,sit,,1,.8,.2,.8"
    assert scored(text.format("", ""), text.format("p_", "p_"), options=["--fuse"]) == 1


def test_names_that_match_no_label_are_refused_with_the_cause():
    assert "no prediction (0, 1) is any of the labels (eat, sit)" in scored(
        "clip,label,predicted a,eat,0 b,sit,1", status=1
    )
    for text in ("clip,label,predicted,0,1 a,eat,eat,1,0", "clip,label,predicted,0,1 a,1,1,1,0 b,2,2,0,1"):
        assert "no column (0, 1) is named for" in scored(text, options=["--fuse"], status=1)
    assert scored("clip,label,predicted,eat,sit a,eat,sit,0,1") == 0
