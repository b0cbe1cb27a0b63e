"""A hyperparameter search with Optuna. Any number of processes can work on the one folder."""

import json
import math
import os
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import optuna
from filelock import BaseFileLock, Timeout
from omegaconf import DictConfig
from optuna.trial import TrialState
from sqlalchemy import NullPool

from eralab import app
from eralab.config.compose import compose, path_override
from eralab.config.identity import settings
from eralab.config.schema import Config
from eralab.console import describe_scores, describe_values, tell
from eralab.distributed.launch import is_rank
from eralab.errors import DivergedError, PrunedError, UsageError
from eralab.jobs import old_objects_frozen, run_job
from eralab.locks import lock_for, take
from eralab.runs import sources
from eralab.runs.files import contain, replace_file, writing
from eralab.runs.folder import Row, RunFolder
from eralab.runs.job import Job
from eralab.runs.naming import new_path
from eralab.runs.trust import Trust
from eralab.sweeps.outcomes import Outcome, describe_error, sharing_data
from eralab.sweeps.space import Range, Space, experiment_file, load_space

NAME = "search"


@dataclass(frozen=True)
class Search:
    path: Path
    failures: list[Outcome]
    winner: dict[str, Any] | None  # as in winner.json; None if no trial finished, or others are still running


@dataclass(frozen=True)
class Book:
    """The study in a search's folder. It pickles as its path, so a trial's ranks can reach it."""

    path: Path
    monitor: str
    mode: str

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "monitor": self.monitor, "mode": self.mode}

    @cached_property
    def turn(self) -> BaseFileLock:
        return lock_for(self.path / ".search.lock")

    @cached_property
    def storage(self) -> optuna.storages.RDBStorage:
        file = str(self.path.absolute() / "search.db")
        return optuna.storages.RDBStorage(
            "sqlite://", {"creator": lambda: sqlite3.connect(file, timeout=60), "poolclass": NullPool}
        )

    @cached_property
    def study(self) -> optuna.Study:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        return optuna.create_study(
            storage=self.storage,
            study_name=NAME,
            direction="maximize" if self.mode == "max" else "minimize",
            # A trial goes on only if it is in the best third after 1 epoch, and again after 3, 9, 27, ...
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
            load_if_exists=True,
        )

    def trial(self, number: int) -> optuna.Trial:
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        return optuna.Trial(self.study, self.storage.get_trial_id_from_study_id_trial_number(study_id, number))

    def folder(self, number: int) -> RunFolder:
        return RunFolder(self.path / f"trial-{number:03d}")

    def should_prune(self, number: int, best: Row, epochs: int) -> bool:
        trial = self.trial(number)
        trial.report(best[self.monitor], epochs)
        return trial.should_prune()


def run_search(name: str, overrides: Sequence[str]) -> Search:
    if is_rank():
        raise UsageError("A search cannot run under torchrun or as several srun tasks. Use trainer.devices=N.")
    space, base, chosen = load_space(name, overrides)
    if base.monitor is None:
        raise UsageError("A search needs a monitor to rank its trials by.")
    path = chosen or new_path(f"search-{Path(name).stem}", [_definition(space, base), base.data])
    book = Book(path, base.monitor, base.mode)
    with sharing_data(), old_objects_frozen():
        run_trials(book, space, base)
    with book.turn:
        return _conclude(book, space, base)


def run_trials(book: Book, space: Space, base: Config, within: Job | None = None) -> None:
    """Until none is left to take. `within` is the job of a study that this search is part of."""
    # Trials bring ever new shapes, and oneDNN and PyTorch would each keep 1,024 compiled kernels for them.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
    with writing(book.path):
        book.path.mkdir(parents=True, exist_ok=True)
    contain(book.path, [*book.path.glob("search.db*"), *book.path.glob(".*"), book.path / "experiment"])
    contain(book.path, filter(Path.is_symlink, book.path.glob("trial-*")))
    with book.turn:
        definition = _definition(space, base)
        stored = book.study.user_attrs.get("definition", definition)
        if {key: value for key, value in stored.items() if key != "test"} != definition:  # format 1 has that key
            raise UsageError(f"{book.path} holds a search with another space or other settings.")
        book.study.set_user_attr("definition", definition)
    if not within:
        tell(f"{space.trials} trials in {book.path}", "bold")
    while True:
        with ExitStack() as held:
            with book.turn:
                if (number := _claim(book, space, held)) is None:
                    return
                values = _draw(book, space, number)
            _run_trial(book, space, number, values, within)


def _definition(space: Space, base: Config) -> Any:
    return json.loads(json.dumps(space.model_dump(include={"space", "prune", "seed"}) | settings(base)))


def _claim(book: Book, space: Space, held: ExitStack) -> int | None:
    """A trial whose process has gone, else a new one if the budget allows. Its lock says that it is taken."""

    def claim(number: int) -> int:
        held.callback(take(book.path / ".trials" / f"{number}.lock").release)
        return number

    trials = book.study.get_trials(deepcopy=False)
    for trial in trials:
        with suppress(Timeout):
            if trial.state == TrialState.RUNNING:
                return claim(trial.number)
    return claim(book.study.ask().number) if len(trials) < space.trials else None


