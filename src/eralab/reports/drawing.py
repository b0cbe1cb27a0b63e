"""What all figures share: size, colours, and text that stays text."""

import io
import math
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as MatplotlibFigure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import NDArray

from eralab.console import shortened

Array = NDArray[Any]

# Okabe and Ito's colours, which colour-blind readers can tell apart. Shapes and dashes separate the rest.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#000000")
DASHES = ("-", "--", ":", "-.")
MARKERS = "os^DvP*X<>"
WIDTH = 4.6  # inches: a column of a paper, or a phone


class Figure(MatplotlibFigure):
    """Shows itself in a notebook, with no pyplot."""

    def render(self, form: str) -> bytes:
        content = io.BytesIO()
        # In SVG the viewer sets the text, so it has every script. In PDF, journals want TrueType.
        with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
            if form == "svg":
                warnings.filterwarnings("ignore", "Glyph .* missing from")
            self.savefig(content, format=form, dpi=200 if form == "png" else 144)
        return content.getvalue()

    def _repr_svg_(self) -> str:
        return self.render("svg").decode()


def blank(height: float = 3.0) -> Figure:
    return Figure((WIDTH, height), layout="tight")


def chart(x: str, y: str, figure: Figure | None = None, place: tuple[int, int, int] = (1, 1, 1)) -> tuple[Figure, Axes]:
    figure = figure or blank()
    axes = figure.add_subplot(*place)
    axes.set_xlabel(literal(x, 60), fontsize=9)
    axes.set_ylabel(y, fontsize=9)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(
            MaxNLocator(5, steps=[1, 2, 5, 10], integer=axis is axes.xaxis and x == "epoch", min_n_ticks=1)
        )
    return figure, axes


def logarithmic(axes: Axes, which: str, values: Sequence[float]) -> None:
    """If the values span more than a factor of ten, and all are positive."""
    known = [value for value in values if math.isfinite(value)]
    if known and min(known) > 0 and (span := max(known) / min(known)) > 10:
        axes.set(**{f"{which}scale": "log"})
        axis = getattr(axes, f"{which}axis")
        axis.set_major_locator(LogLocator(subs=(1, 3) if span < 300 else (1,), numticks=8))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
        axes.minorticks_off()


def style(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number % len(DASHES)]}


def legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    """Under the axes, where it hides nothing. The figure grows to make room."""
    # The space keeps matplotlib from taking a name that begins with _ for one to leave out.
    labels = [" " + literal(name, 60) for name in names]
    columns = max(min(62 // (max(map(len, labels)) + 7), 5), 1)
    figure = axes.get_figure(root=True)
    assert figure is not None
    room = 0.19 * math.ceil(len(labels) / columns) + 0.05
    figure.set_figheight(figure.get_figheight() + room)
    figure.set_layout_engine("tight", rect=(0, room / figure.get_figheight(), 1, 1))
    figure.legend(handles, labels, loc="lower center", ncols=columns, frameon=False, fontsize=8, columnspacing=1)


def literal(text: object, most: int = 16) -> str:
    """Short enough to fit, and with no $ for matplotlib to read as mathematics."""
    return shortened(str(text), most).replace("$", r"\$")


def stretched(pictures: Array, axes: tuple[int, ...] | None = None) -> Array:
    """From 0 to 1: over all the pictures, or for each over `axes`."""
    low, high = pictures.min(axes, keepdims=True), pictures.max(axes, keepdims=True)
    return (pictures - low) / np.where(high > low, high - low, 1)  # type: ignore[no-any-return]


def gallery(
    rows: Sequence[Sequence[Array]],
    left: Sequence[str] = (),
    under: Sequence[Sequence[str]] = (),
    colours: Sequence[str] = (),
    inside: Sequence[Sequence[str]] = (),
    largest: float = 0.9,
) -> Figure:
    """Pictures of (channels, height, width) from 0 to 1, in rows. `colours` names a colour map for each row.

    `inside` has lines of text for each picture of the last row, and `largest` limits a picture's side, in inches.
    A row is drawn as one image, since an axes for each picture would take ten times as long.
    """
    columns, margin = max(map(len, rows)), 0.9 if left else 0.05
    cell = min((WIDTH - margin - 0.05) / columns, largest)
    pitch = cell + 0.3 * bool(under)
    figure = Figure((WIDTH, pitch * len(rows) + 0.1))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(figure.get_figheight(), 0))
    axes.set_axis_off()
    start = margin + (WIDTH - margin - 0.05 - cell * columns) / 2
    for number, row in enumerate(rows):
        top = 0.05 + number * pitch
        strip = np.concatenate([_tile(picture, colours[number] if colours else "gray", cell) for picture in row], 1)
        axes.imshow(
            strip, extent=(start, start + cell * len(row), top + cell, top), interpolation="none", aspect="auto"
        )
        if left:
            axes.text(start - 0.06, top + cell / 2, literal(left[number], 12), ha="right", va="center", fontsize=8)
        for column, text in enumerate(under[number] if under else ()):
            axes.text(start + cell * (column + 0.5), top + cell, text, ha="center", va="top", fontsize=7)
    for column, lines in enumerate(inside):
        for place, text in zip(np.linspace(0.04, 0.96, 2 * len(lines) + 1)[1::2], lines, strict=True):
            axes.text(start + cell * (column + 0.08), top + cell * place, text, va="center", fontsize=7)
    return figure


def coloured(picture: Array, colours: str) -> Array:
    """One channel as three, by a colour map. NaN is white."""
    pixels: Array = matplotlib.colormaps[colours].with_extremes(bad="white")(picture[0])
    return pixels[..., :3].transpose(2, 0, 1)


def _tile(picture: Array, colours: str, inches: float) -> Array:
    """Square pixels in a white frame. NaN is white too."""
    side, (height, width) = round(200 * inches), picture.shape[1:]
    zoom = (side - 14) / max(height, width)
    rows, columns = (
        ((np.arange(max(round(size * zoom), 1)) + 0.5) / zoom).astype(int).clip(max=size - 1)
        for size in (height, width)
    )
    picture = picture.clip(0, 1)
    shown = (picture if len(picture) == 3 else coloured(picture, colours)).transpose(1, 2, 0)
    tile = np.full((side, side, 3), 255, np.uint8)
    top, left = (side - len(rows)) // 2, (side - len(columns)) // 2
    tile[top : top + len(rows), left : left + len(columns)] = 255 * shown[rows][:, columns]
    return tile


def in_rows(items: Sequence[Any], columns: int) -> list[Sequence[Any]]:
    return [items[start : start + columns] for start in range(0, len(items), columns)]
