"""A comparison as text."""

import json
import os
import textwrap
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from eralab.console import PIPE_WIDTH, aligned, printable, shortened_path, width_of
from eralab.metrics import built_in, score_names
from eralab.sweeps.comparison import Comparison
from eralab.sweeps.intervals import Estimate
from eralab.sweeps.tables import Table, latex, markdown, spreadsheet

Rows = list[dict[str, Any]]
NARROWEST = 24  # that the column of folders gets


def render(comparison: Comparison, form: str = "table", width: int = PIPE_WIDTH) -> str:
    """`form` is table, which fits the `width`, csv, markdown, latex or json."""
    rows = comparison.rows
    if form == "json":
        return json.dumps(rows, indent=2) + "\n"
    if form == "csv":
        return _csv(rows)
    if form == "table":
        return "\n".join(_fitted(own, table, width) for own, table in zip(_ranked(rows), rankings(rows), strict=True))
    return "\n".join(map({"markdown": markdown, "latex": latex}[form], rankings(rows)))


def _text(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text)


def as_text(value: object) -> str:
    drawn = isinstance(value, float) and float(f"{value:.8g}") != value  # by a search, not typed
    return f"{value:.4g}" if drawn else _text(value)


def is_percent(metric: str) -> bool:
    return metric in ("val/acc", "val/balanced_acc")


def score_heading(metric: str, split: str) -> str:
    return f"{split} %" if metric == "val/acc" else printable(score_names(metric)[split]) + " %" * is_percent(metric)


def figure(score: Estimate | None, metric: str, signed: bool = False) -> str:
    if score is None:
        return ""
    scale, form, spread_form = 1, ".4g", ".2g"
    if is_percent(metric):
        scale, form, spread_form = 100, ".2f", ".2f"
    elif built_in(metric):
        form = spread_form = ".4f"
    mean, spread = format(scale * score["mean"], "+" * signed + form), score.get("sd", score["ci95"])
    return mean if spread is None else f"{mean} ± {scale * spread:{spread_form}}"


def p_text(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _ranked(rows: Rows) -> list[Rows]:
    return [list(own) for _, own in groupby(rows, lambda row: row["ranking"])]


def _figures(row: dict[str, Any]) -> dict[str, str]:
    """The cells of a row's scores, by heading."""
    metric, cells = row["metric"], {}
    for split, name in score_names(metric).items():
        cells[score_heading(metric, split)] = figure(row[name], metric)
        cells[f"{split} - {'baseline' if 'baseline' in row else 'best'}"] = figure(
            row[f"{split}/difference"], metric, True
        )
    return cells | {"p": p_text(row.get("p"))}


def rankings(rows: Rows) -> Iterator[Table]:
    for own in _ranked(rows):
        figures = [_figures(row) for row in own]
        shown = [heading for heading in figures[0] if any(one[heading] for one in figures)]
        cells = [[*map(_text, own[0]["settings"]), "n", *shown, "parameters", "seconds"]]
        for row, one in zip(own, figures, strict=True):
            named, size = map(as_text, row["settings"].values()), f"{row['parameters']:,}"
            cells.append([*named, str(row["n"]), *map(one.__getitem__, shown), size, f"{row['train_seconds']:.1f}"])
        yield Table(cells, len(own[0]["settings"]), " ".join(_notes(own, rows[-1]["ranking"])))


def _notes(own: Rows, last: int) -> Iterator[str]:
    yield "Ranked by validation."
    if "sd" in own[0][own[0]["metric"]]:
        yield "Mean ± standard deviation over the folds."
    elif any(row["n"] > 1 for row in own):
        yield "Mean ± 95% t interval over the seeds."
    differences = [row["val/difference"] for row in own if row["val/difference"]]
    if paired := {one["paired"] for one in differences if one["ci95"] is not None}:
        yield "Differences are paired by seed" + ("." if all(paired) else " where seeds match, else Welch's.")
    if any(row.get("p") is not None for row in own):
        yield f"p is of the {own[0]['p_of']} difference: two-sided, with Holm's correction."
    if last > 1:
        yield f"Ranking {own[0]['ranking']} of {last}: the others had different data or another metric."


def _fitted(own: Rows, table: Table, width: int) -> str:
    """With each row's first folder. Where the settings leave no room for that, they go on a line under their row."""
    runs = [os.path.abspath(row["runs"][0]) for row in own]  # noqa: PTH100 (resolve would follow links)
    home = os.path.commonpath([Path(run).parent for run in runs])
    folders = ["folder", *(printable(os.path.relpath(run, home)) for run in runs)]
    notes = [table.note, f"Folders are in {printable(min(home, os.path.relpath(home), key=len))}."]
    cells, named, under = table.cells, table.named, [""] * len(own)
    least = min(max(map(len, folders)), NARROWEST) + 2
    if width_of(cells) + least > width:
        under, usual = _unusual_settings(own)
        notes += [f"Where a row does not say otherwise: {usual}"] if usual else []
        cells, named = [row[named:] for row in cells], 0
    while width_of(cells) + least > width and len(cells[0]) > 2:
        cells = [row[:-1] for row in cells]
    room = max(width - width_of(cells) - 2, 8)
    cells = [[shortened_path(folder, room), *row] for folder, row in zip(folders, cells, strict=True)]
    heading, rule, *body = aligned(cells, named + 1)
    lines = [heading, rule]
    for line, settings in zip(body, under, strict=True):
        lines += [line, *textwrap.wrap(settings, width, initial_indent="    ", subsequent_indent="    ")]
    return "\n".join([*lines, *textwrap.wrap(" ".join(notes), width, break_on_hyphens=False), ""])


def _unusual_settings(own: Rows) -> tuple[list[str], str]:
    """Each row's departures from the commonest values, and those values."""
    rows = [{key: as_text(value) for key, value in row["settings"].items()} for row in own]
    usual = {key: Counter(row[key] for row in rows).most_common(1)[0][0] for key in rows[0]}

    def departs(row: dict[str, str], key: str) -> bool:
        group = key.partition(".")[0]
        lacks_key = not row[key] and key != group and row.get(group) != usual.get(group)  # as another model does
        return row[key] != usual[key] and not lacks_key

    lines = [" ".join(f"{_text(key)}={row[key] or 'null'}" for key in row if departs(row, key)) for row in rows]
    return lines, " ".join(f"{_text(key)}={value}" for key, value in usual.items() if value)


def _csv(rows: Rows) -> str:
    keys = dict.fromkeys(
        key
        for row in rows
        for split, name in score_names(row["metric"]).items()
        for key in (name, f"{split}/difference")
    )
    parts = [(key, part) for key in keys for part in ("mean", "ci95", "sd")]
    parts = [(key, part) for key, part in parts if part != "sd" or any("sd" in (row.get(key) or {}) for row in rows)]
    last = ["parameters", "train_seconds", *(["p"] if any("p" in row for row in rows) else [])]
    lines = [["ranking", *(rows[0]["settings"] if rows else ()), "n", *map(" ".join, parts), *last]]
    for row in rows:
        named = [value if type(value) in (int, float) else _text(value) for value in row["settings"].values()]
        figures = [(row.get(key) or {}).get(part) for key, part in parts]
        lines.append([row["ranking"], *named, row["n"], *figures, *map(row.get, last)])
    return spreadsheet(lines)
