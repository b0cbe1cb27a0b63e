"""A classifier's metrics. Validation, the test, `eval` and the report all compute them here."""

import re

VALIDATION = r"(?<![a-z])val(idation|id)?(?![a-z])"  # as a word in a metric's name
BUILT_IN = ("balanced_acc", "f1", "auroc", "ap", "mcc", "ece", "top5")  # beside acc and loss


def built_in(monitor: str | None) -> str | None:
    """The metric that a monitor such as val/f1 asks a Classifier to compute."""
    return next((name for name in BUILT_IN if monitor == f"val/{name}"), None)


def score_names(metric: str) -> dict[str, str]:
    """The key of a validation metric's score on each split. That of val_mse on the test set is test_mse."""
    test = re.sub(VALIDATION, "test", metric, count=1)
    return {"val": metric, "test": test if test.startswith("test") else f"test/{test}"}
