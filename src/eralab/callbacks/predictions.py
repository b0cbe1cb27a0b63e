"""Stores the best epoch's answer for each validation and test sample, in predictions/."""

from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from eralab.callbacks.history import LateCallback, history_of
from eralab.data.loader import Data
from eralab.metrics.measures import all_that_apply
from eralab.metrics.scores import Scores
from eralab.runs.active import ActiveRun
from eralab.runs.files import reading, replacing

NUMBERS = 2**22  # in one of the file's row groups, and so in memory at a time


class Predictions(LateCallback):
    """The answers are those that validation itself saw. They wait in a hidden file, so that a kill cannot lose them."""

    def __init__(self, run: ActiveRun) -> None:
        self.run, self.folder, self.fitted = run, run.path / "predictions", False
        self.writes = run.ranks.first and run.config.module is not None

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if self.writes:
            (self.folder / "test.parquet").unlink(missing_ok=True)  # it is of the run before it was extended

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._drop_waiting(but=history_of(trainer).best_epoch)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        history = history_of(trainer)
        if self.run.config.module is None or history.best_epoch != len(history.rows) - 1:
            return
        scores = pl_module.classifier_metrics.validation_scores(trainer) if history.validated else None
        if self.writes:
            (self.folder / "val.parquet").unlink(missing_ok=True)
        if self.writes and scores:
            with replacing(self._waiting(history.best_epoch)) as file:
                torch.save(list(scores), file)

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        history, self.fitted = history_of(trainer), True
        if self.writes and (file := self._waiting(history.best_epoch)).exists():
            with reading(file, most_bytes=torch.inf):
                scores = Scores(*torch.load(file, weights_only=True))
            self._write("val", scores)
            values = all_that_apply(scores, len(self.run.data.spec.classes))
            named = {f"val/{name}": value for name, value in values.items()}
            self.run.folder.update_summary({name: history.best.get(name, value) for name, value in named.items()})
        self._drop_waiting()

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.writes and self.fitted and (scores := pl_module.classifier_metrics.test_scores):
            self._write("test", scores)

    def _waiting(self, epoch: int | None) -> Path:
        return self.folder / f".val-{epoch}.pt"

    def _drop_waiting(self, but: int | None = None) -> None:
        for file in self.folder.glob(".val-*.pt") if self.writes else ():
            if file != self._waiting(but):
                file.unlink()

    def _write(self, split: str, scores: Scores) -> None:
        import pyarrow as pa
        from pyarrow import parquet

        data, count = self.run.data, len(scores.labels)
        names = data.splits[split].sample_names()[:count] if isinstance(data, Data) else list(range(count))
        classes, step = pa.array(data.spec.classes), NUMBERS // max(scores.logits.shape[1], 16)

        def rows(start: int) -> pa.Table:
            return pa.table(
                {"sample": names[start : start + step], **_columns(scores.subset(slice(start, start + step)), classes)}
            )

        first, texts = rows(0), ["label", "prediction"]
        with (
            replacing(self.folder / f"{split}.parquet") as file,
            parquet.ParquetWriter(file, first.schema, use_dictionary=texts) as writer,
        ):
            for start in range(0, count, step):
                writer.write_table(rows(start) if start else first)


def _columns(scores: Scores, classes: Any) -> dict[str, Any]:
    columns = {
        "label": classes.take(scores.labels.numpy()),
        "prediction": classes.take(scores.guesses.numpy()),
        "confidence": scores.confidence.numpy(),
        "loss": scores.losses.numpy(),
    }
    if scores.logits.shape[1]:
        kind = torch.float64 if len(classes) <= 100 else torch.float32  # ImageNet's files would take 800 MB
        names = enumerate(classes.to_pylist())
        return columns | {f"p({name})": scores.chances(label).to(kind).numpy() for label, name in names}
    for place in range(scores.top.shape[1]):
        columns[f"top{place + 1}"] = classes.take(scores.top[:, place].numpy())
        columns[f"p(top{place + 1})"] = scores.top_chances[:, place].numpy()
    return columns
