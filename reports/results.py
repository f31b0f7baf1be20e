"""A run's figures in words."""

from typing import Any

from smarthome.training.runs.folder import Run, RunConfig

PART_TITLES = {"val": "validation", "test": "test", "test_without_duplicates": "test without duplicates"}


def describe_figures(figures: dict[str, Any]) -> str:
    if "map_at_0.5" in figures:
        by_overlap = ", ".join(f"{figures[f'map_at_{overlap}']:.3f} at IoU {overlap}" for overlap in (0.5, 0.3, 0.1))
        return (
            f"mAP {by_overlap}; by video {figures['map_by_video_at_0.5']:.3f} at 0.5 ({figures['segments']:,} segments)"
        )
    accuracy, per_class = figures["accuracy"], figures["mean_per_class_accuracy"]
    return f"accuracy {accuracy:.1%}, mean per-class accuracy {per_class:.1%} ({figures['clips']:,} clips)"


def describe_model(config: RunConfig) -> str:
    start = " from random weights" * (config.init == "random")
    detail = config.custom_class or (f"{config.recipe['backbone']} backbone{start}" if config.init else "")
    return f"{config.model} ({detail})" if detail else config.model


def describe_data(config: RunConfig) -> str:
    sets = []
    if config.skeletons:
        sets.append(f"skeletons {config.skeletons.name} {config.skeletons.settings['source']}".rstrip())
    if config.crops:
        sets.append(f"crops {config.crops.name} by {config.crops.settings['detection']['detector']}")
    return ", ".join([f"{config.dataset} {config.split}", *sets])


def describe_run(run: Run, metrics: dict[str, Any]) -> str:
    config = run.config
    lines = [f"{title}: {describe_figures(metrics[part])}" for part, title in PART_TITLES.items() if part in metrics]
    heading = f"{run.folder}: {describe_model(config)}, {config.recipe_name} recipe, on {describe_data(config)}"
    return "\n  ".join([heading, *(lines or ["no clips are held out"]), *metrics["caveats"]])
