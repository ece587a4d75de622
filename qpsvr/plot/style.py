"""What the plots share. Nothing here touches ``rcParams``, and no meaning rests on colour alone."""

from __future__ import annotations

from typing import Any

from matplotlib.axes import Axes

# From the palette of Okabe and Ito, which is distinct under the common kinds of colour blindness.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
_COLOURS = BLUE, VERMILION, GREEN, "black", PURPLE, ORANGE, SKY
_LINES = "-", "--", "-.", ":"
_MARKERS = "o", "s", "^", "D", "v", "P", "X", "*"
#: Beyond this many points, a vector file stores them as an image.
MOST_VECTOR_POINTS = 5000


def series_style(index: int) -> dict[str, Any]:
    """Keywords of ``Axes.plot`` that set the ``index``-th line apart, in greyscale too."""
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _LINES[index % len(_LINES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 3.5,
        "linewidth": 1.2,
    }


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """``ax``, or else the Axes of a new figure, whose size in inches is by default Matplotlib's."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # Only now, since it picks a back end.

    return plt.subplots(figsize=size, layout="constrained")[1]


def literal(text: object) -> str:
    """A user's text, which Matplotlib is not to read as mathematics."""
    return str(text).replace("$", r"\$")


def legend(ax: Axes, columns: int, handles: list[Any] | None = None) -> None:
    """Above the Axes, where it hides no data. Given ``handles``, a label may start with an underscore."""
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    ax.legend(
        handles,
        [str(handle.get_label()) for handle in handles],
        loc="lower center",
        bbox_to_anchor=(0.5, 1.0),
        ncols=columns,
        frameon=False,
        fontsize="small",
        borderaxespad=0.1,
        columnspacing=0.9,
        handletextpad=0.4,
        handlelength=1.8,
        labelspacing=0.25,
        scatteryoffsets=[0.5],
    )
