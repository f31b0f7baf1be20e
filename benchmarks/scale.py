"""`make bench-scale`: time and peak memory as the dataset, or one video, grows tenfold. The data is synthetic."""

import json
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import click
import cv2
import numpy as np

from smarthome.preprocess import open_shards
from smarthome.preprocess.sample import perform
from smarthome.preprocess.sample.scene import Camera, film
from smarthome.preprocess.video.encoding import write_video

from .measuring import PREP, SMARTHOME_CLIPS, TRAIN, machine, measure, write_skeletons


def show(title: str, *command: object) -> None:
    cost = measure(command, memory=True)
    print(f"  {title}: {cost.seconds:.1f} s, largest process {cost.peak_mb:,.0f} MB", flush=True)


def skeleton_set(work: Path, clips: int) -> None:
    print(f"{clips:,} skeleton clips, {write_skeletons(work / 'data', clips):,} frames")
    where = ("--data", work / "data", "--shards", work / "shards")
    show("skeletons --rotate", PREP, "skeletons", "--rotate", *where)
    show("the same again, with nothing to do", PREP, "skeletons", "--rotate", *where)
    show("check", PREP, "check", *where)
    started = time.perf_counter()
    next(iter(open_shards(work / "shards/smarthome/skeletons/rotated").values())).joints.sum()
    print(f"  opening the set and reading a clip: {time.perf_counter() - started:.3f} s")
    show(
        "an epoch of lstm --recipe small",
        TRAIN,
        "lstm",
        "--split",
        "cs",
        "--recipe",
        "small",
        "--epochs",
        1,
        "--run",
        work / "run",
        *where,
    )


def video_set(work: Path, clips: int, frames: int) -> None:
    print(f"{clips} videos of {frames:,} frames")
    (work / "boxes").mkdir(parents=True)
    joints = perform("walk", 1, 2, 100, np.random.default_rng(0))
    images = [cv2.resize(image, (640, 480)) for image in film(joints, Camera(2), 1)]
    write_video(work / "0.mp4", islice(cycle(images + images[::-1]), frames), 20)
    boxes = json.dumps({frame: [{"score": 1, "rect": [150, 80, 340, 360]}] for frame in range(frames)})
    for number in range(clips):
        (work / "boxes" / f"{number}.json").write_text(boxes)
        if number:
            (work / f"{number}.mp4").hardlink_to(work / "0.mp4")
    (work / "clips.csv").write_text("label,video\n" + "".join(f"walk,{number}.mp4\n" for number in range(clips)))
    where = ("--dataset", work / "clips.csv", "--shards", work / "shards")
    show("crops --boxes", PREP, "crops", "--boxes", work / "boxes", *where)
    show("detect --detector detr", PREP, "detect", "--detector", "detr", "--resolution", 96, *where)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(["skeletons", "video"]))
@click.option(
    "--clips", default=SMARTHOME_CLIPS, help="The larger skeleton set's size; it needs 0.3 MB of disk a clip."
)
def main(parts: tuple[str, ...], clips: int) -> None:
    print(machine())
    for count in (clips // 10, clips) if "skeletons" in parts or not parts else ():
        with tempfile.TemporaryDirectory() as folder:
            skeleton_set(Path(folder), count)
    for count, frames in ((2, 300), (20, 300), (2, 3000)) if "video" in parts or not parts else ():
        with tempfile.TemporaryDirectory() as folder:
            video_set(Path(folder), count, frames)


if __name__ == "__main__":
    main()
