"""`make bench-video`: accuracy against the time from raw video to a trained model. Each step runs once."""

import json
import statistics
import tempfile
from pathlib import Path

import click

from smarthome.preprocess.embeddings.settings import ENCODERS

from .measuring import PREP, TRAIN, machine, measure


@click.command()
@click.option("--dataset", required=True)
@click.option("--data", type=click.Path(exists=True, path_type=Path), default=".")
@click.option("--split", default="cs")
@click.option("--encoder", "encoders", multiple=True, default=list(ENCODERS), help="The first also serves fusion.")
@click.option("--pose-weights", type=click.Path(exists=True, path_type=Path), help="In place of a download.")
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for the sets and runs.")
def main(
    dataset: str, data: Path, split: str, encoders: tuple[str, ...], pose_weights: Path | None, keep: Path | None
) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = keep or Path(temporary)
        where = ["--dataset", dataset, "--data", data, "--shards", folder / "shards"]
        weights = ["--pose-weights", pose_weights] if pose_weights else []
        (folder / "shards").mkdir(parents=True)  # sets that were there already would take no time

        def prepare(*command: str) -> float:
            return measure([PREP, *command, *where, *weights]).seconds

        def train(name: str, *command: object) -> tuple[float, float]:
            seconds = measure([TRAIN, *command, *where, "--split", split, "--run", folder / name]).seconds
            metrics = json.loads((folder / name / "metrics.json").read_text(encoding="utf-8"))
            return seconds, 100 * (metrics.get("test") or metrics["val"])["accuracy"]

        def row(title: str, accuracies: list[float], **steps_s: float) -> None:
            spread = f" ± {statistics.stdev(accuracies):.1f}" if len(accuracies) > 1 else ""
            parts = ", ".join(f"{step} {seconds:.0f}" for step, seconds in steps_s.items())
            print(
                f"{title}: {statistics.mean(accuracies):.1f}{spread}% in {sum(steps_s.values()):.0f} s ({parts})",
                flush=True,
            )

        print(machine())
        detect_s = prepare("detect", "--detector", "blazepose")
        crops_s = {mode: prepare("crops", "--mode", mode, "--detections", "blazepose") for mode in ("frame", "full")}
        cropping_s, probes_s = detect_s + crops_s["frame"], {}
        for name in encoders:
            embed_s = prepare("embed", "--encoder", name)
            runs = [train(f"probe-{name}-{seed}", "probe", "--embeddings", name, "--seed", seed) for seed in range(3)]
            probes_s[name] = {"embed": embed_s, "probe": statistics.median(seconds for seconds, _ in runs)}
            row(f"probe on {name}", [accuracy for _, accuracy in runs], crops=cropping_s, **probes_s[name])

        skeletons_s = prepare("skeletons", "--from-video", "--rotate")
        litegcn_s, accuracy = train("litegcn", "litegcn", "--recipe", "small")
        row("litegcn --recipe small", [accuracy], skeletons=skeletons_s, litegcn=litegcn_s)
        branches = ["--litegcn", folder / "litegcn", "--probe", folder / f"probe-{encoders[0]}-0"]
        joining_s, accuracy = train("fusion", "fusion", *branches)
        theirs_s = {"crops": cropping_s, **probes_s[encoders[0]], "skeletons": skeletons_s, "litegcn": litegcn_s}
        row(f"fusion of that with {encoders[0]}", [accuracy], **theirs_s, fusion=joining_s)

        i3d_s, accuracy = train("i3d", "i3d", "--recipe", "small")
        row("i3d --recipe small", [accuracy], crops=detect_s + crops_s["full"], i3d=i3d_s)
        for name, steps_s in probes_s.items():
            print(f"embed and probe on {name} take {sum(steps_s.values()) / i3d_s:.2f}x the time of training i3d")


if __name__ == "__main__":
    main()
