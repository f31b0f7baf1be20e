"""A timeline as a CSV and a picture."""

from pathlib import Path

from matplotlib.figure import Figure

from smarthome.inference.timeline import Timeline
from smarthome.preprocess.io.atomic import write_bytes
from smarthome.training.tasks.events import events_csv

from .charts import as_png, chart_style


def write_timeline(timeline: Timeline, folder: Path) -> tuple[Path, Path]:
    name, events = timeline.recording, timeline.events
    start_s, end_s = timeline.span_s[0], timeline.span_s[1] or 1.0
    unit, unit_s = ("hours", 3600) if end_s > 7200 else ("minutes", 60) if end_s > 300 else ("seconds", 1)
    activities = sorted({event.activity for event in events})
    with chart_style():
        figure = Figure((10, 1.4 + 0.35 * max(len(activities), 1)), layout="constrained")
        axes = figure.subplots()
        for row, activity in enumerate(activities):
            own = [event for event in events if event.activity == activity]
            bars = [(event.start_s / unit_s, (event.end_s - event.start_s) / unit_s) for event in own]
            axes.broken_barh(bars, (row - 0.35, 0.7), color=[(f"C{row % 10}", 0.2 + 0.8 * e.confidence) for e in own])
        axes.set_yticks(range(len(activities)), activities)
        axes.set(xlim=(start_s / unit_s, end_s / unit_s), ylim=(max(len(activities), 1) - 0.5, -0.5), xlabel=unit)
        axes.set_title(f"{name}: " + ("stronger colour is more confident" if events else "no activity was recognised"))
        picture = as_png(figure)
    folder.mkdir(parents=True, exist_ok=True)
    paths = folder / f"{name}.timeline.csv", folder / f"{name}.timeline.png"
    write_bytes(paths[0], events_csv(events).encode())
    write_bytes(paths[1], picture)
    return paths
