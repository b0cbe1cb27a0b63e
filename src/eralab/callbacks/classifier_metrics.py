"""A Classifier's metrics, kept in a callback so that they survive any override."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision, Precision
from torch import Tensor, nn
from torchmetrics import Metric

from eralab.errors import UsageError
from eralab.hardware import without_tf32
from eralab.metrics.intervals import intervals
from eralab.metrics.measures import measure, totals
from eralab.metrics.scores import Scorer, Scores, merged


class LossAndAccuracy(Metric):
    """Counts each sample on each rank once. No update waits for a GPU."""

    loss: Tensor
    samples: Tensor
    correct: Tensor
    judged: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("loss", torch.tensor(0.0), "sum")
        for count in ("samples", "correct", "judged"):
            self.add_state(count, torch.tensor(0), "sum")

    def update(self, loss: Tensor | None, logits: Tensor | None, labels: Tensor, counts: bool = True) -> None:
        if counts and loss is not None:
            self.loss += loss * len(labels)
            self.samples += len(labels)
        if counts and logits is not None and _one_label_each(logits, labels):
            self.correct += (logits.argmax(1) == labels).sum()
            self.judged += len(labels)

    def compute(self) -> dict[str, float]:
        sums = {"loss": (float(self.loss), int(self.samples)), "acc": (int(self.correct), int(self.judged))}
        return {name: total / count for name, (total, count) in sums.items() if count}


class ClassifierMetrics(Callback):
    """Logs loss and accuracy for training, validation and the test. What the module logs under these names wins.

    Of several loaders, the first has the plain names, and the others Lightning's suffix.
    """

    def __init__(self, num_classes: int) -> None:
        self.classes = [str(index) for index in range(num_classes)]
        self.ask_for({})
        self.share = 1.0  # this rank's part of the batch, times the number of ranks
        self.logits: Tensor | None = None
        self.test_scores: Scores | None = None
        self.test_totals: dict[str, Any] = {}
        self.full_precision = ExitStack()  # held while scoring
        self.published: dict[str, Tensor] = {}

    def ask_for(self, metrics: Mapping[str, Any], monitored: str | None = None) -> None:
        """Add these to each validation: by name, a torchmetrics Metric, or True for a built-in one."""
        self.asked = [name for name, metric in metrics.items() if metric is True]
        self.own = {name: metric for name, metric in metrics.items() if metric is not True}
        self.monitored = monitored  # a built-in one, whose test score gets an interval

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage == "test" and isinstance(trainer.precision_plugin, MixedPrecision):
            trainer.strategy.precision_plugin = Precision()  # the result is computed in float32

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.training = LossAndAccuracy().to(pl_module.device)

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self.logits, self.share = None, _share(trainer.train_dataloader, batch_idx)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        loss = outputs.get("loss") if outputs else None
        if loss is not None:
            loss = loss.detach() * trainer.accumulate_grad_batches  # Lightning has divided it
        with suppress(UsageError):  # the step knows how to read this batch, and nobody else
            self.training.update(loss, self.logits, pl_module.unpack(batch)[1], self.share > 0)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        if self.training.update_called:
            self._publish(trainer, "train", self.training.compute())
            self._send_to_loggers(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._begin_scoring(pl_module)
        self.validation: dict[int, LossAndAccuracy] = defaultdict(lambda: LossAndAccuracy().to(pl_module.device))
        self.scorer = Scorer(self.own)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.counted, self.share = False, _share(trainer.val_dataloaders, batch_idx)
        self.loader = dataloader_idx

    def validate(self, loss: Tensor, logits: Tensor, labels: Tensor) -> None:
        self.counted = True
        self.validation[self.loader].update(loss, logits, labels, self.share > 0)
        if self.loader == 0 and _one_label_each(logits, labels):
            own = slice(None if self.share > 0 else 0)  # a rank with no share was lent a sample
            self.scorer.add(logits[own], labels[own])

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not self.counted:  # validation_step is overridden
            with suppress(UsageError):
                inputs, labels = pl_module.unpack(batch)
                logits = pl_module(inputs)
                self.validate(nn.functional.cross_entropy(logits, labels), logits, labels)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        values = {
            name + _suffix(loader): value
            for loader, metric in self.validation.items()
            for name, value in metric.compute().items()
        }
        if (self.asked or self.own) and (scores := self.validation_scores(trainer)):
            for name in self.asked:
                if (value := measure(name, scores, len(self.classes))) is not None:
                    values[name] = value
                elif not trainer.sanity_checking:
                    raise UsageError(f"val/{name} is not defined, since all validation samples are of one class.")
            values |= self.scorer.own_values()
        if values:
            self._publish(trainer, "val", values)
        self.validation = {}

    def validation_scores(self, trainer: Trainer) -> Scores | None:
        """The latest validation's, of each sample once. All ranks must ask together."""
        return _of_all_ranks(self.scorer, trainer, trainer.val_dataloaders)

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._end_scoring(trainer, pl_module)
        self._send_to_loggers(trainer)

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._begin_scoring(pl_module)
        self.answers: dict[int, Scorer] = defaultdict(lambda: Scorer(self.own))

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.counted, self.share = False, _share(trainer.test_dataloaders, batch_idx)
        self.loader = dataloader_idx

    def test(self, logits: Tensor, labels: Tensor) -> None:
        self.counted = True
        own = slice(None if self.share > 0 else 0)
        self.answers[self.loader].add(logits[own], labels[own])

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not self.counted:  # test_step is overridden
            with suppress(UsageError):
                inputs, labels = pl_module.unpack(batch)
                self.test(pl_module.final_scores(inputs), labels)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        values: dict[str, float] = {}
        for loader, answers in sorted(self.answers.items(), reverse=True):
            self.test_scores = _of_all_ranks(answers, trainer, trainer.test_dataloaders) or answers.scores()
            self.test_totals = totals(self.test_scores, self.classes) | answers.own_values()
            numbers = {name: value for name, value in self.test_totals.items() if isinstance(value, float)}
            values |= {name + _suffix(loader): value for name, value in numbers.items()}
        if self.test_scores and trainer.is_global_zero:
            self.test_totals["interval"] = intervals(self.test_scores, len(self.classes), self.monitored)
        self._publish(trainer, "test", values)

    on_test_end = on_validation_end

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._begin_scoring(pl_module)

    def _begin_scoring(self, pl_module: Any) -> None:
        pl_module.scoring = True
        self.full_precision.enter_context(without_tf32())

    def _end_scoring(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        pl_module.scoring = False
        self.full_precision.close()

    on_predict_end = on_exception = _end_scoring

    def _publish(self, trainer: Trainer, split: str, values: dict[str, float]) -> None:
        """`self.log` would round to float32, and would average these with a module's own of the same name."""
        self.published = {f"{split}/{name}": torch.tensor(value, dtype=torch.float64) for name, value in values.items()}
        trainer.callback_metrics.update(self.published)

    def _send_to_loggers(self, trainer: Trainer) -> None:
        current, published, self.published = trainer.callback_metrics, self.published, {}
        values = {name: float(value) for name, value in published.items() if current.get(name) is value}
        for logger in trainer.loggers if values and not trainer.sanity_checking else []:
            logger.log_metrics(values | {"epoch": trainer.current_epoch}, max(trainer.global_step - 1, 0))


def _of_all_ranks(scorer: Scorer, trainer: Trainer, loader: Any) -> Scores | None:
    if not scorer.sizes:
        return None
    parts: list[Any] = [(scorer.scores(), scorer.sizes)] * trainer.world_size
    if trainer.world_size > 1:
        torch.distributed.all_gather_object(parts, parts[0])
    scores: Scores = parts[0][0]
    divided = getattr(loader, "ranks", 1) > 1
    if divided or not all(other.losses.equal(scores.losses) for other, _ in parts[1:]):
        scores = merged(parts)
    return scores if len(scores.labels) else None


def _one_label_each(logits: Tensor, labels: Tensor) -> bool:
    return logits.ndim == 2 and logits.shape[:1] == labels.shape


def _suffix(loader: int) -> str:
    return f"/dataloader_idx_{loader}" if loader else ""


def _share(loader: Any, batch_idx: int) -> float:
    return float(loader.share(batch_idx)) if hasattr(loader, "share") else 1.0
