"""A comparison as text. Names and values come from users, so each format escapes them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from rich.cells import cell_len

from eralab.console import printable, spreadsheet_text
from eralab.sweeps.comparison import Comparison, score_names
from eralab.sweeps.intervals import Estimate

Rows = list[dict[str, Any]]
Cells = list[list[str]]  # a heading, then the rows
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or a rule, it would open an optional argument
    "*": "{*}",
    "±": r"$\pm$",
}


def render(comparison: Comparison, form: str = "table") -> str:
    return FORMATS[form](comparison.rows)


def _text(value: object) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable(text)


def _headings(row: dict[str, Any]) -> dict[str, str]:
    """For each of a row's figures."""
    headings = {}
    for split, name in score_names(row["metric"]).items():
        headings[name] = f"{split} %" if row["metric"] == "val/acc" else printable(name)
        headings[f"{split}/difference"] = f"{split} - best"
    return headings


def _figure(score: Estimate | None, signed: bool, percent: bool) -> str:
    if score is None:
        return ""
    scale, form = (100, ".2f") if percent else (1, ".4g")
    mean, spread = format(scale * score["mean"], "+" * signed + form), score.get("sd", score["ci95"])
    return mean if spread is None else f"{mean} ± {scale * spread:{'.2f' if percent else '.2g'}}"


def rankings(rows: Rows) -> Iterator[tuple[Cells, int, str]]:
    """For each ranking: its cells, how many columns are settings, and a note on what the figures are."""
    for number, ranked in groupby(rows, lambda row: row["ranking"]):
        own = list(ranked)
        metric, headings = own[0]["metric"], _headings(own[0])
        scores = [key for key in headings if any(row[key] for row in own)]
        cells = [[*map(_text, own[0]["settings"]), "n", *(headings[key] for key in scores), "parameters", "seconds"]]
        for row in own:
            named = map(as_text, row["settings"].values())
            figures = [_figure(row[key], "difference" in key, metric == "val/acc") for key in scores]
            cells.append([*named, str(row["n"]), *figures, f"{row['parameters']:,}", f"{row['train_seconds']:.1f}"])

        notes = ["Ranked by validation."]
        if "sd" in own[0][metric]:
            notes.append("Mean ± standard deviation over the folds.")
        elif any(row["n"] > 1 for row in own):
            notes.append("Mean ± 95% t interval over the seeds.")
        if paired := {row["val/difference"]["paired"] for row in own[1:] if row["val/difference"]["ci95"] is not None}:
            notes.append(
                "Differences are paired by seed" + ("." if all(paired) else " where seeds match, else Welch's.")
            )
        if rows[-1]["ranking"] > 1:
            notes.append(f"Ranking {number} of {rows[-1]['ranking']}: the others had different data or another metric.")
        yield cells, len(own[0]["settings"]), " ".join(notes)


def as_text(value: object) -> str:
    drawn = isinstance(value, float) and float(f"{value:.8g}") != value  # by a search, not typed
    return f"{value:.4g}" if drawn else _text(value)


def _table(rows: Rows) -> str:
    lines = []
    for cells, named, note in rankings(rows):
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        for row in [cells[0], ["─" * width for width in widths], *cells[1:]]:
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            lines.append(
                "  ".join(c + g if n < named else g + c for n, (c, g) in enumerate(zip(row, gaps, strict=True)))
            )
        lines += [note, ""]
    return "\n".join(lines)


def _markdown(rows: Rows) -> str:
    lines = []
    for cells, named, note in rankings(rows):
        escaped = [[re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell) for cell in row] for row in cells]
        rule = ["---" if column < named else "---:" for column in range(len(cells[0]))]
        lines += [*(f"| {' | '.join(row)} |" for row in [escaped[0], rule, *escaped[1:]]), "", note, ""]
    return "\n".join(lines)


def _latex(rows: Rows) -> str:
    lines = []
    for cells, named, note in rankings(rows):
        heading, *body = (" & ".join(cell.translate(str.maketrans(LATEX)) for cell in row) + r" \\" for row in cells)
        begin = r"\begin{tabular}{" + "l" * named + "r" * (len(cells[0]) - named) + "}"
        lines += [f"% {note} Needs booktabs.", begin, r"\toprule", heading, r"\midrule", *body, r"\bottomrule"]
        lines += [r"\end{tabular}", ""]
    return "\n".join(lines)


def _csv(rows: Rows) -> str:
    def inert(value: object) -> object:
        return value if type(value) in (int, float) else spreadsheet_text(_text(value))

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    keys = dict.fromkeys(key for row in rows for key in _headings(row))
    parts = [(key, part) for key in keys for part in ("mean", "ci95", "sd")]
    parts = [(key, part) for key, part in parts if part != "sd" or any("sd" in (row.get(key) or {}) for row in rows)]
    names = rows[0]["settings"] if rows else ()
    writer.writerow(map(inert, ["ranking", *names, "n", *map(" ".join, parts), "parameters", "train_seconds"]))
    for row in rows:
        figures = [(row.get(key) or {}).get(part) for key, part in parts]
        values = [
            row["ranking"],
            *row["settings"].values(),
            row["n"],
            *figures,
            row["parameters"],
            row["train_seconds"],
        ]
        writer.writerow(map(inert, values))
    return text.getvalue()


FORMATS: dict[str, Callable[[Rows], str]] = {
    "table": _table,
    "csv": _csv,
    "markdown": _markdown,
    "latex": _latex,
    "json": lambda rows: json.dumps(rows, indent=2) + "\n",
}
