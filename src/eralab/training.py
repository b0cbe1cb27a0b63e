"""A job in, a finished run out: the one place that wires the parts together."""

import secrets
import shlex
import signal
import sys
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning import Callback
from rich.console import Group

from eralab.assembly import load_data
from eralab.callbacks.checkpoints import Commit
from eralab.callbacks.display import Display
from eralab.callbacks.eras import Eras
from eralab.callbacks.freezing import Freezing
from eralab.callbacks.norms import Norms
from eralab.callbacks.pruning import Pruning
from eralab.callbacks.seeding import Seeding, seed_from
from eralab.callbacks.stopping import Stopping
from eralab.callbacks.tracking import Tracking
from eralab.callbacks.visualizer import Visualizer
from eralab.config.schema import Ramp
from eralab.config.targets import build
from eralab.console import Journal, class_lines, data_lines, layer_table
from eralab.data.batches import Data
from eralab.data.datamodule import DataModule
from eralab.data.foreign import ForeignData
from eralab.distributed.ranks import Ranks, join
from eralab.errors import DivergedError, PrunedError, RunError, UsageError
from eralab.hardware import best_precision, device_name, keep_freed_memory
from eralab.inference.checkpoint import Trained
from eralab.inference.scoring import Scores, score
from eralab.job import Job
from eralab.models.description import describe
from eralab.runs import provenance, sources
from eralab.runs.checkpoints import read_last
from eralab.runs.files import replace_file
from eralab.runs.folder import RunFolder
from eralab.runs.naming import requeued
from eralab.runs.trust import targets
from eralab.signals import Signals, Stopped, handling
from eralab.starting import starting_network
from eralab.tracking.base import Subject
from eralab.trainer import build_course, build_module, build_trainer, check_limits, quiet_lightning


def train(job: Job) -> Path:
    signals, modules = Signals(), set(sys.modules)
    try:
        with handling(signals), quiet_lightning(), ExitStack() as held:
            keep_freed_memory()
            ranks = join(job.config.trainer)
            journal = Journal(job.quiet or not ranks.first, in_sweep=bool(job.sweep))
            data = load_data(job.config, shared=bool(job.sweep), download=job.trust.downloads)
            job, finished = ranks.from_first(lambda: _settle(job, data, ranks, journal, modules))
            if not finished:
                # All that can be refused is built first, so that a mistake leaves no folder behind.
                training = Training(job, data, ranks, journal, signals, modules)
                ranks.from_first(lambda: training.open_folder(held))
                training.run()
            if ranks.first:
                _announce(RunFolder(job.path), journal)
                if not (finished or signals.received) and (
                    not job.sweep if job.config.report == "auto" else job.config.report
                ):
                    signals.deferred = False
                    _report(job, data, journal)
            if signals.received:  # too late for this run, but a sweep must not go on
                raise Stopped(signals.received)
    except Stopped as stop:
        raise stop.outcome() from None
    return job.path


def _settle(job: Job, data: Data | ForeignData, ranks: Ranks, journal: Journal, modules: set[str]) -> tuple[Job, bool]:
    """The job with its seed and precision decided, and whether its folder shows it finished already."""
    folder = RunFolder(job.path)
    config = folder.admit(job.config, job.resuming)
    folder.check_data(folder.summary().get("data", {}), data.spec.fingerprint)
    if config.seed is None:
        config = config.replace({"seed": secrets.randbits(32)})
    if config.trainer.precision == "auto":
        config = config.replace({"trainer.precision": best_precision(ranks.device)})

    summary = folder.summary()
    extended = False
    if summary:
        before, after = build_course(folder.config()), build_course(config)
        extended = after.max_epochs != before.max_epochs
        if extended and before.schedule.fitted:
            raise UsageError(f"This run's rates were laid out over {before.max_epochs} epochs, so its length is fixed.")
        if extended and summary.get("stopped_early"):
            raise UsageError("This run stopped early, when its patience ran out. More epochs would not be used.")
        if extended and after.max_epochs < summary["epochs"]:
            raise UsageError(f"trainer.max_epochs={after.max_epochs}, but {summary['epochs']} epochs are done already.")
    finished = summary.get("status") == "finished" and not extended
    if files := ", ".join(sources.changed(folder.code(), sources.loaded(targets(config.model_dump()), modules))):
        if finished and not (job.resuming or job.sweep or requeued()):
            raise UsageError(
                f"{job.path} holds a finished run of other code: {files} has changed since.\n"
                "To train the new code, choose another hydra.run.dir. To keep the old result, use `eralab resume`."
            )
        journal.say(f"The code has changed since the run in {job.path} began: {files}.", "yellow")
    elif summary.get("code") and not folder.code_file.exists():
        journal.say(f"The code has changed since the run in {job.path} began.", "yellow")
    if finished:
        journal.say("This run has finished already.")
        if config.data != folder.config().data:  # it has moved
            with folder.locked(job.trust.downloads):
                folder.write_config(folder.config().replace({"data": config.data.model_dump()}))
    return replace(job, config=config), finished


