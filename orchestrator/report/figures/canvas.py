"""The figures' style, their layout and their rendering.

Margins are given in inches rather than found by matplotlib, whose layout engines draw every figure
an extra time per format.
"""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from orchestrator.report.document import printable
from orchestrator.report.figures.fonts import families
from orchestrator.wording import score_text
from trainables.parallel import in_parallel

DPI = 160
FONT_SIZE = 8.5
BLUE, ORANGE, GREEN, GREY, RED = "#0072b2", "#e69f00", "#009e73", "#8b94a0", "#c4400e"
_LABEL_LENGTH = 24
_FIGURES_PER_PROCESS = 15
_STYLE: dict[Any, Any] = {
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
    """In as many processes as repay their start."""
    return list(in_parallel(render, draws, len(draws) // _FIGURES_PER_PROCESS))


def render(draw: Callable[[], Figure]) -> tuple[bytes, bytes]:
    """PNG and PDF."""
    png, pdf = io.BytesIO(), io.BytesIO()
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        matplotlib.rcParams["font.family"] = families()
        figure = draw()
        figure.savefig(png, format="png", dpi=DPI)
        figure.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    return png.getvalue(), pdf.getvalue()


def panels(
    count: int = 1,
    size: tuple[float, float] = (2.7, 2.2),
    columns: int = 3,
    left: float = 0.75,
    bottom: float = 0.5,
    right: float = 0.2,
    top: float = 0.15,
) -> tuple[Figure, list[Axes]]:
    """A grid of axes of this size. Each has the left and bottom margin; the figure has the rest."""
    columns = min(columns, count)
    pitch = (left + size[0], bottom + size[1])
    width, height = columns * pitch[0] + right, -(-count // columns) * pitch[1] + top
    figure = Figure((width, height))
    for row, column in (divmod(at, columns) for at in range(count)):
        x, y = left + column * pitch[0], height - top - size[1] - row * pitch[1]
        axes = figure.add_axes((x / width, y / height, size[0] / width, size[1] / height))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    return figure, figure.axes


def legend_beside(axes: Axes, title: str | None = None) -> None:
    """In the figure's right margin."""
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1), title=title, title_fontsize="small")


def label(text: str, length: int = _LABEL_LENGTH) -> str:
    """Cut in the middle, since names that begin alike differ at the end."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def room_for(labels: Iterable[str], points: float = FONT_SIZE) -> float:
    """Inches that the widest needs, generously."""

    def ems(character: str) -> float:
        return (
            1.0
            if character >= "\u2e80" or character in "mwMW@%"
            else 0.72
            if character.isupper()
            else 0.6
        )

    return max(sum(map(ems, text)) for text in labels) * points / 72


def score_ticks(axis: Axis, metric: str) -> None:
    percent = score_text(metric, 0).endswith("%")
    axis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%" if percent else f"{value:.4g}")


def log_ticks(axis: Axis, text: Callable[[float], str] = "{:g}".format) -> None:
    """Labels in plain text, for an axis on a log scale whose limits are settled."""
    low, high = sorted(axis.get_view_interval())
    if high / low < 5:
        axis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 5) if high / low < 30 else (1, 3) if high / low < 150 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=6))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(lambda value, _: text(value))
