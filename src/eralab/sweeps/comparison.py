"""Finds runs, groups those that differ only in seed or fold, and ranks the groups by validation."""

import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from eralab.config.identity import settings
from eralab.config.schema import Config, usual_mode
from eralab.errors import UsageError
from eralab.runs import sources
from eralab.runs.folder import RunFolder
from eralab.sweeps.intervals import difference, estimate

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
    code: sources.Versions
    metric: str  # the score that it is ranked by
    mode: str


Group = dict[Hashable, Member]  # by seed and fold


def compare(folders: Iterable[str | os.PathLike[str]], against_current_code: bool = False) -> Comparison:
    """With `against_current_code`, rows whose code has changed since they were made are marked."""
    alike: dict[str, list[Group]] = defaultdict(list)  # by settings
    records: dict[tuple[str, bool], sources.Versions] = {}
    left_out = []
    for path in _find(folders):
        try:
            folder = RunFolder(path)
            summary, config = folder.summary(), folder.config()
            record = str(summary.get("code")), folder.code_file.exists()
            code = records[record] = records.get(record) or folder.code()
        except UsageError as error:
            left_out.append((path, str(error)))
            continue
        if summary.get("status") != "finished":
            left_out.append(
                (path, ": ".join(filter(None, [summary.get("status", "not started"), summary.get("error")])))
            )
            continue
        if (metric := _ranked_by(config, summary)) is None:
            left_out.append((path, "it has no validation score"))
            continue
        mode = config.mode if metric == config.monitor else usual_mode(metric) or "min"
        own = settings(config) | {f"data.fingerprint.{split}": value for split, value in summary["data"].items()}
        repeat = own.pop("seed"), own.pop("data.fold", None)
        del own["test"]
        group = _of_the_same_code(alike[repr(sorted(own.items()))], code)
        if repeat in group:  # counting it would narrow the interval on no new evidence
            left_out.append((path, f"the same settings and seed as {group[repeat].path}"))
        else:
            group[repeat] = Member(path, summary, own, config.groups, code, metric, mode)

    groups = [group for several in alike.values() for group in several]
    files = _differing_files(list(records.values()), against_current_code)
    rankings: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups:
        rankings[_scored_on(_first(group).settings), _first(group).metric, _first(group).mode].append(group)
    shown = _differing([_first(group) for group in groups])
    rows = []
    for number, ranking in enumerate(rankings.values(), 1):
        ranking.sort(key=_demerit)
        rows += [{"ranking": number, **_row(group, ranking[0], shown, files)} for group in ranking]
    return Comparison(rows, left_out)


def _ranked_by(config: Config, summary: dict[str, Any]) -> str | None:
    """The monitor. A classifier that picks its epoch by loss, or keeps its last, is still ranked by accuracy."""
    names = [config.monitor] if config.monitor and config.monitor != "val/loss" else []
    names += ["val/acc", "val/loss", *(name for name in summary if name.startswith("val") and usual_mode(name))]
    return next((name for name in names if summary.get(name) is not None), None)


def _demerit(group: Group) -> tuple[float, float]:
    score = _mean(group, _first(group).metric)
    return -score if _first(group).mode == "max" else score, _mean(group, "val/loss") if _scores(
        group, "val/loss"
    ) else 0


def score_names(metric: str) -> dict[str, str]:
    """The key of a row's score on each split. That of val_mse on the test set is test_mse."""
    return {
        "val": metric,
        "test": re.sub("^val(idation|id)?", "test", metric) if metric.startswith("val") else f"test/{metric}",
    }


def _of_the_same_code(groups: list[Group], code: sources.Versions) -> Group:
    for group in groups:
        if not any(member.code is not code and sources.differing(member.code, code) for member in group.values()):
            return group
    groups.append({})
    return groups[-1]


def _differing_files(records: Sequence[sources.Versions], against_current_code: bool) -> dict[str, bool]:
    """The files that are not the same in all runs, each with whether to mark its outdated versions."""
    files, first = set(), sources.Versions()
    for record in records:
        files.update(sources.differing(first, record))
        first = record | first
        if against_current_code:
            files.update(sources.changed(record, {}), (file for file, versions in record.items() if versions[1:]))
    return dict.fromkeys(sorted(files), against_current_code)


def _code_label(group: Group, files: dict[str, bool]) -> str:
    """Such as `model.py@3fa9c2`. A run that was resumed after an edit has both versions."""
    code = {file: versions for member in group.values() for file, versions in member.code.items() if file in files}
    labels = []
    for file, versions in sorted(code.items()):
        labels.append(f"{file}@{'+'.join(sources.meaning(source)[:6] for source in versions)}")
        if files[file] and (versions[1:] or sources.changed({file: versions}, {})):
            labels[-1] += " (earlier code)"
    return ", ".join(labels[:2]) + (f" and {len(labels) - 2} more" if labels[2:] else "")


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
    keys = ["data.fingerprint.val", "data.fingerprint.val_batches", "data.fingerprint.test", "trainer.fast_dev_run"]
    keys += ["trainer.limit_test_batches", "trainer.overfit_batches"]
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


def _row(group: Group, best: Group, shown: Sequence[str], files: dict[str, bool]) -> dict[str, Any]:
    first = _first(group)
    folds = "data.folds" in first.settings
    row: dict[str, Any] = {
        "settings": {key: (first.names if key in NAMED else first.settings).get(key) for key in shown},
        "n": len(group),
        "metric": first.metric,
    }
    if files:
        row["settings"]["code"] = _code_label(group, files)
    for split, name in score_names(first.metric).items():
        ours, theirs = (_scores(one, name) for one in (group, best))
        row[name] = estimate(list(ours.values()), folds) if ours else None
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
    scores = {repeat: member.summary.get(key) for repeat, member in group.items()}
    return {} if None in scores.values() else scores  # type: ignore[return-value]


def _mean(group: Group, key: str) -> float:
    return fmean(_scores(group, key).values())
