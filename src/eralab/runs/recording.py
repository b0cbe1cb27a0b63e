"""Holds a run's folder while it trains, and records how it ended."""

import shlex
import signal
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from lightning import LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from rich.console import Group

from eralab.console import data_lines, describe_scores, layer_table
from eralab.errors import DivergedError, PrunedError, RunError, UsageError
from eralab.hardware import device_name, unusable_gpu
from eralab.metrics.scores import Scores
from eralab.runs import provenance
from eralab.runs.active import ActiveRun
from eralab.runs.checkpoint_io import AtomicIO
from eralab.runs.checkpoints import read_best, read_last
from eralab.runs.files import replace_file
from eralab.signals import Stopped


@contextmanager
def recording(run: ActiveRun, trainer: Trainer, module: LightningModule) -> Iterator[None]:
    """Rank 0 alone writes. Once the outcome is stored, each callback that has an `on_run_end` is told it."""
    with ExitStack() as held:
        if run.ranks.from_first(lambda: _open(run, held)):
            run.last_checkpoint = run.folder.last
        try:
            yield
            run.signals.deferred = True  # it is too late to call this run interrupted
            if run.ranks.first:
                run.folder.record_code(run.loaded_code())  # with what was imported on the way
                result = test_results(trainer, module) if trainer.state.fn == TrainerFn.TESTING else {}
                timed = {} if run.only_tests else {"train_seconds": run.seconds}
                run.folder.update_summary({"status": "finished", **result, **timed})
                if run.only_tests:
                    run.folder.write_config(run.job.config)
        except BaseException as error:
            number = error.number if isinstance(error, Stopped) else run.signals.received
            with suppress(RunError):  # a full disk must not hide the first error
                if number:
                    _interrupted(run, trainer, module, number)
                elif run.ranks.first:
                    _failed(run, trainer, error)
            if number:
                raise Stopped(number) from None
            raise
        if run.ranks.first:
            run.announce()
            _close(run, trainer, {}, 0)


def best_checkpoint(run: ActiveRun, trainer: Trainer) -> Path | None:
    """Rank 0 checks that it is the best epoch's and hands it to the others, whose machines may not see the folder."""
    best = run.ranks.from_first(lambda: read_best(run.folder) if run.folder.best.exists() else None)
    cast(AtomicIO, trainer.strategy.checkpoint_io).in_hand = best
    return None if best is None else run.folder.best


def test_scores(module: LightningModule) -> Scores | None:
    """A Classifier's answers on the test set."""
    return getattr(getattr(module, "classifier_metrics", None), "test_scores", None)


def test_results(trainer: Trainer, module: LightningModule) -> dict[str, Any]:
    results = {}
    if test_scores(module):  # of whose totals not all are numbers to log
        results = {f"test/{name}": value for name, value in cast(Any, module).classifier_metrics.test_totals.items()}
    for name, value in trainer.callback_metrics.items():
        results[name if name.startswith("test") else f"test/{name}"] = float(value)
    return results


def _open(run: ActiveRun, held: ExitStack) -> bool:
    """Lock the folder and bring its files up to date. Return whether there is a checkpoint to go on from."""
    folder, config, fingerprint = run.folder, run.job.config, run.data.spec.fingerprint
    held.enter_context(folder.locked(run.job.trust.downloads))
    folder.admit(config, run.job.resuming)  # another process may have been first
    if folder.last.exists():
        last = read_last(folder)
        folder.check_data(last["eralab"]["data"]["fingerprint"], run.data)
        if last["callbacks"]["History"]["best_epoch"] is not None:
            read_best(folder)  # better to learn now than after more training that it is damaged or wrong
    elif folder.summary().get("epochs"):
        raise UsageError(f"{folder.last} is missing, so the run cannot be continued.")

    earlier, (code, diff) = folder.summary(), provenance.code()
    hardware = device_name(run.ranks.device)
    if run.ranks.count > 1:
        hardware = f"{run.ranks.count} x {hardware}"
    summary = {
        "status": "running",
        "epochs": 0,
        "seed": config.seed,
        "parameters": run.description["parameters"],
        "precision": config.trainer.precision,
        "hardware": hardware,
        "data": fingerprint,
        "overrides": [*(run.job.inherited or ()), *run.job.overrides],
        **code,
    }
    summary.update(earlier if folder.last.exists() else earlier | {"data": fingerprint})
    summary.update(
        dict.fromkeys(["error", "test/acc", "test/loss", *(key for key in earlier if key.startswith("test"))])
    )
    summary["status"] = "finished" if run.only_tests else "running"
    if not run.only_tests:
        folder.write_config(config)
    folder.update_summary(summary)
    folder.record_code(run.loaded_code())
    if diff and not earlier:
        replace_file(folder.path / "code.diff", diff)

    held.enter_context(run.log.copied_to(folder.path / "train.log"))
    if not run.only_tests:
        _introduce(run, hardware)
    return folder.last.exists()


def _introduce(run: ActiveRun, hardware: str) -> None:
    config = run.config
    names = [config.groups[key] for key in ("model", "data", "optimizer", "schedule") if key in config.groups]
    run.log.say(f"{', '.join([*names, 'seed'])} {config.seed} on {hardware}, {config.trainer.precision}", "bold")
    if config.trainer.accelerator == "auto" and run.ranks.device.type == "cpu" and (problem := unusable_gpu()):
        run.log.say(problem, "yellow")
    show = run.log.record if run.job.sweep else run.log.say
    for line in [*data_lines(run.data.description), *run.notes]:
        show(line)
    for warning in run.data.description["warnings"]:
        run.log.say(warning, "yellow")
    if "layers" in run.description:
        show(Group("", layer_table(run.description), ""))


def _interrupted(run: ActiveRun, trainer: Trainer, module: LightningModule, number: int) -> None:
    if run.ranks.first:
        _close(run, trainer, {"status": "interrupted"}, 128 + number)
        run.log.say(f"Interrupted. To continue: eralab resume {shlex.quote(str(run.path))}", "yellow")
    # Only a deferred signal stops all ranks together, and the test needs them all.
    if number == signal.SIGINT and run.signals.deferred and run.tests and not run.job.sweep:
        best, trainer.loggers = run.folder.summary().get("best_epoch"), []
        datamodule: Any = trainer.datamodule  # type: ignore[attr-defined]
        trainer.test(module, datamodule=datamodule, ckpt_path=best_checkpoint(run, trainer), verbose=False)
        weights = "the current weights" if best is None else f"the best epoch so far, {best}"
        run.log.result(
            f"Test {describe_scores(test_results(trainer, module), 'test')} with {weights}. This is not stored."
        )


def _failed(run: ActiveRun, trainer: Trainer, error: BaseException) -> None:
    if isinstance(error, PrunedError | SystemExit):  # neither is a fault
        reason = str(error) if isinstance(error, PrunedError) else "Stopped by sys.exit."
        run.log.say(reason, "yellow")
        _close(run, trainer, {"status": "interrupted", "error": reason}, 0)
        return
    try:
        cause = {"error": str(error) or type(error).__name__, "diverged": isinstance(error, DivergedError)}
        _close(run, trainer, {"status": "failed", **cause}, 1)
    finally:
        run.log.record("".join(traceback.format_exception(error)))


def _close(run: ActiveRun, trainer: Trainer, changes: dict[str, Any], exit_code: int) -> None:
    try:
        if changes and not run.only_tests:
            run.folder.update_summary(changes)
    finally:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if hasattr(callback, "on_run_end"):
                callback.on_run_end(trainer, run.folder.summary() | changes, exit_code)
