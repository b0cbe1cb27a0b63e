"""95% intervals of one model's score, for the luck of the samples alone. Another seed adds spread of its own."""

import math
from statistics import NormalDist

import numpy as np
import torch

from eralab.metrics.measures import curve_classes, measure
from eralab.metrics.scores import Scores

FEWEST, MOST = 200, 1000  # resamples
WORK = 2e7  # probabilities to sort, over all the resamples: a few seconds
MOST_SORTED = 1e6  # in one resample


def intervals(scores: Scores, classes: int, monitored: str | None) -> dict[str, list[float]]:
    """Of the accuracy, and of the built-in metric that is monitored."""
    found = {"acc": wilson(int(scores.right.sum()), len(scores.labels))}
    if monitored and (ends := bootstrap(monitored, scores, classes)):
        found[monitored] = ends
    return found


def wilson(right: int, n: int) -> list[float]:
    z2 = NormalDist().inv_cdf(0.975) ** 2
    centre, half = right + z2 / 2, math.sqrt(z2 * (right * (1 - right / n) + z2 / 4))
    return [max((centre - half) / (n + z2), 0.0), min((centre + half) / (n + z2), 1.0)]


def bootstrap(name: str, scores: Scores, classes: int) -> list[float] | None:
    """The percentile interval. None where the metric is not defined, or would take minutes to resample."""
    n, curves = len(scores.labels), len(curve_classes(scores, classes)) if name in ("auroc", "ap") else 0
    if n * curves > MOST_SORTED:
        return None
    if not curves:
        scores = scores._replace(logits=scores.logits[:, :0])  # which would be copied for nothing
    count = min(max(int(WORK / (n * max(curves, 1))), FEWEST), MOST)
    random = np.random.RandomState(0)
    drawn = (measure(name, scores.subset(torch.from_numpy(random.randint(n, size=n))), classes) for _ in range(count))
    values = [value for value in drawn if value is not None]
    return np.percentile(values, [2.5, 97.5]).tolist() if values else None
