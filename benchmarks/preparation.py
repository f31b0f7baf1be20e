"""`make bench`: our commands beside the published procedure, on the same cores, with start-up counted."""

import json
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import cv2
import numpy as np

from smarthome.preprocess import open_shards
from smarthome.preprocess.sample import perform
from smarthome.preprocess.sample.body import ACTIONS
from smarthome.preprocess.sample.scene import Camera, film, project
from smarthome.preprocess.video.encoding import write_video

from .measuring import CORES, PREP, SMARTHOME_FRAMES, folder_bytes, machine, measure, write_skeletons

PARTS = ("skeletons", "crops", "read", "detect")


class Bench:
    def __init__(self, work: Path, repeats: int) -> None:
        self.work, self.repeats = work, repeats

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir()
        return self.work / name

    def ours(self, *arguments: object) -> float:
        return statistics.median(
            measure([PREP, *arguments, "--shards", self.fresh("shards")]).seconds for _ in range(self.repeats)
        )

    def plain(self, work: str, files: list[Path], processes: int = 1) -> float:
        def once() -> float:
            script, out = Path(__file__).with_name("plain.py"), self.fresh(f"plain-{work}")
            return measure(
                *([sys.executable, script, work, out, *files[n::processes]] for n in range(processes))
            ).seconds

        return statistics.median(once() for _ in range(self.repeats))

    def copies(self, videos: list[Path], count: int) -> tuple[Path, list[Path]]:
        """A clip list of each video `count` times, with its boxes."""
        folder = self.fresh("videos")
        (folder / "boxes").mkdir()
        for number in range(count):
            for video in videos:
                shutil.copy(video, folder / f"{video.stem}-{number}.mp4")
                shutil.copy(
                    video.parent / "boxes" / f"{video.stem}.json", folder / "boxes" / f"{video.stem}-{number}.json"
                )
        files = sorted(folder.glob("*.mp4"))
        (folder / "clips.csv").write_text("label,video\n" + "".join(f"any,{file.name}\n" for file in files))
        return folder / "clips.csv", files

    def stored(self, stage: str, frames: int, seconds: float) -> None:
        gigabytes = folder_bytes(next((self.work / "shards").glob(f"*/{stage}"))) / frames * SMARTHOME_FRAMES / 1e9
        print(f"  projected for Smarthome: {seconds / frames * SMARTHOME_FRAMES / 60:,.1f} minutes, {gigabytes:.2f} GB")


def show(title: str, ours_s: float, others: dict[str, float]) -> None:
    print(f"{title}: {ours_s:.3g} s")
    for name, seconds in others.items():
        print(f"  {name}: {seconds:.3g} s; ours is {seconds / ours_s:.2f}x as fast", flush=True)


def skeletons(bench: Bench, clips: int) -> None:
    frames = write_skeletons(bench.work / "json", clips)
    files = sorted((bench.work / "json").glob("*.json"))
    others = {
        "plain, one process": bench.plain("skeletons", files),
        f"plain, {CORES} processes": bench.plain("skeletons", files, CORES),
        f"parsing alone, {CORES} processes": bench.plain("parse", files, CORES),
    }
    ours = bench.ours("skeletons", "--rotate", "--data", bench.work / "json")
    show(f"skeletons --rotate, {clips:,} synthetic clips, {frames:,} frames", ours, others)
    bench.stored("skeletons", frames, ours)


def frames_in_set(bench: Bench, stage: str) -> int:
    return sum(len(clip.times_s) for clip in open_shards(next((bench.work / "shards").glob(f"*/{stage}/*"))).values())


def crops(bench: Bench, videos: list[Path], copies: int) -> None:
    listed, files = bench.copies(videos, copies)
    others = {
        f"plain, {CORES} processes": bench.plain("crops", files, CORES),
        "plain, one process": bench.plain("crops", files),
        f"decoding alone, {CORES} processes": bench.plain("decode", files, CORES),
    }
    ours = bench.ours("crops", "--mode", "full", "--dataset", listed, "--boxes", listed.parent / "boxes")
    frames = frames_in_set(bench, "crops")
    shutil.rmtree(bench.work / "shards/clips/crops")
    again = measure([PREP, "crops", "--dataset", listed, "--detections", "imported", "--shards", bench.work / "shards"])
    show("crops --mode full from a detections set, timed once", again.seconds, others)
    show(f"crops --mode full --boxes, {len(files)} clips, {frames:,} frames", ours, others)
    bench.stored("crops", frames, ours)


