"""A classifier's scores on a whole split. Training's test and `eralab eval` both end here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import functional

if TYPE_CHECKING:
    from torchmetrics import Metric

UNBALANCED = 1.5  # the largest class over the smallest; in MNIST's test set it is 1.27
BUILT_IN = ("balanced_acc", "f1", "auroc", "ap", "mcc", "ece", "top5")  # beside acc and loss


def built_in(monitor: str | None) -> str | None:
    """The metric that a monitor such as val/f1 asks a Classifier to compute."""
    return next((name for name in BUILT_IN if monitor == f"val/{name}"), None)


def make_metric(name: str, num_classes: int, **options: Any) -> Metric:
    """It takes probabilities. With two classes, f1, auroc and ap are those of the second; else macro averages."""
    from torchmetrics import classification, wrappers

    options["validate_args"] = False  # which would wait for the GPU at every batch
    if name in ("f1", "auroc", "ap") and num_classes == 2:
        binary = {"f1": classification.BinaryF1Score, "auroc": classification.BinaryAUROC}
        metric = binary.get(name, classification.BinaryAveragePrecision)(**options)
        return wrappers.LambdaInputTransformer(metric, transform_pred=_second_class)
    kind = {
        "balanced_acc": classification.MulticlassRecall,
        "f1": classification.MulticlassF1Score,
        "auroc": classification.MulticlassAUROC,
        "ap": classification.MulticlassAveragePrecision,
        "mcc": classification.MulticlassMatthewsCorrCoef,
        "ece": classification.MulticlassCalibrationError,
        "top5": classification.MulticlassAccuracy,
    }[name]
    if name == "top5":
        options |= {"top_k": min(5, num_classes), "average": "micro"}
    return kind(num_classes, **options)  # type: ignore[no-any-return]


def _second_class(probabilities: Tensor) -> Tensor:
    return probabilities[:, 1]


@dataclass(frozen=True)
class Scores:
    logits: Tensor
    labels: Tensor
    classes: Sequence[str]
    extra: str | None = None  # a built-in metric to add
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def totals(self) -> dict[str, Any]:
        """`acc`, `loss` and `n`, and for unbalanced classes `balanced_acc` and `class_acc`."""
        n, right = len(self.labels), self.logits.argmax(1) == self.labels
        loss = functional.cross_entropy(self.logits.double(), self.labels)
        totals: dict[str, Any] = {"acc": int(right.sum()) / n, "loss": float(loss), "n": n}
        counts, hits = self.labels.bincount().tolist(), self.labels.bincount(right.double()).tolist()
        if max(counts) > UNBALANCED * min(filter(None, counts)) or self.extra == "balanced_acc":
            each = {name: hit / count for name, hit, count in zip(self.classes, hits, counts, strict=False) if count}
            totals |= {"balanced_acc": sum(each.values()) / len(each), "class_acc": each}
        if self.extra and self.extra not in totals:
            metric = make_metric(self.extra, len(self.classes), sync_on_compute=False)
            metric.update(self.logits.float().softmax(1), self.labels)
            totals[self.extra] = float(metric.compute())
        return totals | self.notes
