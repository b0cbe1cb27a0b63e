"""Charts of one run: numbers in, a figure out."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from eralab.reports.drawing import COLOURS, MARKERS, Array, Figure, blank, chart, legend, literal, logarithmic, style
from eralab.runs.folder import Row

MOST_NAMED = 30  # classes that an axis has room to name


def series(rows: Sequence[Row], key: str, scale: float = 1) -> tuple[list[int], list[float]]:
    known = [row for row in rows if row.get(key) is not None and math.isfinite(row[key])]
    return [row["epoch"] for row in known], [scale * row[key] for row in known]


def curves(rows: Sequence[Row], measure: str, best: int | None, diverged: Sequence[int] = ()) -> Figure:
    """`measure` is loss or acc."""
    scale = 100 if measure == "acc" else 1
    figure, axes = chart("epoch", "accuracy, %" if measure == "acc" else "loss")
    shown = {}
    for number, (split, name) in enumerate({"train": "training", "val": "validation"}.items()):
        points = series(rows, f"{split}/{measure}", scale)
        (shown[name],) = axes.plot(*points, marker="." if len(rows) < 50 else "", **style(number))
    if measure == "loss":
        logarithmic(axes, "y", series(rows, "train/loss")[1] + series(rows, "val/loss")[1])
    if best is not None and best < len(rows) and rows[best][f"val/{measure}"] is not None:
        (shown["best epoch"],) = axes.plot(best, scale * rows[best][f"val/{measure}"], "k*", markersize=10)
    for epoch in _era_starts(rows):
        shown["new era, rolled back"] = axes.axvline(epoch - 0.5, color="gray", linestyle=":")
    for epoch in diverged:
        shown["diverged, rolled back"] = axes.axvline(epoch, color=COLOURS[3], linestyle="-.")
    legend(axes, list(shown.values()), list(shown))
    return figure


def logged(rows: Sequence[Row], name: str, best: int | None) -> Figure:
    figure, axes = chart("epoch", literal(name, 40))
    axes.plot(*series(rows, name), marker="." if len(rows) < 50 else "", color=COLOURS[0])
    if best is not None and best < len(rows) and rows[best][name] is not None:
        legend(axes, axes.plot(best, rows[best][name], "k*", markersize=10), ["best epoch"])
    return figure


def _era_starts(rows: Sequence[Row]) -> list[int]:
    return [row["epoch"] for before, row in pairwise(rows) if row["era"] != before["era"]]


def rates(rows: Sequence[Row]) -> Figure:
    figure, keys = blank(), {"lr": "rate", "momentum": "momentum"}
    shown = [key for key in keys if series(rows, key)[0]]
    for number, key in enumerate(shown, 1):
        _, axes = chart("epoch" if number == len(shown) else "", keys[key], figure, (len(shown), 1, number))
        axes.plot(*series(rows, key), marker="." if len(rows) < 50 else "", color=COLOURS[0])
        axes.locator_params("x", integer=True)
        axes.locator_params("y", nbins=3)
    return figure


def norms(history: Sequence[Mapping[str, float]], what: str) -> Figure:
    figure, axes = chart("epoch", f"norm of the {what}")
    names = list(dict.fromkeys(name for row in history for name in row))
    names = names[:: math.ceil(len(names) / 14)]
    lines = [
        axes.plot([row.get(name, math.nan) for row in history], marker="." if len(history) < 50 else "", **style(n))[0]
        for n, name in enumerate(names)
    ]
    logarithmic(axes, "y", [row[name] for row in history for name in names if name in row])
    legend(axes, lines, names)
    return figure


def confusion(matrix: Array, classes: Sequence[str]) -> Figure:
    figure, axes = chart("predicted class", "true class", blank(4.3))
    shares = matrix / matrix.sum(1, keepdims=True).clip(min=1)
    # The root brings out the few mistakes beside a strong diagonal.
    axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.4, 0, 1), interpolation="none")
    _name_classes(axes, classes, both=True)
    for row, column in np.argwhere(matrix).tolist() if len(classes) <= 12 else ():
        colour = "white" if shares[row, column] > 0.3 else "black"
        axes.text(column, row, matrix[row, column], ha="center", va="center", fontsize=7, color=colour, in_layout=False)
    return figure


def _name_classes(axes: Axes, classes: Sequence[str], both: bool = False) -> None:
    if len(classes) > MOST_NAMED:
        axes.set_xlabel(f"{axes.get_xlabel()}, by number", fontsize=9)
        return
    names, size = [literal(name) for name in classes], 8 if len(classes) <= 20 else 6.5
    upright = max(map(len, names)) * len(names) < 40
    axes.set_xticks(range(len(names)), names, rotation=0 if upright else 90, fontsize=size)
    if both:
        axes.set_yticks(range(len(names)), names, fontsize=size)


def by_class(precision: Array, recall: Array, classes: Sequence[str]) -> Figure:
    """Of many classes, those with the lowest recall."""
    worst = np.sort(np.nan_to_num(recall, nan=2).argsort(stable=True)[:MOST_NAMED])
    names = [classes[index] for index in worst]
    title = "class" if len(worst) == len(classes) else f"the {MOST_NAMED} classes with the lowest recall"
    figure, axes = chart(title, "%", blank(3.0 if max(map(len, names)) < 4 else 3.8))
    marks = [
        axes.plot(100 * values[worst], MARKERS[number], color=COLOURS[number], markersize=5, fillstyle=fill)[0]
        for number, (values, fill) in enumerate([(precision, "full"), (recall, "none")])
    ]
    _name_classes(axes, names)
    axes.grid(axis="x", color="#eeeeee")
    legend(axes, marks, ["precision", "recall"])
    return figure


def class_curves(named: Mapping[str, Sequence[Array]], roc: bool) -> Figure:
    """ROC curves, or precision against recall."""
    figure, axes = chart(*(("false positive rate", "true positive rate") if roc else ("recall", "precision")))
    steps = "default" if roc else "steps-post"  # between two points, precision does not move in a line
    drawn = [axes.plot(*points, drawstyle=steps, **style(number))[0] for number, points in enumerate(named.values())]
    if roc:
        axes.plot([0, 1], [0, 1], color="lightgray", linewidth=0.8, zorder=0)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend(axes, drawn, list(named))
    return figure


def calibration(confidence: Array, accuracy: Array, counts: Array) -> Figure:
    error = np.average(np.abs(confidence - accuracy), weights=counts)
    figure, axes = chart("confidence, %", "accuracy, %")
    (ideal,) = axes.plot([0, 100], [0, 100], color="gray", linestyle=":")
    sizes = 8 + 150 * np.sqrt(counts / counts.sum())
    dots = axes.scatter(100 * confidence, 100 * accuracy, sizes, color=COLOURS[0], clip_on=False)
    legend(axes, [ideal, dots], ["calibrated", f"expected error {error:.2%}"])
    return figure


def embedding(points: Array, labels: Array, classes: Sequence[str]) -> Figure:
    """The ten commonest classes have marks of their own."""
    figure, axes = chart("first component", "second component", blank(3.6))
    counts = np.bincount(labels)
    shown = np.sort((-counts).argsort(stable=True)[: min(10, np.count_nonzero(counts))])
    axes.plot(*points[~np.isin(labels, shown)].T, ".", color="lightgray", markersize=3)
    marks = [
        axes.plot(*points[labels == label].T, MARKERS[n], color=style(n)["color"], markersize=3.5, alpha=0.8, mew=0)[0]
        for n, label in enumerate(shown)
    ]
    axes.set(xticks=[], yticks=[])
    legend(axes, marks, [classes[int(label)] for label in shown])
    return figure


def lines(x: Sequence[float], named: Mapping[str, Sequence[float]], across: str, up: str) -> Figure:
    figure, axes = chart(across, up)
    drawn = [
        axes.plot(x, values, marker="." if len(x) < 30 else "", **style(number))[0]
        for number, values in enumerate(named.values())
    ]
    legend(axes, drawn, list(named))
    return figure
