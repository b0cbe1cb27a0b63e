"""Runs a study as two sweeps, so that it resumes, launches and logs as any sweep does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from eralab import app
from eralab.config.compose import path_override
from eralab.console import tell
from eralab.distributed.launch import is_rank
from eralab.errors import RunError, UsageError, require
from eralab.runs.folder import RunFolder
from eralab.runs.naming import job_name
from eralab.sweeps.outcomes import Outcome, list_failures
from eralab.sweeps.space import spell
from eralab.sweeps.study.plan import Method, Plan, load_plan
from eralab.sweeps.study.results import MethodRuns, Trial, gather
from eralab.sweeps.study.table import write_results

Jobs = dict[str, Sequence[str]]  # overrides, by folder within the study


@dataclass(frozen=True)
class Study:
    path: Path
    methods: list[dict[str, Any]]  # as in study.json


def run_study(name: str, overrides: Sequence[str]) -> Study:
    if is_rank():
        raise UsageError("A study cannot run under torchrun or as several srun tasks. Use a launcher.")
    plan = load_plan(name, overrides)
    if any(method.searched for method in plan.methods):
        require("optuna", "sweep")
    try:
        trials = _tune(plan)
        chosen = {method.name: _choose(method, trials[method.name]) for method in plan.methods}
        finals = {method.name: _final_jobs(method, chosen[method.name], plan.seeds) for method in plan.methods}
        tell(f"\nTraining each method's choice on seeds {', '.join(map(str, plan.seeds))}", "bold")
        _launch(plan, {folder: job for jobs in finals.values() for folder, job in jobs.items()})
    except KeyboardInterrupt:
        tell(f"To continue, repeat the command with {path_override('hydra.sweep.dir', plan.path)}", "yellow")
        raise
    done = []
    for method in plan.methods:
        runs = [RunFolder(plan.path.absolute() / folder) for folder in finals[method.name]]
        done.append(MethodRuns(method, trials[method.name], chosen[method.name], runs))
    methods = gather(plan, done)
    write_results(plan.path, methods)
    return Study(plan.path, methods)


def _tune(plan: Plan) -> dict[str, list[Trial]]:
    """Each point of a grid is a job. A search is one job, since each of its trials builds on those before."""
    searches = {_tuning(method): method for method in plan.methods if method.searched}
    jobs: Jobs = {folder: method.space.trial_overrides({}) for folder, method in searches.items()}
    trials: dict[str, list[Trial]] = {method.name: [] for method in plan.methods}
    for method in plan.methods:
        for values in method.grid():
            folder = f"{_tuning(method)}/{_named(values)}"
            jobs[folder] = method.space.trial_overrides(values)
            trials[method.name].append(Trial(values, plan.path / folder))
    if jobs:
        tell("Tuning on validation", "bold")
        _launch(plan, jobs, partial(_train_or_search, searches))
    for folder, method in searches.items():
        from eralab.sweeps.search import Book

        book = Book(plan.path / folder, *method.objective)
        drawn = book.study.get_trials(deepcopy=False)[: method.space.trials]
        trials[method.name] = [Trial(one.user_attrs["values"], book.folder(one.number).path) for one in drawn]
    return trials


def _train_or_search(searches: Mapping[str, Method], cfg: DictConfig) -> None:
    if (method := searches.get(HydraConfig.get().sweep.subdir)) is None:
        app.train(cfg)
        return
    from eralab.sweeps.search import Book, run_trials

    job = app.create_job(cfg)
    run_trials(Book(job.path.absolute(), *method.objective), method.space, method.config, within=job)


def _choose(method: Method, trials: Sequence[Trial]) -> dict[str, Any] | None:
    """None if every trial diverged."""
    if not trials:
        return {}
    from eralab.callbacks.history import merit  # and with it Lightning

    monitor, mode = method.objective
    summaries = [(RunFolder(trial.path).summary(), trial) for trial in trials]
    if unfinished := [
        trial for summary, trial in summaries if summary["status"] != "finished" and not summary.get("diverged")
    ]:
        raise RunError(f"{unfinished[0].path} has not finished. Is another process working on this study?")
    finished = [(summary, trial) for summary, trial in summaries if summary["status"] == "finished"]
    if any(summary.get(monitor) is None for summary, _ in finished):
        raise UsageError(f"{method.name} logs no {monitor} to be tuned on. Name a validation score as the monitor.")
    return max(finished, key=lambda pair: merit(pair[0], monitor, mode))[1].values if finished else None


def _final_jobs(method: Method, chosen: Mapping[str, Any] | None, seeds: Sequence[int]) -> Jobs:
    """The folders name the choice, so one that changes with a wider grid gets runs of its own."""
    if chosen is None:
        return {}
    return {
        f"{method.folder}/{_named({**chosen, 'seed': seed})}": [
            *method.space.trial_overrides(chosen),
            "test=true",
            f"seed={seed}",
        ]
        for seed in seeds
    }


def _launch(plan: Plan, jobs: Jobs, task: Callable[[DictConfig], Any] = app.train) -> None:
    """To diverge is a result. Any other failure stops the study, whose table would rest on part of the evidence."""
    if not jobs:
        return
    listed = [[*overrides, path_override("hydra.sweep.subdir", folder)] for folder, overrides in jobs.items()]
    place = path_override("hydra.sweep.dir", plan.path)
    sweep = app.call([*plan.overrides, place], task, multirun=True, jobs=listed).sweep
    if failures := [failure for failure in sweep.failures if not _diverged(failure)]:
        advice = f"Once that is mended, repeat the command with {place}"
        if any("other settings" in str(failure.error) for failure in failures):
            advice = "Those runs were made with other settings. Rename the method, or choose another hydra.sweep.dir."
        raise RunError(f"{list_failures(failures, plan.path)}\n{advice}")


def _diverged(failure: Outcome) -> bool:
    summary = RunFolder(failure.path).summary()
    return bool(summary.get("diverged")) and summary.get("error") == failure.error


def _tuning(method: Method) -> str:
    return f"{method.folder}/tuning"


def _named(values: Mapping[str, Any]) -> str:
    return job_name([f"{key}={value if isinstance(value, str) else spell(value)}" for key, value in values.items()])
