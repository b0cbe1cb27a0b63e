"""A study's results: an entry for each method, as study.json holds them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from eralab.console import printable
from eralab.metrics import score_names
from eralab.runs import sources
from eralab.runs.folder import RunFolder
from eralab.sweeps.formats import as_text
from eralab.sweeps.intervals import BySeed, complete, difference, estimate, holm, p_value
from eralab.sweeps.study.plan import Method, Plan

Entry = dict[str, Any]


class Trial(NamedTuple):
    values: dict[str, Any]
    path: Path


class MethodRuns(NamedTuple):
    """All that was run for one method."""

    method: Method
    trials: Sequence[Trial]
    chosen: dict[str, Any] | None  # None if every trial diverged
    runs: Sequence[RunFolder]  # on the final seeds

    @property
    def summaries(self) -> list[dict[str, Any]]:
        """None at all if a run diverged, since the mean of the others would flatter the method."""
        summaries = [run.summary() for run in self.runs]
        return summaries if all(summary["status"] == "finished" for summary in summaries) else []

    def scores(self, key: str) -> BySeed:
        return complete({summary["seed"]: summary.get(key) for summary in self.summaries})


def gather(plan: Plan, methods: Sequence[MethodRuns]) -> list[Entry]:
    first = next((done.summaries[0] for done in methods if done.summaries), {})
    metric, mode = _metric(plan, first)
    test = score_names(metric)["test"]
    theirs = next((done.scores(test) for done in methods if done.method.name == plan.baseline), {})
    entries = []
    for done in methods:
        ours, is_baseline = done.scores(test), done.method.name == plan.baseline
        compared = ours and theirs and not is_baseline
        entries.append(
            {
                **_entry(done, metric),
                "mode": mode,
                "seeds": plan.seeds,
                "baseline": is_baseline,
                "difference": difference(ours, theirs) if compared else None,
                "p": p_value(ours, theirs) if compared else None,
                "warnings": [*_warnings(done, test, first), *_code_warnings(done)],
            }
        )
    return [entry | {"p": p} for entry, p in zip(entries, holm([entry["p"] for entry in entries]), strict=True)]


def _metric(plan: Plan, summary: dict[str, Any]) -> tuple[str, str]:
    """What `compare` would rank by. Methods that differ in their monitor are compared as if they had none."""
    config = plan.methods[0].config
    if len({method.config.monitor for method in plan.methods}) > 1:
        config = config.replace({"monitor": None})
    metric = config.ranked_by(summary) or plan.methods[0].objective[0]
    return metric, config.mode_of(metric) or "min"


def _entry(done: MethodRuns, metric: str) -> Entry:
    summaries, (tuned_on, tuned_mode) = done.summaries, done.method.objective
    scores = {key: done.scores(key) for key in ("test/acc", *score_names(metric).values())}
    seconds = [sum(row["seconds"] for row in run.metrics()) for run in done.runs]  # which leaves the test out
    return {
        "method": done.method.name,
        "chosen": done.chosen,
        "runs": [str(run.path) for run in done.runs],
        "metric": metric,
        **{key: estimate(list(own.values())) if own else None for key, own in scores.items()},
        "parameters": summaries[0]["parameters"] if summaries else None,
        "train_seconds": fmean(seconds) if summaries else None,
        "trials": len(done.trials),
        "tuned_on": tuned_on,
        "tuned_mode": tuned_mode,
        "tuning": [{"values": trial.values, "score": _score(trial, tuned_on)} for trial in done.trials],
    }


def _score(trial: Trial, key: str) -> float | None:
    summary = RunFolder(trial.path).summary()
    return summary[key] if summary["status"] == "finished" else None


def _warnings(done: MethodRuns, test: str, first: dict[str, Any]) -> Iterator[str]:
    """`first` is the summary of the study's first final run."""
    name, chosen = done.method.name, done.chosen or {}
    for key in done.method.at_edge(chosen):
        yield f"{name}: {key}={as_text(chosen[key])} is at the edge of its range. A wider one may do better."
    if done.chosen is None:
        yield f"{name} diverged in every trial."
    elif lost := sum(run.summary()["status"] != "finished" for run in done.runs):
        yield f"{name} diverged on {lost} of {len(done.runs)} seeds, so it has no score."
    elif not done.scores(test):
        yield f"{name} has no finite {test} on some seed, so it has no score."
    elif done.summaries[0]["data"].get("test") != first["data"].get("test"):
        yield f"{name} was tested on other data than the first method, or on data in another form."


def _code_warnings(done: MethodRuns) -> Iterator[str]:
    folders = [*done.runs, *(RunFolder(trial.path) for trial in done.trials)]
    files: set[str] = set()
    for folder in {folder.summary().get("code"): folder for folder in folders}.values():
        code = folder.code()
        edited_midway = [file for file, versions in code.items() if len(versions) > 1]
        files.update(sources.changed(code, {}), edited_midway)
    if files:
        yield f"{done.method.name} has runs made by earlier code: {', '.join(sorted(files))} has changed since."


def without_score(entries: Sequence[Entry]) -> list[str]:
    return [printable(entry["method"]) for entry in entries if not entry[score_names(entry["metric"])["test"]]]
