"""Weights & Biases. One run folder is one W&B run, however often it is resumed."""

import hashlib
import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import wandb

from eralab.inference.scoring import Scores
from eralab.runs.folder import Row
from eralab.tracking.base import Pictures, Subject, Tracker, curves

STEP_CURVES = ("train/step_loss", "schedule/step_lr")
RESULTS = (
    "status",
    "epochs",
    "best_epoch",
    "test/acc",
    "test/balanced_acc",
    "test/loss",
    "train_seconds",
    "parameters",
)


class WandB(Tracker):
    def __init__(
        self,
        project: str = "eralab",
        entity: str | None = None,
        name: str | None = None,
        group: str | None = None,
        tags: Sequence[str] = (),
        offline: bool = False,
        upload_checkpoint: bool = False,
    ) -> None:
        self.project, self.entity, self.name, self.group, self.tags = project, entity, name, group, list(tags)
        self.offline, self.upload_checkpoint = offline, upload_checkpoint

    def start(self, subject: Subject) -> None:
        self.subject = subject
        folder, config = subject.folder, subject.config
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # W&B's sweep agent names the run that it expects. One id must never serve several jobs.
        assigned = os.getenv("WANDB_RUN_ID") if os.getenv("WANDB_SWEEP_ID") and not subject.sweep else None
        stored = folder.summary().get("wandb", {})
        run_id = stored.get("id") or assigned or secrets.token_hex(6)
        owner = None if self.offline else _owner(run_id)
        # Someone else's run may name their project. It goes online only for the user who put it there, or on request.
        allowed = owner and (subject.chosen or owner == stored.get("owner"))
        self.online = bool(allowed)
        folder.update_summary({"wandb": {"id": run_id, "owner": owner if self.online else stored.get("owner")}})

        names = {f"{group}_name": name for group, name in config.groups.items()}
        readable = f"{config.groups.get('model')}-{config.groups.get('optimizer')}-seed{config.seed}"
        self.run = wandb.init(
            id=run_id,
            resume="allow" if self.online else None,
            mode="online" if self.online else "disabled" if os.getenv("WANDB_MODE") == "disabled" else "offline",
            dir=folder.path.absolute(),  # W&B's service process keeps the working directory that it began in
            project=self.project,
            entity=self.entity,
            name=self.name or (folder.path.name if subject.sweep else readable),
            group=self.group or subject.sweep,
            job_type="train",
            tags=self.tags,
            config=config.model_dump(exclude={"groups", "logger"}) | names,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off", save_code=False, disable_code=True, init_timeout=30),
        )
        self.run.define_metric("epoch", hidden=True)
        self.run.define_metric("progress", hidden=True)
        self.run.define_metric("*", step_metric="epoch", step_sync=False)
        for name in STEP_CURVES:
            self.run.define_metric(name, step_metric="progress", summary="none")
        if self.online:
            subject.journal.say(f"W&B: {self.run.url}")

    def step(self, step: int, progress: float, values: Mapping[str, float]) -> None:
        self.run.log({"progress": progress, **values})

    def epoch(self, row: Row) -> None:
        self.run.log({"epoch": row["epoch"], **curves(row)})

    def pictures(self, pictures: Pictures) -> None:
        media: dict[str, Any] = {f"pictures/{name}": wandb.Image(str(file)) for name, file in pictures.files.items()}
        if rows := pictures.mistakes:
            media["pictures/mistakes_table"] = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        self.run.log({"epoch": pictures.epoch, **media})

    def finish(self, summary: Mapping[str, Any], test: Scores | None, exit_code: int) -> None:
        try:
            if test:
                matrix = wandb.plot.confusion_matrix(
                    y_true=test.labels.tolist(), preds=test.logits.argmax(1).tolist(), class_names=self.subject.classes
                )
                scores = {key: summary[key] for key in ("test/acc", "test/loss")}
                self.run.log({"epoch": summary["best_epoch"], "test/confusion": matrix, **scores})
            if self.upload_checkpoint and exit_code == 0:
                self.run.log_artifact(self.subject.folder.best, name=f"model-{self.run.id}", type="model")
            # W&B would otherwise sum a run up by its last epoch.
            rows = self.subject.folder.metrics()
            best = next((curves(row) for row in rows if row["epoch"] == summary.get("best_epoch")), {})
            self.run.summary.update(best | {key: summary[key] for key in RESULTS if summary.get(key) is not None})
        finally:
            self.run.finish(exit_code)
        if not self.online and not self.run.disabled:
            folders = sorted((self.subject.folder.path / "wandb").glob("offline-run-*"))
            self.subject.journal.say(
                f"W&B logged offline. To upload: {shlex.join(['wandb', 'sync', *map(str, folders)])}"
            )


def _owner(run_id: str) -> str | None:
    """A token that only this user's key gives for this run, or None without a key. It does not reveal the key."""
    if os.getenv("WANDB_MODE", "online") != "online":
        return None
    settings = wandb.setup().settings
    settings.silent = True  # or logging in asks the server for a name to greet
    if not wandb.login(prompt=False, verify=False):
        return None
    return hashlib.sha256(f"{run_id}{settings.api_key}".encode()).hexdigest()[:16]
