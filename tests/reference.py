"""The built-in metrics by scikit-learn, from labels and probabilities."""

import warnings

import numpy as np
from sklearn import metrics


def calibration_error(labels, chances):
    confidence, right = chances.max(1), chances.argmax(1) == labels
    bins = (confidence * 15).astype(int)
    return sum(abs((confidence - right)[bins == one].sum()) for one in set(bins)) / len(labels)


def by_scikit_learn(labels, chances):
    classes, guesses, present = chances.shape[1], chances.argmax(1), np.unique(labels)
    with warnings.catch_warnings(action="ignore"):
        values = {
            "acc": metrics.accuracy_score(labels, guesses),
            "balanced_acc": metrics.balanced_accuracy_score(labels, guesses),
            "f1": metrics.f1_score(labels, guesses, average="binary" if classes == 2 else "macro"),
            "mcc": metrics.matthews_corrcoef(labels, guesses),
            "ece": calibration_error(labels, chances),
        }
    for name, function in {"auroc": metrics.roc_auc_score, "ap": metrics.average_precision_score}.items():
        if len(present) > 1:
            values[name] = np.mean(
                [function(labels == one, chances[:, one]) for one in ([1] if classes == 2 else present)]
            )
    if classes > 5:
        values["top5"] = metrics.top_k_accuracy_score(labels, chances, k=5, labels=range(classes))
    return values
