"""Running our commands and the plain scripts in a scratch folder."""

import shutil
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from smarthome.preprocess import open_shards
from smarthome.preprocess.shards.reader import ShardSet

from .measuring import PREP, SMARTHOME_FRAMES, folder_bytes, measure


class Bench:
    def __init__(self, work: Path, repeats: int) -> None:
        self.work, self.repeats = work, repeats

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir()
        return self.work / name

    def in_turns(self, timers: dict[str, Callable[[], float]]) -> dict[str, float]:
        """The median of each. They take turns, so that a slow spell of the machine falls on all alike."""
        rounds = [{name: timer() for name, timer in timers.items()} for _ in range(self.repeats)]
        return {name: statistics.median(times[name] for times in rounds) for name in timers}

    def ours(self, *arguments: object) -> float:
        return measure([PREP, *arguments, "--shards", self.fresh("shards")]).seconds

    def plain(self, work: str, files: list[Path], processes: int = 1) -> float:
        script, out = Path(__file__).with_name("plain.py"), self.fresh(f"plain-{work}")
        return measure(*([sys.executable, script, work, out, *files[n::processes]] for n in range(processes))).seconds

    def latest_set(self, stage: str) -> ShardSet:
        return open_shards(next((self.work / "shards").glob(f"*/{stage}/*")))

    def frames_in(self, stage: str) -> int:
        return sum(len(clip.times_s) for clip in self.latest_set(stage).values())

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