def read(bench: Bench, videos: list[Path]) -> None:
    """64 frames as a loader worker hands them on: ours stay uint8, to be resized and scaled on the device."""
    import decord

    listed, files = bench.copies(videos, 1)
    bench.plain("crops", files)
    bench.ours("crops", "--dataset", listed, "--boxes", listed.parent / "boxes")
    clips = open_shards(bench.work / "shards/clips/crops/full")
    chosen = {file: np.linspace(0, min(len(clips[file.stem].times_s), 128) - 1, 64).astype(int) for file in files}

    def from_jpegs(file: Path) -> object:
        paths = (bench.work / "plain-crops" / file.stem / f"{index:06d}.jpg" for index in chosen[file])
        return (
            np.stack([cv2.resize(cv2.imread(str(path)), (224, 224)) for path in paths]).astype(np.float32) / 127.5 - 1
        )

    readers: dict[str, Callable[[Path], object]] = {
        "ours": lambda file: clips[file.stem].frames(chosen[file]),
        "JPEG folders": from_jpegs,
        "decord on the source video": lambda file: decord.VideoReader(str(file), num_threads=1).get_batch(chosen[file]),
    }
    rounds: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(7):
        for name, reader in readers.items():
            started = time.perf_counter()
            for file in files:
                reader(file)
            rounds[name].append((time.perf_counter() - started) / len(files))
    seconds = {name: statistics.median(times) for name, times in rounds.items()}
    show("reading a 64-frame clip, on one core", seconds.pop("ours"), seconds)


def detect(bench: Bench, videos: list[Path], copies: int) -> None:
    listed, files = bench.copies(videos, 1)
    plain = bench.plain("detect", files)
    ours = bench.ours("detect", "--detector", "detr", "--dataset", listed)
    frames = frames_in_set(bench, "detections")
    examined = sum(len(clip.examined) for clip in open_shards(bench.work / "shards/clips/detections/detr").values())
    show(
        f"detect --detector detr, {len(files)} clips, {examined} of {frames} frames examined",
        ours,
        {"every frame": plain},
    )
    ours = bench.ours("detect", "--detector", "detr", "--dataset", bench.copies(videos, copies)[0])
    show(f"the same on {copies} copies of each clip, for one copy", ours / copies, {"every frame, as above": plain})
    bench.stored("detections", frames * copies, ours)


def synthetic_videos(folder: Path) -> list[Path]:
    (folder / "boxes").mkdir(parents=True)
    for number, action in enumerate(ACTIONS):
        joints = perform(action, number, 2, 120, np.random.default_rng(number))
        write_video(
            folder / f"{action}.mp4", (cv2.resize(image, (640, 480)) for image in film(joints, Camera(2), number)), 20
        )
        rects = [cv2.boundingRect((2 * points).astype(np.float32)) for points in project(joints)]
        boxes = {f"{frame:06d}": [{"score": 1.0, "rect": rect}] for frame, rect in enumerate(rects)}
        (folder / "boxes" / f"{action}.json").write_text(json.dumps(boxes))
    return sorted(folder.glob("*.mp4"))


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--videos", type=click.Path(exists=True, path_type=Path), help="With boxes/. [default: synthetic ones]")
@click.option("--repeats", default=3, help="The median counts. Detection is timed once.")
def main(parts: tuple[str, ...], videos: Path | None, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), repeats)
        files = sorted(videos.glob("*.mp4")) if videos else synthetic_videos(bench.work / "synthetic")
        print(f"{machine()}; {len(files)} {'given' if videos else 'synthetic'} videos")
        work = {
            "skeletons": lambda: skeletons(bench, 1600),
            "crops": lambda: crops(bench, files, 10),
            "read": lambda: read(bench, files),
            "detect": lambda: detect(Bench(bench.work, 1), files, 2),
        }
        for part in parts or PARTS:
            work[part]()


if __name__ == "__main__":
    main()