def _draw(book: Book, space: Space, number: int) -> dict[str, Any]:
    """A trial's values. Optuna gives one that has drawn before the same again."""
    # Seeded by the trial's number, since one seed for the whole search would repeat its draws after a restart.
    book.study.sampler = optuna.samplers.TPESampler(seed=(space.seed * 1_000_003 + number) % 2**32)
    trial, values = book.trial(number), dict[str, Any]()
    for key, one in space.space.items():
        if not isinstance(one, Range):
            values[key] = json.loads(trial.suggest_categorical(key, [json.dumps(choice) for choice in one]))
        elif isinstance(one.low, int) and isinstance(one.high, int):
            values[key] = trial.suggest_int(key, one.low, one.high, log=one.log)
        else:
            values[key] = trial.suggest_float(key, one.low, one.high, log=one.log)
    trial.set_user_attr("values", values)
    return values


def _run_trial(book: Book, space: Space, number: int, values: Mapping[str, Any], within: Job | None) -> None:
    folder, overrides = book.folder(number), space.trial_overrides(values)
    sweep, quiet = (within.sweep, within.quiet) if within else (book.path.resolve().name, False)
    if not quiet:
        tell(f"\nTrial {number} ({number + 1} of {space.trials}): {describe_values(values)}", "bold cyan")

    def task(cfg: DictConfig) -> None:
        callbacks = (partial(_pruning, book, number),) if space.prune else ()
        run_job(replace(app.create_job(cfg), sweep=sweep, quiet=quiet, callbacks=callbacks))

    try:
        app.call([*overrides, path_override("hydra.run.dir", folder.path)], task)
    except PrunedError:
        book.study.tell(number, state=TrialState.PRUNED)
    except Exception as error:
        if within and not isinstance(error, DivergedError):
            raise  # the trial stays open, to be taken up when the study is repeated
        tell(f"{folder.path.name} failed: {describe_error(error, in_full=True)}", "red")
        book.trial(number).set_user_attr("error", describe_error(error))
        book.study.tell(number, state=TrialState.FAIL)
    else:
        book.study.tell(number, folder.summary().get(book.monitor, math.nan))  # its best epoch's


def _pruning(book: Book, number: int) -> Any:
    from eralab.sweeps.pruning import Pruning  # and with it Lightning

    return Pruning(partial(book.should_prune, number))


def _conclude(book: Book, space: Space, base: Config) -> Search:
    trials = book.study.get_trials(deepcopy=False)
    failed = [trial for trial in trials if trial.state == TrialState.FAIL]
    failures = [Outcome(book.folder(trial.number).path, trial.user_attrs.get("error")) for trial in failed]
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    if running := sum(trial.state == TrialState.RUNNING for trial in trials):
        tell(f"Other processes are on the last {running} trials. The one that ends last will name the winner.")
    if running or not complete:
        return Search(book.path, failures, None)

    summaries = {trial.number: book.folder(trial.number).summary() for trial in complete}
    from eralab.callbacks.history import merit

    best = max(complete, key=lambda trial: merit(summaries[trial.number], book.monitor, book.mode))
    folder, summary = book.folder(best.number), summaries[best.number]
    if files := sorted({file for trial in trials for file in sources.changed(book.folder(trial.number).code(), {})}):
        tell(f"Some trials were made by earlier code: {', '.join(files)} has changed. `compare` shows which.", "yellow")
    test: dict[str, float] = {}
    if base.tests:
        from eralab.inference.checkpoint import Trained
        from eralab.inference.scoring import can_test, evaluate

        typed = [compose(space.trial_overrides(corner)).model_dump() for corner in space.corners()]
        model = Trained.load(folder.path, Trust(own={"trials": typed}))
        if path := base.data.arguments.get("path"):  # the data may have moved since that trial
            model.config = model.config.replace({"data.path": path})
        test = evaluate([model], "test") if base.test is True or can_test(model) else {}
    winner = {
        "run": folder.path.name,
        "monitor": book.monitor,
        "values": best.user_attrs["values"],
        **{key: value for key, value in summary.items() if key.startswith("val") or key == book.monitor},
        **dict.fromkeys(["test/acc", "test/loss"]),
        **{f"test/{key}": value for key, value in test.items() if isinstance(value, float)},
        "trials": len(trials),
        "pruned": len(trials) - len(complete) - len(failed),
        "epochs": sum(book.folder(trial.number).summary().get("epochs", 0) for trial in trials),
    }
    comment = f"The best of {len(trials)} trials, with a validation {describe_scores(summary, 'val', book.monitor)}."
    portable = folder.config().replace({"trainer.precision": base.trainer.precision})
    replace_file(book.path / "experiment" / "winner.yaml", experiment_file(portable, comment))
    replace_file(book.path / "winner.json", json.dumps(winner, indent=2) + "\n")
    return Search(book.path, failures, winner)
