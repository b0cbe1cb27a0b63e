"""`eralab ls`: a line for each run in a folder."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eralab.console import aligned, format_metric, printable, shortened, shortened_path, width_of
from eralab.errors import UsageError
from eralab.metrics import score_names
from eralab.runs.folder import RunFolder, find_runs

CHOICES = ("experiment", "model", "data", "optimizer", "schedule")
UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
SPARED = ("schedule", "optimizer", "experiment", "data", "seed", "epochs", "model")  # in turn, on a narrow terminal
NARROWEST = 36  # that the column of folders gets


def list_runs(folder: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The newest last."""
    return sorted((_describe(RunFolder(path)) for path in find_runs([folder])), key=lambda run: run["changed"])


def _describe(folder: RunFolder) -> dict[str, Any]:
    changed = (folder.summary_file if folder.summary_file.exists() else folder.path).stat().st_mtime
    run: dict[str, Any] = {"folder": str(folder.path), "status": "damaged", "changed": changed}
    try:
        summary, config = folder.summary(), folder.config()
    except UsageError:
        return run
    status = summary.get("status", "not started")
    run["status"] = "killed" if status == "running" and not folder.is_held() else status
    run |= {name: config.groups.get(name) for name in CHOICES} | {"seed": config.seed, "epochs": summary.get("epochs")}
    for name, section in {"model": config.model, "data": config.data}.items():
        if any(text.lstrip("+").startswith(f"{name}._target_=") for text in map(str, summary.get("overrides", []))):
            run[name] = section.target.rpartition(".")[2]
    if path := config.data.arguments.get("path"):
        run["data"] = Path(str(path)).name
    run["metric"] = config.ranked_by(summary)
    names = score_names(run["metric"]) if run["metric"] else {}
    return run | {split: summary.get(name) for split, name in names.items()}


def render(runs: Sequence[dict[str, Any]], width: int) -> str:
    now = time.time()
    columns = {
        "status": [printable(str(run["status"])) for run in runs],
        "age": [_age(now - run["changed"]) for run in runs],
    }
    for name in (*CHOICES, "seed", "epochs"):
        columns[name] = [shortened("" if run.get(name) is None else str(run[name]), 20) for run in runs]
    if {run.get("metric") for run in runs} - {None, "val/acc"}:
        columns["metric"] = [shortened((run.get("metric") or "").removeprefix("val/"), 16) for run in runs]
    for split in ("val", "test"):
        columns[split] = [
            format_metric(run["metric"], run[split]) if isinstance(run.get(split), float) else "" for run in runs
        ]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}

    def cells() -> list[list[str]]:
        return [list(columns), *map(list, zip(*columns.values(), strict=True))]

    least = min(max(len(run["folder"]) for run in runs), NARROWEST) + 2
    for heading in SPARED:
        if width_of(cells()) + least > width:
            columns.pop(heading, None)
    room = max(width - width_of(cells()) - 2, 8)
    columns = {"folder": [shortened_path(run["folder"], room) for run in runs], **columns}
    return "\n".join(aligned(cells(), len(columns.keys() - {"seed", "epochs", "metric", "val", "test"})))


def _age(seconds: float) -> str:
    return next((f"{int(seconds // size)} {unit}" for unit, size in UNITS.items() if seconds >= size), "0 s")
