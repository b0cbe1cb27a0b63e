"""Finds runs, groups those that differ only in seed or fold, and ranks the groups by validation."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from eralab.comparing.intervals import difference, estimate
from eralab.config.identity import settings
from eralab.errors import UsageError
from eralab.runs.folder import RunFolder

NAMED = ("experiment", "data", "model", "module", "optimizer", "schedule", "callbacks")


@dataclass(frozen=True)
class Comparison:
    rows: list[dict[str, Any]]  # one for each configuration: by `ranking`, and in each the best first
    left_out: list[tuple[Path, str]]  # and why


class Member(NamedTuple):
    path: Path
    summary: dict[str, Any]
    settings: dict[str, Any]
    names: dict[str, str]


Group = dict[Hashable, Member]  # by seed and fold


def compare(folders: Iterable[str | os.PathLike[str]]) -> Comparison:
    groups: dict[str, Group] = defaultdict(dict)
    left_out = []
    for path in _find(folders):
        try:
            folder = RunFolder(path)
            summary, config = folder.summary(), folder.config()
        except UsageError as error:
            left_out.append((path, str(error)))
            continue
        if summary.get("status") != "finished":
            left_out.append(
                (path, ": ".join(filter(None, [summary.get("status", "not started"), summary.get("error")])))
            )
            continue
        own = settings(config) | {f"data.fingerprint.{split}": value for split, value in summary["data"].items()}
        repeat = own.pop("seed"), own.pop("data.fold", None)
        del own["test"]
        group = groups[repr(sorted(own.items()))]
        if repeat in group:  # counting it would narrow the interval on no new evidence
            left_out.append((path, f"the same settings and seed as {group[repeat].path}"))
        else:
            group[repeat] = Member(path, summary, own, config.groups)

    rankings: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups.values():
        rankings[_scored_on(_first(group).settings)].append(group)
    shown = _differing([_first(group) for group in groups.values()])
    rows = []
    for number, ranking in enumerate(rankings.values(), 1):
        ranking.sort(key=lambda group: (-_mean(group, "val/acc"), _mean(group, "val/loss")))
        rows += [{"ranking": number, **_row(group, ranking[0], shown)} for group in ranking]
    return Comparison(rows, left_out)


def _find(folders: Iterable[str | os.PathLike[str]]) -> Iterator[Path]:
    seen = set()
    for top in (Path(folder).expanduser() for folder in folders):
        if not top.exists():
            raise UsageError(f"There is no folder {top}.")
        for folder, inside, files in os.walk(top, followlinks=True):
            real = os.path.realpath(folder)
            is_run = "config.yaml" in files and ("summary.json" in files or ".lock" in files)
            inside[:] = [] if is_run or real in seen else sorted(name for name in inside if name[0] != ".")
            if is_run and real not in seen:
                yield Path(folder)
            seen.add(real)


def _scored_on(own: dict[str, Any]) -> Hashable:
    keys = ["data.fingerprint.val", "data.fingerprint.test"]
    if "data.folds" in own:
        keys += ["data.fingerprint.train", "data.folds", "data.split_seed"]
    if "trainer.limit_val_batches" in own:
        keys += ["trainer.limit_val_batches", "data.batch_size"]
    return tuple(own.get(key) for key in keys)


def _differing(members: Sequence[Member]) -> list[str]:
    """The groups and keys to show. A key that only follows from a group's choice, as layers do, is left out."""
    shown = [name for name in NAMED if len({member.names.get(name) for member in members}) > 1]
    for key in dict.fromkeys(key for member in members for key in member.settings):
        section, values = key.partition(".")[0], defaultdict(set)
        for member in members:
            values[member.names.get(section) if section in NAMED else None].add(repr(member.settings.get(key)))
        if any(len(distinct) > 1 for distinct in values.values()):
            shown.append(key)
    return shown


def _row(group: Group, best: Group, shown: Sequence[str]) -> dict[str, Any]:
    first = _first(group)
    folds = "data.folds" in first.settings
    row = {
        "settings": {key: (first.names if key in NAMED else first.settings).get(key) for key in shown},
        "n": len(group),
    }
    for split in ("val", "test"):
        ours, theirs = (_scores(one, f"{split}/acc") for one in (group, best))
        row[f"{split}/acc"] = estimate(list(ours.values()), folds) if ours else None
        row[f"{split}/difference"] = difference(ours, theirs, folds) if ours and theirs and group is not best else None
    return row | {
        "parameters": first.summary["parameters"],
        "train_seconds": _mean(group, "train_seconds"),
        "runs": [str(member.path) for member in group.values()],
    }


def _first(group: Group) -> Member:
    return next(iter(group.values()))


def _scores(group: Group, key: str) -> dict[Hashable, float]:
    """Empty unless every run has the score, so that `n` is true of each figure in a row."""
    scores = {repeat: member.summary[key] for repeat, member in group.items()}
    return {} if None in scores.values() else scores


def _mean(group: Group, key: str) -> float:
    return fmean(_scores(group, key).values())
