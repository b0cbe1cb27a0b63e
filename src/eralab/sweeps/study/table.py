"""A study's entries as tables."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eralab.console import printable
from eralab.metrics import score_names
from eralab.runs.files import replace_file
from eralab.sweeps.formats import as_text, figure, p_text, score_heading
from eralab.sweeps.study.results import Entry
from eralab.sweeps.tables import Bold, Table, latex, markdown, spreadsheet


def table(entries: Sequence[Entry]) -> Table:
    """The best mean of each split is bold."""
    metric, baseline = entries[0]["metric"], next((entry["method"] for entry in entries if entry["baseline"]), None)
    columns: dict[str, list[str]] = {
        "method": [printable(entry["method"]) for entry in entries],
        "chosen": [_chosen(entry["chosen"] or {}) for entry in entries],
        "trials": [str(entry["trials"]) for entry in entries],
    }
    for split, key in score_names(metric).items():
        means = [entry[key]["mean"] for entry in entries if entry[key]]
        best = (max if entries[0]["mode"] == "max" else min)(means, default=None)
        columns[score_heading(metric, split)] = [
            (Bold if entry[key] and entry[key]["mean"] == best else str)(figure(entry[key], metric) or "none")
            for entry in entries
        ]
    columns["difference"] = [figure(entry["difference"], metric, signed=True) for entry in entries]
    columns["p"] = [p_text(entry["p"]) for entry in entries]
    columns["parameters"] = [_number(entry["parameters"], ",") for entry in entries]
    columns["seconds"] = [_number(entry["train_seconds"], ".1f") for entry in entries]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}

    seeds = len(entries[0]["seeds"])
    note = f"Mean ± 95% t interval over {seeds} seeds that tuning did not use." if seeds > 1 else "One seed."
    if baseline is not None and "difference" in columns:
        note += f" Differences are from {printable(baseline)} on the test set"
        note += ", paired by seed; p is from a two-sided t-test, with Holm's correction." if seeds > 1 else "."
    cells = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    return Table(cells, 1 + ("chosen" in columns), note)


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _chosen(values: Mapping[str, Any]) -> str:
    """Each key by its last word, where that tells them apart."""
    short = [key.rpartition(".")[2] for key in values]
    keys = short if len({*short}) == len(short) else values
    return ", ".join(
        f"{printable(key)}={as_text(value) or 'null'}" for key, value in zip(keys, values.values(), strict=True)
    )


def warnings_of(entries: Sequence[Entry]) -> list[str]:
    return [printable(warning) for entry in entries for warning in entry["warnings"]]


def _csv(entries: Sequence[Entry]) -> str:
    tuned = dict.fromkeys(key for entry in entries for key in entry["chosen"] or {})
    scores = dict.fromkeys([*score_names(entries[0]["metric"]).values(), "test/acc", "difference"])
    parts, last = [(key, part) for key in scores for part in ("mean", "ci95")], ["p", "parameters", "train_seconds"]
    rows = [["method", *tuned, "trials", "n", *map(" ".join, parts), *last]]
    for entry in entries:
        chosen = [(entry["chosen"] or {}).get(key) for key in tuned]
        chosen = [value if type(value) in (int, float) else as_text(value) for value in chosen]
        figures = [(entry[key] or {}).get(part) for key, part in parts]
        rows.append([entry["method"], *chosen, entry["trials"], len(entry["runs"]), *figures, *map(entry.get, last)])
    return spreadsheet(rows)


def write_results(path: Path, entries: Sequence[Entry]) -> None:
    made = table(entries)
    noted = made._replace(note=" ".join([made.note, *warnings_of(entries)]))
    replace_file(path / "study.json", json.dumps(entries, indent=2) + "\n")
    replace_file(path / "table.tex", latex(noted))
    replace_file(path / "table.md", markdown(noted))
    replace_file(path / "table.csv", _csv(entries))
