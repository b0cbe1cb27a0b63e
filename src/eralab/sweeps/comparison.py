"""Finds runs, groups those that differ only in seed or fold, and ranks the groups by validation."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from eralab.config.compose import parse
from eralab.config.identity import settings
from eralab.errors import UsageError, suggest
from eralab.metrics import score_names
from eralab.runs import sources
from eralab.runs.folder import RunFolder, find_runs
from eralab.sweeps.intervals import BySeed, complete, difference, estimate, holm, p_value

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

    @property
    def tested(self) -> bool:
        return self.summary.get(score_names(self.metric)["test"]) is not None


Group = dict[Hashable, Member]  # by seed and fold


def compare(
    folders: Iterable[str | os.PathLike[str]],
    against_current_code: bool = False,
    metric: str | None = None,
    baseline: str | None = None,
) -> Comparison:
    """With `against_current_code`, rows whose code has changed since they were made are marked."""
    alike: dict[str, list[Group]] = defaultdict(list)  # by settings
    records: dict[tuple[str, bool], sources.Versions] = {}
    left_out = []
    for path in find_runs(folders):
        try:
            member = _read(RunFolder(path), metric, records)
        except UsageError as error:
            left_out.append((path, str(error)))
            continue
        repeat = member.settings.pop("seed"), member.settings.pop("data.fold", None)
        group = _of_the_same_code(alike[repr(sorted(member.settings.items()))], member.code)
        twin = group.setdefault(repeat, member)
        if twin is not member:  # counting both would narrow the interval on no new evidence
            group[repeat], spare = (member, twin) if member.tested and not twin.tested else (twin, member)
            left_out.append((spare.path, f"the same settings and seed as {group[repeat].path}"))

    groups = [group for several in alike.values() for group in several]
    files = _differing_files(list(records.values()), against_current_code)
    rankings: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups:
        rankings[_scored_on(_first(group).settings), _first(group).metric, _first(group).mode].append(group)
    shown = _differing([_first(group) for group in groups])
    if baseline and groups and not any(_is_named(group, baseline, shown) for group in groups):
        raise UsageError(f"No row is the baseline {baseline}. Give a run's folder, or settings such as optimizer=sgd.")
    rows = []
    for number, ranking in enumerate(rankings.values(), 1):
        ranking.sort(key=_demerit)
        named = [group for group in ranking if baseline and _is_named(group, baseline, shown)]
        if named[1:]:
            raise UsageError(f"{len(named)} rows fit the baseline {baseline}. Add settings, or give a run's folder.")
        own = [{"ranking": number, **_row(group, (named or ranking)[0], shown, files)} for group in ranking]
        rows += _with_tests(own, ranking, named[0]) if named else own
    return Comparison(rows, left_out)


def _read(folder: RunFolder, asked: str | None, records: dict[tuple[str, bool], sources.Versions]) -> Member:
    """Raises the reason to leave the run out. `records` holds the code that has been read."""
    summary, config = folder.summary(), folder.config()
    if summary.get("status") != "finished":
        raise UsageError(": ".join(filter(None, [summary.get("status", "not started"), summary.get("error")])))
    if asked:
        bare = re.sub("^(val|test)[/_]", "", asked)
        names = [f"val/{bare}", f"val_{bare}", *([asked] if bare == asked else [])]
        metric = next((name for name in names if complete({name: summary.get(name)})), None)
    else:
        metric = config.ranked_by(summary)
    if metric is None or not math.isfinite(summary[metric]):
        known = [name.removeprefix("val/") for name in summary if name.startswith("val") and summary[name] is not None]
        raise UsageError(
            f"it has no validation {asked}. {suggest(asked, known)}" if asked else "it has no validation score"
        )
    if (mode := config.mode_of(metric)) is None:
        raise UsageError(f"neither the name {metric} nor this run's monitor tells whether lower or higher is better")
    record = str(summary.get("code")), folder.code_file.exists()
    records[record] = records.get(record) or folder.code()
    own = settings(config) | {f"data.fingerprint.{split}": value for split, value in summary["data"].items()}
    above = folder.path.absolute().parent
    if above.name == "tuning" and (above.parent.parent / "study.json").exists():
        own["stage"] = "tuning"  # the trial that won would flatter its setting's fresh seeds
    return Member(folder.path, summary, own, config.groups, records[record], metric, mode)


def _is_named(group: Group, baseline: str, shown: Sequence[str]) -> bool:
    """By one of its runs' folders, or by settings such as `optimizer=sgd optimizer.lr=0.1`, or `sgd`."""
    if Path(baseline).expanduser().is_dir():
        return any(member.path.samefile(Path(baseline).expanduser()) for member in group.values())
    own = _first(group).settings | _first(group).names
    for word in re.split(r"[\s,]+(?![^\[]*\])", baseline.strip()):
        key, _, text = word.rpartition("=")
        values = text, parse([f"value={text}"])[0].value()
        if not any(own.get(name) in values for name in ([key] if key else shown)):
            return False
    return True


def _with_tests(rows: list[dict[str, Any]], ranking: Sequence[Group], baseline: Group) -> list[dict[str, Any]]:
    """Each row against the baseline: on the test set if all have been tested. Folds are not independent enough."""
    names = score_names(_first(baseline).metric)
    split = "test" if all(_scores(group, names["test"]) for group in ranking) else "val"
    theirs, folds = _scores(baseline, names[split]), "data.folds" in _first(baseline).settings
    values = [
        None if group is baseline or folds else p_value(_scores(group, names[split]), theirs) for group in ranking
    ]
    return [
        row | {"baseline": group is baseline, "p": p, "p_of": split}
        for row, group, p in zip(rows, ranking, holm(values), strict=True)
    ]


def _demerit(group: Group) -> tuple[float, float]:
    """A tie goes to the lower validation loss."""
    score, losses = _mean(group, _first(group).metric), _scores(group, "val/loss")
    sign = -1 if _first(group).mode == "max" else 1
    return sign * score, fmean(losses.values() if losses else [0])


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


def _row(group: Group, reference: Group, shown: Sequence[str], files: dict[str, bool]) -> dict[str, Any]:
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
        ours, theirs = (_scores(one, name) for one in (group, reference))
        row[name] = estimate(list(ours.values()), folds) if ours else None
        row[f"{split}/difference"] = (
            difference(ours, theirs, folds) if ours and theirs and group is not reference else None
        )
    return row | {
        "parameters": first.summary["parameters"],
        "train_seconds": _mean(group, "train_seconds"),
        "runs": [str(member.path) for member in group.values()],
    }


def _first(group: Group) -> Member:
    return next(iter(group.values()))


def _scores(group: Group, key: str) -> BySeed:
    return complete({repeat: member.summary.get(key) for repeat, member in group.items()})


def _mean(group: Group, key: str) -> float:
    return fmean(_scores(group, key).values())
