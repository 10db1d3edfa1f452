"""The figures' style, their layout and their rendering."""

import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from orchestrator.report.figures.fonts import families
from orchestrator.wording import printable, score_text
from trainables.parallel import in_parallel

DPI = 160
FONT_SIZE = 8.5
COLUMNS = 4  # of panels
BLUE, ORANGE, GREEN, GREY, RED = "#0072b2", "#e69f00", "#009e73", "#8b94a0", "#c4400e"
_LABEL_LENGTH = 24
_MARGIN = 0.08  # inches around a figure
_GAP = (0.75, 0.65)  # inches between panels, across and down
_FIGURES_PER_PROCESS = 15
_STYLE: dict[Any, Any] = {
    "figure.dpi": DPI,
    "font.size": FONT_SIZE,
    "text.parse_math": False,  # a class may be named with dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.titley": 1.0,  # if set, matplotlib does not measure every tick to place a title
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": "small",
    "lines.linewidth": 1.4,
    "image.interpolation": "none",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def render_all(draws: Sequence[Callable[[], Figure]]) -> list[tuple[bytes, bytes]]:
    """In several processes, if there are enough figures to be worth starting them."""
    return list(in_parallel(render, draws, len(draws) // _FIGURES_PER_PROCESS))


def render(draw: Callable[[], Figure]) -> tuple[bytes, bytes]:
    """The figure as a PNG file and a PDF file."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with _drawn(draw) as save:
        save(png, format="png")
        save(pdf, format="pdf", metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def render_png(draw: Callable[[], Figure]) -> bytes:
    with _drawn(draw) as save:
        save(png := io.BytesIO(), format="png")
    return png.getvalue()


@contextmanager
def _drawn(draw: Callable[[], Figure]) -> Iterator[Callable[..., None]]:
    """A function that saves the figure, cropped to its content."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        matplotlib.rcParams["font.family"] = families()
        figure = draw()
        # Measured once, since `bbox_inches="tight"` draws the figure an extra time per format.
        yield partial(figure.savefig, bbox_inches=figure.get_tightbbox().padded(_MARGIN))


def panels(count: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    """A grid of axes of this size, in inches. `render` grows the page to hold their labels."""
    rows, columns = math.ceil(count / COLUMNS), min(count, COLUMNS)
    (width, height), (across, down) = size, _GAP
    figure = Figure((columns * (width + across) - across, rows * (height + down) - down))
    figure.subplots_adjust(0, 0, 1, 1, wspace=across / width, hspace=down / height)
    for i in range(count):
        axes = figure.add_subplot(rows, columns, i + 1)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure, figure.axes


def panel(size: tuple[float, float] = (2.7, 2.2)) -> tuple[Figure, Axes]:
    figure, (axes,) = panels(1, size)
    return figure, axes


def legend_beside(axes: Axes, title: str | None = None) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), title=title, title_fontsize="small")


def label(text: str, length: int = _LABEL_LENGTH) -> str:
    """Shortened in the middle, since names that begin alike differ at the end."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def text_width(lines: Iterable[str], points: float = FONT_SIZE) -> float:
    """Of the widest line, in inches."""
    font = FontProperties(size=points)
    return max(text_to_path.get_text_width_height_descent(s, font, False)[0] for s in lines) / 72


def score_ticks(axis: Axis, metric: str) -> None:
    percent = score_text(metric, 0).endswith("%")
    axis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%" if percent else f"{value:.4g}")


def log_ticks(axis: Axis, text: Callable[[float], str] = "{:g}".format) -> None:
    """Labels in plain text, for an axis on a log scale whose limits are already set."""
    low, high = sorted(axis.get_view_interval())
    if high / low < 5:
        axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 5) if high / low < 30 else (1, 3) if high / low < 150 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: text(value))
