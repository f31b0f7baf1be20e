import json
from pathlib import Path

import numpy as np
import pytest

from smarthome.preprocess import open_shards
from smarthome.preprocess.detection import keyframes
from smarthome.preprocess.detection.tracking import actor_boxes, occupied_frames
from smarthome.preprocess.io.sources import Source
from smarthome.preprocess.people import boxes
from smarthome.preprocess.video.decoding import read_frames
from tests.support.helpers import block_clip, clip_list, prep
from tests.support.scenes import boxes_of, film, imported, standing
from tests.support.tracks import FALLEN, actor, scene


def extent(detections, method="follow", people=1):
    return boxes.union(actor_boxes(detections, method, people))


@pytest.mark.parametrize("step", [1, 9])
@pytest.mark.parametrize(
    "other",
    [
        lambda frame: [0, 60, 90, 380, 0.99],
        lambda frame: [560, 0, 640, 200, 0.95] if frame % 18 == 0 else None,
        lambda frame: [14 * frame - 420, 50, 14 * frame - 300, 450, 0.99] if 27 <= frame < 73 else None,
    ],
    ids=["clutter", "flicker", "passer-by"],
)
def test_others_do_not_stretch_the_crop_though_they_score_higher(other, step):
    detections = scene(actor, other, step=step)
    np.testing.assert_allclose(extent(detections), [200, 100, 399, 400], atol=13)
    assert boxes.iou(extent(detections, "top"), extent(detections)) < 0.67


def test_someone_who_sits_still_is_the_actor_rather_than_a_passer_by():
    passing = scene(
        lambda f: [300, 200, 400, 400, 0.95],
        lambda f: [14 * f - 420, 50, 14 * f - 300, 450, 0.99] if 27 <= f < 73 else None,
    )
    assert extent(passing).tolist() == [300, 200, 400, 400]


def test_weak_boxes_count_only_where_they_continue_the_track():
    detections = scene(lambda f: [*actor(f)[:4], 0.9 if 30 < f < 60 else 0.3], lambda f: [500, 0, 640, 300, 0.5])
    assert extent(detections).tolist() == [200, 100, 399, 400]


def test_two_people_are_followed_when_asked():
    detections = scene(actor, lambda frame: [500 - frame // 2, 120, 590 - frame // 2, 400, 0.9])
    assert (extent(detections)[2], extent(detections, people=2)[2]) == (399, 590)


@pytest.mark.parametrize(("x", "gap", "repeated"), [(50, 59, True), (50, 60, False), (0, 10, False)])
def test_top_repeats_a_box_across_a_short_gap_unless_it_touches_the_border(x, gap, repeated):
    detections = scene(
        lambda f: [x, 50, 150, 300, 0.9] if f < 10 else [300, 50, 400, 300, 0.9] if f >= 10 + gap else None
    )
    np.testing.assert_array_equal(
        actor_boxes(detections, "top", 1)[15], [x, 50, 150, 300] if repeated else [np.nan] * 4
    )


def test_a_room_is_empty_once_its_person_has_left():
    people = [[standing(100 + n)] for n in range(45)] + [[]] * 55
    occupied = occupied_frames(imported(film(people), list(map(boxes_of, people))))
    assert occupied[:45].all() and not occupied[50:].any()


def find_block(images):
    found = []
    for image in images:
        ys, xs = np.nonzero(image[..., 0] > 150)
        found.append(
            np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1, 0.99]] if len(xs) else []).reshape(-1, 5)
        )
    return found


def detect_blocks(places, every_frame=False):
    block_clip("a", places)
    return keyframes.detect(read_frames(Source(Path("a.mp4"))), find_block, None, every_frame)


@pytest.mark.parametrize("start", [3, 37, 64, 118, 170])
@pytest.mark.parametrize("away", [[120], [45, 70, 95, 120, 95, 70, 45]], ids=["one frame", "there and back"])
def test_a_short_excursion_between_keyframes_is_not_missed(start, away):
    places = [(20, 40)] * 200
    places[start : start + len(away)] = [(x, 40) for x in away]
    detections = detect_blocks(places)
    assert len(detections.examined) < 20
    assert detections.candidates[:, 3].max() == 140
    assert extent(detections)[2] >= 140


def test_a_still_scene_costs_few_frames_and_every_frame_costs_all():
    assert len(detect_blocks([(20, 40)] * 200).examined) <= 9
    assert detect_blocks([(20, 40)] * 30, every_frame=True).examined.tolist() == list(range(30))


def test_a_person_whom_the_detector_loses_is_followed_by_their_motion():
    block_clip("a", [(60, 10)] * 10 + [(60, 10 + 3 * n) for n in range(12)] + [(60, 43)] * 10)
    Path("boxes/a.json").write_text(
        json.dumps({n: [{"score": 1, "rect": [60, 10, 20, 40]}] * (n < 10) for n in range(32)})
    )
    prep("crops", *clip_list("label,video", "fall,a.mp4"), "--boxes", "boxes")
    assert open_shards("shards/own/crops/full")["a"].windows[0, 3] >= 78


@pytest.mark.parametrize("detector", ["imported", "blazepose", pytest.param("detr", marks=pytest.mark.network)])
def test_the_crops_of_real_homes_keep_the_person_also_after_a_fall(real, detector):
    folder = real / "home_videos"
    listed = clip_list("label,video", *(f"any,{path}" for path in folder.glob("*.mp4")))
    prep(
        "crops",
        *listed,
        *(["--boxes", folder / "boxes"] if detector == "imported" else ["--detector", detector]),
        *(["--pose-weights", real / "blazepose"] if detector == "blazepose" else []),
        "--size",
        32,
    )
    clips = open_shards("shards/own/crops/full")
    assert len(clips) == 6
    if detector == "blazepose":  # as in release 0.2.0: other keyframes give other crops, which moves a model's scores
        assert sum(len(c.detections.examined) for c in open_shards("shards/own/detections/blazepose").values()) == 152
    for name, clip in clips.items():
        rects = [
            found[0]["rect"] for found in json.loads((folder / f"boxes/{name}.json").read_text()).values() if found
        ]
        best, square = np.array([[x, y, x + w, y + h] for x, y, w, h in rects], float), clip.windows[0].astype(float)
        assert boxes.share_inside(best, square).mean() >= 0.98, name
        assert boxes.side(square) <= 1.35 * boxes.side(boxes.union(best)), name
        assert name not in FALLEN or boxes.share_inside(np.array(FALLEN[name], float), square) >= 0.95, name