def _announce(folder: RunFolder, journal: Journal) -> None:
    summary = folder.summary()
    split, name = ("test", "Test") if summary["test/acc"] is not None else ("val", "Validation")
    journal.result(
        f"{name} accuracy {summary[f'{split}/acc']:.2%}, loss {summary[f'{split}/loss']:.4f} "
        f"(epoch {summary['best_epoch']}; {summary['train_seconds']:.1f} s)"
        + ", with test-time augmentation"
        * (split == "test" and folder.config().tta.used)
    )
    if split == "test":
        for line in class_lines(summary.get("test/balanced_acc"), summary.get("test/class_acc")):
            journal.result(line, None)
    journal.result(f"Run folder: {folder.path}")


def _report(job: Job, data: Data | ForeignData, journal: Journal) -> None:
    try:
        from eralab.reports.run import RunReport  # and with it matplotlib

        journal.say(f"Report: {RunReport(RunFolder(job.path), job.trust, data).write()}")
    except Exception as error:
        journal.say(f"The run is whole, but its report could not be written: {error}", "yellow")


class Training:
    def __init__(
        self, job: Job, data: Data | ForeignData, ranks: Ranks, journal: Journal, signals: Signals, modules: set[str]
    ) -> None:
        self.modules = modules
        self.job, self.data, self.ranks, self.journal, self.signals = job, data, ranks, journal, signals
        self.folder, config = RunFolder(job.path), job.config
        assert config.seed is not None
        self.course = build_course(config)
        check_limits(config, data)
        if config.tta.used and len(data.spec.shape) != 3:
            raise UsageError("Test-time augmentation needs images.")
        ramp = config.optimizer.momentum if isinstance(config.optimizer.momentum, Ramp) else None
        self.eras = Eras(self.course, self.folder.best, ramp)
        display = Display(journal, self.eras)
        listeners = [display.epoch]
        callbacks: list[Callback] = [Seeding(config.seed), Stopping(signals, ranks), self.eras, display]

        self.tracking = None
        if config.logger and ranks.first:
            chosen = not job.resuming or any(text.lstrip("+").startswith("logger=") for text in job.overrides)
            subject = Subject(self.folder, config, data.spec.classes, journal, job.sweep, chosen)
            self.tracking = Tracking(build(config.logger, "logger"), subject)
            listeners.append(self.tracking.epoch)
            callbacks.append(self.tracking)
        for name, section in (config.callbacks.model_extra or {}).items():
            if section:
                callbacks.append(build(section, f"callbacks.{name}"))

        self.commit = Commit(self.folder, config, data, self.eras, listeners)  # which starts the clock
        seed_from(config.seed)
        # Once there is a best epoch, no rollback goes to the initial weights, so they need not be fetched again.
        needed = ranks.from_first(lambda: self.folder.summary().get("best_epoch") is None)
        network, self.origin = starting_network(config, data.spec, needed, job.trust.downloads)
        if config.freeze.layers:
            callbacks.append(Freezing(config.freeze, network, self.course))
        self.description = describe(network, data.spec.shape)
        self.module = build_module(config, network, len(data.spec.classes))
        callbacks.append(Norms(network))
        pictures = config.callbacks.visualizer
        if every := (5 if config.logger else None) if pictures.every == "auto" else pictures.every:
            visualizer = Visualizer(
                self.module, data, job.path / "pictures", journal, self.tracking, pictures.upload_samples
            )
            listeners.append(
                lambda row: visualizer.draw(row["epoch"]) if row["epoch"] % every == 0 or self.course.done else None
            )
        callbacks += [self.commit, Pruning(job.prune, self.eras, ranks)] if job.prune else [self.commit]
        self.trainer = build_trainer(config, self.course.max_epochs, ranks, job.path, callbacks)

    def open_folder(self, held: ExitStack) -> None:
        """Lock the folder and bring its files up to date. Rank 0 alone does this, and all other writing."""
        folder, config, (code, diff) = self.folder, self.job.config, provenance.code()
        held.enter_context(folder.locked(self.job.trust.downloads))
        folder.admit(config, self.job.resuming)  # another process may have been first
        if folder.last.exists():
            last = read_last(folder)
            folder.check_data(last["eralab"]["data"]["fingerprint"], self.data.spec.fingerprint)
            self.commit.restore(last)
        elif folder.summary().get("epochs"):
            raise UsageError(f"{folder.last} is missing, so the run cannot be continued.")
        self.commit.check_best()

        began = folder.summary()
        folder.write_config(config)
        hardware = f"{self.ranks.count} x " * (self.ranks.count > 1) + device_name(self.ranks.device)
        facts = {
            "seed": config.seed,
            "parameters": self.description["parameters"],
            "precision": config.trainer.precision,
            "hardware": hardware,
            "data": self.data.spec.fingerprint,
            "overrides": self.job.overrides,
            **code,
        }
        state = {"status": "running", "error": None, "test/acc": None, "test/loss": None}
        folder.update_summary({**state, "epochs": 0} | facts | began | state)
        self._record_code()
        if diff and not began:
            replace_file(folder.path / "code.diff", diff)

        held.enter_context(self.journal.copied_to(folder.path / "train.log"))
        names = ", ".join(
            config.groups[key] for key in ("model", "data", "optimizer", "schedule") if key in config.groups
        )
        self.journal.say(f"{names}, seed {config.seed} on {hardware}, {config.trainer.precision}", "bold")
        show = self.journal.record if self.job.sweep else self.journal.say
        for line in [*data_lines(self.data.description), *self.origin]:
            show(line)
        for warning in self.data.description["warnings"]:
            self.journal.say(warning, "yellow")
        show(Group("", layer_table(self.description), ""))
        if self.course.at.epoch:
            self.journal.say(f"Continuing after epoch {self.course.at.epoch - 1}.", "cyan")

    def _record_code(self) -> None:
        self.folder.record_code(sources.loaded(targets(self.job.config.model_dump()), self.modules))

    def run(self) -> None:
        try:
            self.course.at = self.ranks.from_first(lambda: self.course.at)
            self.ranks.from_first(self.commit.repair)
            if self.tracking:
                self.tracking.start(self.eras.history)
            if not self.course.done:
                self._fit()
            if self.course.failure:
                raise DivergedError(f"{self.course.failure} Try a lower optimizer.lr.")
            if self.ranks.first:
                self._record_code()  # with what was imported on the way
                test = self._test() if self.job.config.tests else None
                result = {f"test/{key}": value for key, value in test.totals.items()} if test else {}
                self.signals.deferred = True  # it is too late to call this run interrupted
                self._close({"status": "finished", **result, "train_seconds": self.commit.seconds}, 0, test)
        except BaseException as error:
            number = error.number if isinstance(error, Stopped) else self.signals.received
            if self.ranks.first:
                with suppress(RunError):  # a full disk must not hide the first error
                    self._interrupted(number) if number else self._failed(error)
            if number:
                raise Stopped(number) from None
            raise

    def _fit(self) -> None:
        self.signals.deferred = True
        last = self.folder.last if self.course.at.epoch else None
        self.trainer.fit(self.module, datamodule=DataModule(self.data), ckpt_path=last, weights_only=True)
        self.signals.deferred = False
        if number := self.ranks.largest(self.signals.received):
            raise Stopped(number)

    def _test(self) -> Scores:
        """Score the best epoch as `eralab eval` will: from its checkpoint."""
        has_best = self.course.at.best_epoch is not None and self.folder.best.exists()
        network = Trained.load(self.folder.path, self.job.trust).scorer if has_best else self.module.scored
        return score(network, DataModule(self.data).test_dataloader(), self.data.spec.classes, self.ranks.device)

    def _interrupted(self, number: int) -> None:
        self.folder.update_summary({"status": "interrupted"})
        self.journal.say(f"Interrupted. To continue: eralab resume {shlex.quote(str(self.folder.path))}", "yellow")
        if number == signal.SIGINT and self.job.config.tests and not self.job.sweep:
            best = self.course.at.best_epoch
            weights = "the current weights" if best is None else f"the best epoch so far, {best}"
            self.journal.result(f"Test accuracy {self._test().totals['acc']:.2%} with {weights}. This is not stored.")
        self._close({}, 128 + number)

    def _failed(self, error: BaseException) -> None:
        if isinstance(error, PrunedError | SystemExit):  # the second is submitit, requeueing: neither is a fault
            reason = str(error) if isinstance(error, PrunedError) else "Stopped by the launcher."
            self.journal.say(reason, "yellow")
            self._close({"status": "interrupted", "error": reason}, 0)
            return
        try:
            self._close({"status": "failed", "error": str(error) or type(error).__name__}, 1)
        finally:
            self.journal.record("".join(traceback.format_exception(error)))

    def _close(self, changes: dict[str, Any], exit_code: int, test: Scores | None = None) -> None:
        try:
            self.folder.update_summary(changes)
        finally:
            if self.tracking:
                self.tracking.finish(self.folder.summary() | changes, test, exit_code)
