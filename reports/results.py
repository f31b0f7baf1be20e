"""A run's figures and a model's recipes, in words."""

from typing import Any

from smarthome.training.data.modalities import modality_named
from smarthome.training.runs.config import RunConfig
from smarthome.training.runs.folder import Run
from smarthome.training.zoo.spec import ModelSpec

from .summaries import aligned

PART_TITLES = {"val": "validation", "test": "test", "test_without_duplicates": "test without duplicates"}


def describe_figures(figures: dict[str, Any]) -> str:
    if "map_at_0.5" in figures:
        by_overlap = ", ".join(f"{figures[f'map_at_{overlap}']:.3f} at IoU {overlap}" for overlap in (0.5, 0.3, 0.1))
        return (
            f"mAP {by_overlap}; by video {figures['map_by_video_at_0.5']:.3f} at 0.5 ({figures['segments']:,} segments)"
        )
    accuracy, per_class = figures["accuracy"], figures["mean_per_class_accuracy"]
    return f"accuracy {accuracy:.1%}, mean per-class accuracy {per_class:.1%} ({figures['clips']:,} clips)"


def describe_event_scores(figures: dict[str, Any]) -> str:
    rows = [
        [name, *(f"{own[key]:.1%}" for key in ("precision", "recall", "f1")), f"{own['seconds']:,.1f}"]
        for name, own in figures["per_activity"].items()
    ]
    accuracy = "accuracy {accuracy:.1%} over {labelled_s:,.1f} labelled seconds of {recordings:,} recordings"
    alerts = (
        "{false_alerts:,} of {alerts:,} alerts are false: {false_alerts_per_hour:.2f} an hour, in {hours:.2f} hours"
    )
    table = aligned([["activity", "precision", "recall", "F1", "seconds"], *rows])
    return "\n".join([accuracy.format(**figures), table, alerts.format(**figures)])


def describe_model(config: RunConfig) -> str:
    if config.custom_class:
        return f"{config.model} ({config.custom_class})"
    if backbone := config.spec.backbone(config.spec.stored_recipe(config.recipe)):
        start = " from random weights" if config.init == "random" else ""
        return f"{config.model} ({backbone} backbone{start})"
    return config.model


def describe_data(config: RunConfig) -> str:
    sets = [
        f"{name} {used.name} {modality_named(name).describe(used.settings)}".rstrip()
        for name, used in config.sets.items()
    ]
    return ", ".join([f"{config.dataset} {config.split}", *sets])


def describe_run(run: Run, metrics: dict[str, Any]) -> str:
    config = run.config
    lines = [f"{title}: {describe_figures(metrics[part])}" for part, title in PART_TITLES.items() if part in metrics]
    heading = f"{run.folder}: {describe_model(config)}, {config.recipe_name} recipe, on {describe_data(config)}"
    return "\n  ".join([heading, *(lines or ["no clips are held out"]), *metrics["caveats"]])


def describe_recipes(spec: ModelSpec[Any]) -> str:
    """A row for each field and a column for each recipe, with values as `--set` takes them."""
    recipes = [vars(recipe) for recipe in spec.recipes.values()]
    fields = [field for field in recipes[0] if field not in spec.left_to_branches]
    rows = [[field, *(_as_typed(recipe[field]) for recipe in recipes)] for field in fields]
    return aligned([["field", *spec.recipes], *rows])


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "[]"
    return str(value).lower() if isinstance(value, bool) else str(value)
