"""A study's results: an entry for each method, and the tables made of them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eralab.console import printable
from eralab.metrics import score_names
from eralab.runs import sources
from eralab.runs.files import replace_file
from eralab.runs.folder import RunFolder
from eralab.sweeps.formats import as_text, figure, p_text, score_heading
from eralab.sweeps.intervals import BySeed, difference, estimate, holm, p_value
from eralab.sweeps.study.plan import Method, Plan
from eralab.sweeps.tables import Bold, Table, latex, markdown, spreadsheet

Entry = dict[str, Any]


class Trial(NamedTuple):
    values: dict[str, Any]
    path: Path


def gather(
    plan: Plan,
    trials: Mapping[str, Sequence[Trial]],
    chosen: Mapping[str, dict[str, Any] | None],
    runs: Mapping[str, Sequence[Path]],
) -> list[Entry]:
    """A method of which any final run diverged has no score, since the mean of the others would flatter it."""
    summaries = {name: [RunFolder(path).summary() for path in paths] for name, paths in runs.items()}
    whole = {name: own for name, own in summaries.items() if own and all(one["status"] == "finished" for one in own)}
    metric, mode = _metric(plan, whole)
    names = score_names(metric)

    entries = []
    for method in plan.methods:
        name, own = method.name, whole.get(method.name, [])
        entry: Entry = {
            "method": name,
            "chosen": chosen[name],
            "trials": len(trials[name]),
            "metric": metric,
            "mode": mode,
        }
        entry |= {"seeds": plan.seeds, "baseline": name == plan.baseline, "difference": None, "p": None}
        for key in ("test/acc", *names.values()):
            entry[key] = estimate(list(scores.values())) if (scores := _by_seed(own, key)) else None
        entry["parameters"] = own[0]["parameters"] if own else None
        entry["train_seconds"] = sum(one["train_seconds"] for one in own) / len(own) if own else None
        entry["runs"] = [str(path) for path in runs[name]]
        entry["tuned_on"], entry["tuned_mode"] = method.objective
        entry["tuning"] = [{"values": trial.values, "score": _score(trial, method)} for trial in trials[name]]
        entry["warnings"] = list(
            _warnings(method, entry, summaries[name], next(iter(whole.values()), []), trials[name])
        )
        entries.append(entry)

    theirs = _by_seed(whole.get(plan.baseline or "", []), names["test"])
    for entry in entries:
        if theirs and not entry["baseline"] and (ours := _by_seed(whole.get(entry["method"], []), names["test"])):
            entry["difference"], entry["p"] = difference(ours, theirs), p_value(ours, theirs)
    return [entry | {"p": p} for entry, p in zip(entries, holm([entry["p"] for entry in entries]), strict=True)]


def _metric(plan: Plan, whole: Mapping[str, Sequence[dict[str, Any]]]) -> tuple[str, str]:
    """What `compare` would rank by. Methods that differ in their monitor are compared as if they had none."""
    config = plan.methods[0].config
    if len({method.config.monitor for method in plan.methods}) > 1:
        config = config.replace({"monitor": None})
    metric = next(filter(None, (config.ranked_by(own[0]) for own in whole.values())), plan.methods[0].objective[0])
    return metric, config.mode_of(metric) or "min"


def _by_seed(summaries: Sequence[dict[str, Any]], key: str) -> BySeed:
    scores = {summary["seed"]: summary.get(key) for summary in summaries}
    return {} if None in scores.values() else scores  # type: ignore[return-value]


def _score(trial: Trial, method: Method) -> float | None:
    summary = RunFolder(trial.path).summary()
    return summary[method.objective[0]] if summary["status"] == "finished" else None


def _warnings(
    method: Method,
    entry: Entry,
    own: Sequence[dict[str, Any]],
    first: Sequence[dict[str, Any]],
    trials: Sequence[Trial],
) -> Iterator[str]:
    name, test = method.name, score_names(entry["metric"])["test"]
    for key in method.at_edge(entry["chosen"] or {}):
        yield f"{name}: {key}={as_text(entry['chosen'][key])} is at the edge of its range. A wider one may do better."
    if entry["chosen"] is None:
        yield f"{name} diverged in every trial."
    elif lost := sum(summary["status"] != "finished" for summary in own):
        yield f"{name} diverged on {lost} of {len(own)} seeds, so it has no score."
    elif entry[test] is None:
        yield f"{name} logs no {test}."
    elif own[0]["data"].get("test") != first[0]["data"].get("test"):
        yield f"{name} was tested on other data than the first method, or on data in another form."
    folders = [RunFolder(Path(path)) for path in [*entry["runs"], *(trial.path for trial in trials)]]
    distinct = {folder.summary().get("code"): folder for folder in folders}.values()
    codes = [folder.code() for folder in distinct]
    files = {file for code in codes for file in [*sources.changed(code, {}), *(one for one in code if code[one][1:])]}
    if files:
        yield f"{name} has runs made by earlier code: {', '.join(sorted(files))} has changed since."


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
    if baseline is not None:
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
