"""Weights & Biases. One run folder is one W&B run, however often it is resumed."""

import hashlib
import os
import secrets
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from inspect import signature
from itertools import takewhile
from pathlib import Path
from typing import Any

import requests
import wandb
from lightning.fabric.loggers.logger import _DummyExperiment
from lightning.fabric.utilities.logger import _add_prefix
from lightning.pytorch.loggers import WandbLogger

from eralab.loggers.base import Pictures, RunLogger, curves, test_values
from eralab.metrics.scores import Scores
from eralab.runs.active import ActiveRun

MOST_ROWS = 10_000  # W&B cuts a longer table short
FINISH_SECONDS = 60  # to wait for the last upload, should the network have gone
RESULTS = ("status", "epochs", "best_epoch", "train_seconds", "parameters")


class WandB(RunLogger, WandbLogger):
    """Other options go to Lightning's WandbLogger, and from there to wandb.init."""

    remote = True

    def __init__(
        self,
        run: ActiveRun,
        project: str = "eralab",
        name: str | None = None,
        group: str | None = None,
        tags: Sequence[str] = (),
        offline: bool = False,
        upload_checkpoint: bool = False,
        **options: Any,
    ) -> None:
        job, groups = run.job, run.config.groups
        parts = [groups[key] for key in ("model", "optimizer") if key in groups]
        name = name or (_within(run.path, job.sweep) if job.sweep else "-".join([*parts, f"seed{run.config.seed}"]))
        # W&B's service process keeps the working directory that it began in.
        options = {"save_dir": run.path.absolute(), "job_type": "train", **options}
        if (
            unknown := options.keys()
            - signature(WandbLogger).parameters.keys()
            - signature(wandb.init).parameters.keys()
        ):
            raise ValueError(f"neither WandbLogger nor wandb.init takes {min(unknown)}.")
        WandbLogger.__init__(self, name, project=project, group=group or job.sweep, tags=list(tags), **options)
        self.attach(run)
        self.offline, self.upload_checkpoint = offline, upload_checkpoint
        self.defined: set[str] = set()

    @property
    def experiment(self) -> Any:
        """The W&B run or, on other ranks and after a failure, a stand-in that does nothing."""
        if self._experiment is None:
            self.guarded(self._start)
        return self._experiment or _DummyExperiment()

    def _start(self) -> None:
        job, folder, config = self.run.job, self.run.folder, self.run.job.config
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # W&B's sweep agent names the run that it expects. One id must never serve several jobs.
        assigned = os.getenv("WANDB_RUN_ID") if os.getenv("WANDB_SWEEP_ID") and not job.sweep else None
        stored = folder.summary().get("wandb", {})
        run_id = stored.get("id") or self._wandb_init["id"] or assigned or secrets.token_hex(6)
        owner = None if self.offline else _owner(run_id)
        # Someone else's run may name their project. It goes online only for the user who put it there, or on request.
        composed = not job.resuming and (job.inherited is None or job.trust.everything)
        chosen = composed or any(text.lstrip("+").startswith("logger=") for text in job.overrides)
        allowed = bool(owner and (chosen or owner == stored.get("owner")))
        self.online = allowed and _server_answers()
        if allowed and not self.online:
            self.run.log.say("W&B's server does not answer, so this run logs offline.", "yellow")
        folder.update_summary({"wandb": {"id": run_id, "owner": owner if allowed else stored.get("owner")}})

        names = {f"{group}_name": name for group, name in config.groups.items()}
        mode = "offline" if os.getenv("WANDB_MODE") != "disabled" else "disabled"
        values, shared = config.model_dump(exclude={"groups", "logger"}) | names, wandb.setup().settings
        settings = wandb.Settings(silent=True, console="off", save_code=False, disable_code=True, init_timeout=30)
        settings.finish_timeout = shared.finish_timeout or FINISH_SECONDS
        options: dict[str, Any] = {
            "config": values,
            "settings": settings,
            **{key: value for key, value in self._wandb_init.items() if value is not None},
            "id": run_id,
            "resume": "allow",  # offline too, or syncing a later part would overwrite the earlier
            "mode": "online" if self.online else mode,
        }
        if wandb.run is not None:  # the caller's own, which must stay open
            options["reinit"] = "create_new"
        agents_id, shared.run_id = shared.run_id, run_id  # under an agent, wandb.init ignores its `id`
        try:
            self._experiment = wandb.init(**options)
        finally:
            shared.run_id = agents_id
        for key, section in values.items():  # and puts the agent's `model: NAME` in place of that section
            if isinstance(section, dict) and isinstance(self.experiment.config.get(key), str):
                self.experiment.config[f"{key}_settings"] = section
        self.experiment.define_metric("epoch", hidden=True)
        self.experiment.define_metric("progress", hidden=True)
        self.experiment.define_metric("*", step_metric="epoch", step_sync=False)
        if self.online:
            self.run.log.say(f"W&B: {self.experiment.url}")

    def write_step(self, values: Mapping[str, Any], step: int | None) -> None:
        values = _add_prefix(values, self._prefix, self.LOGGER_JOIN_CHAR)
        for name in values.keys() - self.defined:
            self.experiment.define_metric(name, step_metric="progress")
            self.defined.add(name)
        self.experiment.log({"progress": self.progress, "trainer/global_step": step, **values})

    def write_epoch(self, values: Mapping[str, float], epoch: int) -> None:
        self.experiment.log({"epoch": epoch, **_add_prefix(values, self._prefix, self.LOGGER_JOIN_CHAR)})

    def write_pictures(self, pictures: Pictures) -> None:
        media: dict[str, Any] = {f"pictures/{name}": wandb.Image(str(file)) for name, file in pictures.files.items()}
        if rows := pictures.mistakes:
            media["pictures/mistakes_table"] = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        self.experiment.log({"epoch": pictures.epoch, **media})

    def write_outcome(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        if self._experiment is None:
            return
        run, folder = self.experiment, self.run.folder
        try:
            scores: dict[str, Any] = test_values(summary)
            if test and scores:
                scores["test/confusion"] = _confusion(test, self.run.data.spec.classes)
            if scores:
                run.log({"epoch": summary["best_epoch"], **scores})
            # W&B would otherwise sum a run up by its last epoch.
            best = next((curves(row) for row in folder.metrics() if row["epoch"] == summary.get("best_epoch")), {})
            results = {key: summary[key] for key in RESULTS if summary.get(key) is not None}
            run.summary.update(best | results | test_values(summary))
            if self.upload_checkpoint and exit_code == 0:
                artifact = run.log_artifact(folder.best, name=f"model-{run.id}", type="model")
                if self.online:
                    artifact.wait(timeout=30 * FINISH_SECONDS)
        finally:
            run.finish(exit_code)
        if not self.online and not run.disabled:
            folders = sorted((folder.path / "wandb").glob("offline-run-*"))
            self.run.log.say(f"W&B logged offline. To upload: {shlex.join(['wandb', 'sync', *map(str, folders)])}")


def _within(path: Path, sweep: str) -> str:
    """A job's folder, as seen from its sweep's."""
    parts = path.resolve().parts
    below = list(takewhile(lambda part: part != sweep, reversed(parts[:-1]))) if sweep in parts[:-1] else []
    return "/".join([*reversed(below), path.name])


def _confusion(test: Scores, classes: Sequence[str]) -> Any:
    """The matrix grows with the square of the classes, so of many the commonest mistakes are listed in its place."""
    if len(classes) ** 2 <= MOST_ROWS:
        return wandb.plot.confusion_matrix(
            y_true=test.labels.tolist(), preds=test.guesses.tolist(), class_names=classes
        )
    mistakes = Counter(zip(test.labels[~test.right].tolist(), test.guesses[~test.right].tolist(), strict=True))
    rows = [[classes[label], classes[guess], count] for (label, guess), count in mistakes.most_common(MOST_ROWS)]
    return wandb.Table(["Actual", "Predicted", f"Samples (at most {MOST_ROWS:,} commonest mistakes)"], rows)


def _server_answers() -> bool:
    """A compute node often has the user's key but no network, and W&B would keep trying."""
    try:
        requests.head(wandb.setup().settings.base_url, timeout=5)
    except requests.RequestException as error:
        return isinstance(error, requests.exceptions.SSLError)  # whose certificates W&B checks in its own way
    return True


def _owner(run_id: str) -> str | None:
    """A token that only this user's key gives for this run, or None without a key. It does not reveal the key."""
    if os.getenv("WANDB_MODE", "online") != "online":
        return None
    settings = wandb.setup().settings
    settings.silent = True  # or logging in asks the server for a name to greet
    if not wandb.login(prompt=False, verify=False):
        return None
    return hashlib.sha256(f"{run_id}{settings.api_key}".encode()).hexdigest()[:16]
