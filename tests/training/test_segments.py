import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from smarthome.inference.timeline import Slider
from smarthome.training.tasks.events import Event, average_precision, score_events
from tests.helpers import block_clip, clip_list, prep, read_json, train, train_tiny

TRUTH = [Event("r", 0, 10, "a"), Event("r", 20, 30, "a"), Event("r", 40, 50, "a")]


def found(*spans):
    return [Event("r", start, end, "a", 1 - rank / 10) for rank, (start, end) in enumerate(spans)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (found((0, 10), (20, 30), (40, 50)), 1),
        ([], 0),
        (found((0, 10), (60, 70), (20, 30)), (1 + 2 / 3) / 3),
        (found((60, 70), (0, 10), (20, 30)), (2 / 3 + 2 / 3) / 3),  # the first hit takes the later, better precision
        (found((0, 10), (0, 9), (20, 30)), (1 + 2 / 3) / 3),  # a true segment counts once
        (found((0, 5), (20, 24.9)), 1 / 3),  # an IoU of exactly 0.5 counts
        ([Event("other", 0, 10, "a"), Event("r", 0, 10, "b")], 0),
    ],
)
def test_average_precision_of_cases_worked_out_by_hand(events, expected):
    assert average_precision(events, TRUTH, 0.5) == pytest.approx(expected)


def test_map_is_averaged_over_actions_and_over_videos():
    truth = [*TRUTH, Event("r", 60, 70, "b")]
    figures = score_events([Event("r", 60, 70, "b"), Event("r", 0, 2, "a", 0.5)], truth)
    assert (figures["map_at_0.5"], figures["map_by_video_at_0.5"]) == (0.5, 0.25)
    assert figures["map_at_0.1"] == pytest.approx((1 + 1 / 3) / 2)


@pytest.mark.parametrize(
    ("model", "options"), [("segments", ["--epochs", 25, "--set", "frames=128"]), ("litegcn", ["--epochs", 150])]
)
def test_a_timeline_finds_the_activities_and_none_where_nobody_is(untrimmed, model, options):
    untrimmed.train(model, "--run", "run", "--set", "widths=16,32", *options)
    measure = "map_at_0.3" if model == "segments" else "map_at_0.1"  # a classifier knows no background
    rows = np.loadtxt(untrimmed.data / "skeleton/0291-M.txt")
    np.savetxt("long.txt", np.vstack([rows, np.zeros((300, 150)), rows]))
    events = json.loads(train("predict", "run", "long.txt", "--timeline", "--json", "--min-confidence", 0.3).stdout)
    empty_from, empty_to = len(rows) / 30, len(rows) / 30 + 10
    assert not [event for event in events if event["end_s"] > empty_from + 0.01 and event["start_s"] < empty_to - 0.01]
    names = {8: "drink water", 13: "hand waving", 33: "sitting down", 34: "standing up"}
    labels = np.loadtxt(untrimmed.data / "label/0291-M.txt", delimiter=",")
    truth = [
        Event("long", shift + start / 30, shift + end / 30, names[n])
        for n, start, end, _ in labels
        for shift in (0, empty_to)
    ]
    assert score_events([Event(**event) for event in events], truth)[measure] > 0.5
    assert len(list(csv.DictReader(Path("long.timeline.csv").read_text().splitlines()))) == len(events)
    assert cv2.imread("long.timeline.png") is not None
    sliding = ["--timeline"] * (model != "segments")
    figures = json.loads(train("evaluate", "run", *sliding, "--json").stdout)["test"]
    assert figures["segments"] == 24 and figures[measure] > 0.5
    if model == "segments":
        assert figures["map_at_0.5"] == pytest.approx(read_json("run/metrics.json")["test"]["map_at_0.5"])
        assert Path(train("export", "run").stdout.strip()).exists()


def test_a_video_classifier_slides_along_a_video():
    block_clip("long", [(100 + n, 30) for n in range(40)] + [None] * 40)
    dataset = clip_list(
        "label,video,start_s,end_s,split", *(f"{n % 2},long.mp4,{n / 2},{n / 2 + 0.5},train" for n in range(4))
    )
    prep("crops", *dataset, "--boxes", "boxes", "--size", 40)
    train_tiny("i3d", *dataset, "--split", "given", "--run", "run")
    events = json.loads(train("predict", "run", "long.mp4", "--boxes", "boxes", "--timeline", "--json").stdout)
    assert (events[0]["start_s"], events[-1]["end_s"]) == pytest.approx((0, 2))


def test_a_two_branch_classifier_slides_along_paired_files(sample):
    files = [sample.data / kind / f"Walk_p02_r00_v01_c02.{kind}" for kind in ("mp4", "json")]
    assert json.loads(train("predict", sample.run("sta"), *files, "--timeline", "--json", "--min-confidence", 0).stdout)
    assert "needs the skeleton" in train("predict", sample.run("sta"), files[0], status=1).stderr
    assert "no untrimmed" in sample.train("segments", status=1).stderr


def test_sliding_a_perfect_classifier_finds_the_ends_and_leaves_doubtful_stretches_empty():
    times_s = np.arange(900) / 30
    truth = np.select([times_s[:, None] < 10, times_s[:, None] >= 20], [[1, 0], [0, 1]], 0.5)
    slider = Slider(times_s, 2.0)
    scores = [truth[(times_s >= start) & (times_s < end)].mean(0) for start, end in slider.spans]
    events = slider.events("r", scores, ["a", "b"], 0.75)
    assert [event.activity for event in events] == ["a", "b"]
    np.testing.assert_allclose([event[1:3] for event in events], [[0, 10], [20, 30]], atol=0.01)
