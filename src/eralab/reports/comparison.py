"""The report of a folder of runs. It ranks and plots by validation, as `compare` does."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eralab.errors import UsageError
from eralab.metrics import BUILT_IN
from eralab.reports.charts import series
from eralab.reports.drawing import COLOURS, MARKERS, Figure, chart, legend, literal, logarithmic, style
from eralab.reports.page import Panel, write_page
from eralab.runs.folder import RunFolder
from eralab.sweeps.comparison import compare
from eralab.sweeps.formats import as_text, is_percent, rankings
from eralab.sweeps.intervals import Estimate, estimate

Rows = Sequence[dict[str, Any]]
MOST_NAMED = 7  # configurations with a colour of their own


def sweep_panels(rows: Rows) -> list[Panel]:
    panels = []
    for number in dict.fromkeys(row["ranking"] for row in rows):
        own = [row for row in rows if row["ranking"] == number]
        best = f"The best {MOST_NAMED}. " * (len(own) > MOST_NAMED)
        metric = own[0]["metric"]
        score = "accuracy" if metric == "val/acc" else metric
        spread = "standard deviation over folds" if "sd" in own[0][metric] else "95% interval over seeds"
        drawn: dict[str, tuple[str, str, Callable[[], Figure | None]]] = {
            "accuracy": (f"Mean {score}", f"{best}Bands: {spread}.", partial(mean_curves, own, metric, _names(own))),
            "loss": ("Mean loss", f"{best}Bands: {spread}.", partial(mean_curves, own, "val/loss", _names(own))),
            "seconds": (f"Best {score} against time", f"Bars: {spread}.", partial(against, own, "train_seconds")),
            "parameters": (f"Best {score} against size", f"Bars: {spread}.", partial(against, own, "parameters")),
        }
        for key in _varying(own):
            words = f"Best {score} against {key}", "Each mark is one configuration."
            drawn["by-" + re.sub(r"[^\w.]", "-", key)] = (*words, partial(against, own, key))
        section, suffix = (f"Ranking {number}", f"-{number}") if rows[-1]["ranking"] > 1 else ("Figures", "")
        panels += [Panel(name + suffix, section, *panel) for name, panel in drawn.items()]
    return panels


def write_sweep_report(path: Path, save_as: str | None = None) -> Path:
    comparison = compare([path])
    if not comparison.rows:
        raise UsageError(f"There is no finished run in {path}.")
    left_out = [f"{run.name} ({reason.partition(chr(10))[0].rstrip('.')})" for run, reason in comparison.left_out]
    facts = {
        "title": f"{path.resolve().name}: {sum(row['n'] for row in comparison.rows)} runs",
        "tables": list(rankings(comparison.rows)),
        "notes": [f"Left out: {'; '.join(left_out)}."] if left_out else [],
    }
    return write_page(path, sweep_panels(comparison.rows), facts, save_as)


def _varying(rows: Rows) -> list[str]:
    return [key for key in rows[0]["settings"] if len({repr(row["settings"][key]) for row in rows}) > 1][:24]


def _names(rows: Rows) -> list[str]:
    keys = _varying(rows)
    return [
        ", ".join(as_text(row["settings"][key]) for key in keys if row["settings"][key] is not None) or "all runs"
        for row in rows[:MOST_NAMED]
    ]


def _spread(score: Estimate) -> float:
    return float(score.get("sd") or score["ci95"] or 0)


def axis_title(metric: str) -> str:
    title = "validation accuracy" if metric == "val/acc" else literal(re.sub("^val[/_]", "validation ", metric), 40)
    return f"{title}, %" if is_percent(metric) else title


def scale_of(metric: str) -> int:
    return 100 if is_percent(metric) else 1


def mean_curves(rows: Rows, key: str, names: Sequence[str]) -> Figure | None:
    """Of the rows that have a name, over the epochs that all of a row's runs validated."""
    figure, axes = chart("epoch", axis_title(key))
    lines, shown, scale = [], [], scale_of(key)
    bounded = key.removeprefix("val/") in ("acc", *BUILT_IN)  # a few seeds give a wide interval
    lowest = 0 if key == "val/loss" or (bounded and key != "val/mcc") else -math.inf
    for number, (row, name) in enumerate(zip(rows, names, strict=False)):
        values = defaultdict(list)
        for run in row["runs"] if row[row["metric"]] else []:
            for epoch, value in zip(*series(RunFolder(Path(run)).metrics(), key, scale), strict=True):
                values[epoch].append(value)
        means = {
            epoch: estimate(own, "sd" in row[row["metric"]]) for epoch, own in values.items() if len(own) == row["n"]
        }
        if not means:
            continue
        low, middle, high = ([one["mean"] + side * _spread(one) for one in means.values()] for side in (-1, 0, 1))
        band = np.clip([low, high], lowest, scale if bounded else None)
        axes.fill_between(list(means), *band, color=style(number)["color"], alpha=0.15, linewidth=0)
        marker = MARKERS[number % len(MARKERS)] if len(means) < 20 else ""
        lines += axes.plot(list(means), middle, marker=marker, markersize=4, **style(number))
        shown.append(name)
    if not lines:
        return None
    legend(axes, lines, shown)
    return figure


def against(rows: Rows, key: str) -> Figure:
    values = [row["settings"].get(key, row.get(key)) for row in rows]
    metric = rows[0]["metric"]
    scale = scale_of(metric)
    figure, axes = chart({"train_seconds": "seconds"}.get(key, key), axis_title(metric))
    if all(type(value) in (int, float) for value in values):
        places = values
        logarithmic(axes, "x", values)
    else:
        kinds = sorted({as_text(value) for value in values})
        places = [kinds.index(as_text(value)) + 0.15 * math.sin(3 * number) for number, value in enumerate(values)]
        axes.set_xticks(range(len(kinds)), [literal(kind or "none") for kind in kinds], rotation=90 * (len(kinds) > 4))
        axes.set_xlim(-0.5, len(kinds) - 0.5)
    means, spreads = ([scale * measure(row[metric]) for row in rows] for measure in (lambda s: s["mean"], _spread))
    axes.errorbar(places[MOST_NAMED:], means[MOST_NAMED:], spreads[MOST_NAMED:], fmt=".", color="#aaaaaa")
    marks = [
        axes.errorbar(places[number], means[number], spreads[number], fmt=MARKERS[number], color=COLOURS[number])[0]
        for number in range(min(len(rows), MOST_NAMED))
    ]
    legend(axes, marks, _names(rows))
    return figure
