"""The built-in metrics of a whole split, defined as scikit-learn defines them.

With two classes, f1, auroc and ap are those of the second. With more, they are means over the classes, one against
the rest. torchmetrics would count a class that the split lacks as 0, so the means are taken here.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from eralab.metrics import BUILT_IN
from eralab.metrics.scores import MOST_CLASSES, TOP, Scores

UNBALANCED = 1.5  # the largest class over the smallest; in MNIST's test set it is 1.27
BINS = 15  # of confidence, as is usual for the calibration error


class ByClass(NamedTuple):
    """NaN where there is nothing to divide by."""

    samples: Tensor
    precision: Tensor
    recall: Tensor
    f1: Tensor


def by_class(scores: Scores, classes: int) -> ByClass:
    """torchmetrics gets these from a confusion matrix, which for 10,000 classes takes 800 MB."""
    counted = (scores.labels, scores.guesses, scores.labels[scores.right])
    samples, guessed, hits = (one.bincount(minlength=classes).double() for one in counted)
    return ByClass(samples.long(), hits / guessed, hits / samples, 2 * hits / (samples + guessed))


def why_not(name: str, classes: int) -> str | None:
    """The reason that a metric does not apply to this many classes, if there is one."""
    if name in ("auroc", "ap", "mcc") and classes > MOST_CLASSES:
        return f"{name} is computed for at most {MOST_CLASSES:,} classes, and there are {classes:,}."
    if name == "top5" and classes <= TOP:
        return f"top5 would always be 1, as there are only {classes} classes."
    return None


def curve_classes(scores: Scores, classes: int) -> list[int]:
    """Those that have a ROC curve, which needs samples both of the class and of the rest."""
    present = scores.labels.unique().tolist()
    return [] if len(present) < 2 or classes > MOST_CLASSES else [1] if classes == 2 else present


def area(name: str, scores: Scores, label: int) -> float:
    """The auroc or ap of one class against the rest."""
    from torchmetrics.functional.classification import binary_auroc, binary_average_precision

    function = binary_auroc if name == "auroc" else binary_average_precision
    return float(function(scores.chances(label), (scores.labels == label).long(), validate_args=False))


def measure(name: str, scores: Scores, classes: int) -> float | None:
    """None where it is not defined."""
    from torchmetrics.functional.classification import binary_calibration_error, multiclass_matthews_corrcoef

    if why_not(name, classes):
        return None
    if scores.confidence.isnan().any():  # the network has diverged
        return math.nan
    match name:
        case "balanced_acc":
            return float(by_class(scores, classes).recall.nanmean())
        case "f1":
            each = by_class(scores, classes).f1
            return float(each[1].nan_to_num() if classes == 2 else each.nanmean())
        case "auroc" | "ap":
            areas = [area(name, scores, label) for label in curve_classes(scores, classes)]
            return fmean(areas) if areas else None
        case "mcc":  # Told of only two classes, it would give a model that always answers alike more than 0.
            return float(multiclass_matthews_corrcoef(scores.guesses, scores.labels, max(classes, 3), None, False))
        case "ece":
            return float(
                binary_calibration_error(scores.confidence.contiguous(), scores.right.long(), BINS, validate_args=False)
            )
        case _:
            return float((scores.top == scores.labels[:, None]).any(1).double().mean())


def all_that_apply(scores: Scores, classes: int) -> dict[str, float]:
    return {name: value for name in BUILT_IN if (value := measure(name, scores, classes)) is not None}


def totals(scores: Scores, classes: Sequence[str]) -> dict[str, Any]:
    """`acc`, `loss`, `n` and every built-in metric that applies. Unbalanced classes also get `class_acc`."""
    n, each = len(scores.labels), by_class(scores, len(classes))
    values: dict[str, Any] = {"acc": int(scores.right.sum()) / n, "loss": scores.loss, "n": n}
    values |= all_that_apply(scores, len(classes))
    if len(classes) == 2:
        values["positive_class"] = classes[1]
    if each.samples.max() > UNBALANCED * each.samples[each.samples > 0].min():
        recalls = zip(classes, each.recall.tolist(), strict=True)
        values["class_acc"] = {name: recall for name, recall in recalls if not math.isnan(recall)}
    return values
