"""Small matplotlib charts, as PNG."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.figure import Figure

_STYLE = {
    "text.parse_math": False,  # a label with dollar signs is text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "font.size": 10,
}


@contextmanager
def chart_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def as_png(figure: Figure, metadata: dict[str, str] | None = None) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=140, metadata=metadata)
    return content.getvalue()


def line_chart(x: Sequence[float], lines: Mapping[str, Sequence[float]], x_title: str, y_title: str) -> bytes:
    with chart_style():
        figure = Figure((4.8, 3), layout="constrained")
        axes = figure.subplots()
        for name, y in lines.items():
            axes.plot(x, y, label=name, marker="o" if len(x) < 20 else None, markersize=3)
        axes.set(xlabel=x_title, ylabel=y_title)
        axes.locator_params(axis="x", integer=True)
        axes.legend(frameon=False)
        return as_png(figure)
