"""A study's page, and its figures for a paper."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from eralab.reports.comparison import axis_title, mean_curves, scale_of
from eralab.reports.drawing import MARKERS, Figure, chart, legend, literal, logarithmic, style
from eralab.reports.page import Panel, write_page
from eralab.runs.files import reading, replace_file
from eralab.sweeps.formats import as_text
from eralab.sweeps.study.results import Entry
from eralab.sweeps.study.table import table, warnings_of


def read_study(path: Path) -> list[Entry]:
    """Its runs are looked for inside it, wherever it has been moved to."""
    with reading(path / "study.json"):
        entries = json.loads((path / "study.json").read_bytes())
        table(entries)  # so that a damaged entry is named as such
        return [entry | {"runs": [path.joinpath(*Path(run).parts[-2:]) for run in entry["runs"]]} for entry in entries]


def study_panels(entries: Sequence[Entry]) -> list[Panel]:
    metric = entries[0]["metric"]
    rows = [entry | {"n": len(entry["runs"])} for entry in entries]
    bands = "Each method's mean over its final seeds, with its 95% interval."
    names = [entry["method"] for entry in entries]
    drawn = {
        "curves": ("Validation by epoch", bands, partial(mean_curves, rows, metric, names)),
        "loss": ("Validation loss by epoch", bands, partial(mean_curves, rows, "val/loss", names)),
    }
    for key in dict.fromkeys(key for entry in entries for trial in entry["tuning"] for key in trial["values"]):
        words = f"Tuning {key}", "The best trial at each value, with the choice filled in. Diverged ones are left out."
        drawn["tuning-" + re.sub(r"[^\w.]", "-", key)] = (*words, partial(tuning, entries, key))
    return [Panel(name, "Figures", *panel) for name, panel in drawn.items()]


def write_study_report(path: Path, save_as: str | None = None) -> Path:
    entries = read_study(path)
    panels = study_panels(entries)
    for earlier in path.glob("tuning-*.pdf"):  # its key may no longer be tuned
        earlier.unlink()
    for panel in panels:
        if panel.name != "loss" and (figure := panel.draw()):
            replace_file(path / f"{panel.name}.pdf", figure.render("pdf"))
    facts = {"title": path.resolve().name, "tables": [table(entries)], "notes": warnings_of(entries)}
    return write_page(path, panels, facts, save_as)


def tuning(entries: Sequence[Entry], key: str) -> Figure | None:
    """Score against one tuned value, with a line for each method."""
    scored = {
        number: trials
        for number, entry in enumerate(entries)
        if (trials := [trial for trial in entry["tuning"] if key in trial["values"] and trial["score"] is not None])
    }
    if not scored:
        return None
    first = entries[next(iter(scored))]
    scored = {number: trials for number, trials in scored.items() if entries[number]["tuned_on"] == first["tuned_on"]}
    scale, best = scale_of(first["tuned_on"]), max if first["tuned_mode"] == "max" else min
    figure, axes = chart(key, axis_title(first["tuned_on"]))
    values = [trial["values"][key] for trials in scored.values() for trial in trials]
    kinds = [] if all(type(value) in (int, float) for value in values) else list(dict.fromkeys(map(as_text, values)))
    if kinds:
        axes.set_xticks(range(len(kinds)), [literal(kind or "null") for kind in kinds], rotation=90 * (len(kinds) > 4))
    else:
        logarithmic(axes, "x", values)

    def place(value: Any) -> float:
        return kinds.index(as_text(value)) if kinds else float(value)

    lines, peaks = [], []
    for number, trials in scored.items():
        points: dict[float, float] = {}
        for trial in trials:
            at, score = place(trial["values"][key]), scale * trial["score"]
            points[at] = best(points.get(at, score), score)
        marks = {"marker": MARKERS[number % len(MARKERS)], "markersize": 4.5, **style(number)}
        lines += axes.plot(*zip(*sorted(points.items()), strict=True), fillstyle="none", **marks)
        chosen = place(entries[number]["chosen"][key])
        axes.plot(chosen, points[chosen], **marks)
        peaks.append(points[chosen])
    _leave_out_failures(axes, [y for line in lines for y in np.asarray(line.get_ydata())], peaks, best is max)
    legend(axes, lines, [entries[number]["method"] for number in scored])
    return figure


def _leave_out_failures(axes: Any, scores: Sequence[float], peaks: Sequence[float], rising: bool) -> None:
    """One trial that learned nothing would flatten every line. Such a line runs off the chart instead."""
    top, worst = (max(peaks), min(scores)) if rising else (min(peaks), max(scores))
    reach = 4 * max(abs(top - float(np.median(scores))), max(peaks) - min(peaks))
    if 0 < reach < abs(top - worst):
        axes.set_ylim((top - reach, top + reach / 20) if rising else (top - reach / 20, top + reach))
