"""Means and differences over seeds, with 95% t intervals and t-tests."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

Estimate = dict[str, Any]  # `mean`, and `ci95`: half the interval's width, or None if there is no spread to go by
BySeed = Mapping[Hashable, float]


def complete(scores: Mapping[Hashable, Any]) -> BySeed:
    """Empty unless every run has a finite score, so that each figure of a row rests on all of its runs."""
    return scores if all(isinstance(one, int | float) and math.isfinite(one) for one in scores.values()) else {}


def estimate(values: Sequence[float], folds: bool = False) -> Estimate:
    """Folds share training samples, so a t interval over them would be too narrow. They get `sd` instead."""
    if folds:
        return {"mean": fmean(values), "ci95": None, "sd": math.sqrt(_variance(values)) if len(values) > 1 else None}
    width = _t(len(values) - 1) * math.sqrt(_variance(values) / len(values)) if len(values) > 1 else None
    return {"mean": fmean(values), "ci95": width}


def difference(ours: BySeed, theirs: BySeed, folds: bool = False) -> Estimate:
    """Paired if both sides have the same keys, else by Welch's method."""
    if ours.keys() == theirs.keys():
        return estimate([ours[key] - theirs[key] for key in ours], folds) | {"paired": True}
    spread = None if folds else _standard_error(ours, theirs)
    width = spread and _t(spread[1]) * spread[0]
    return {"mean": fmean(ours.values()) - fmean(theirs.values()), "ci95": width, "paired": False}


def p_value(ours: BySeed, theirs: BySeed) -> float | None:
    """Of the two-sided t-test that goes with `difference`. None if a side has a single run."""
    if (spread := _standard_error(ours, theirs)) is None:
        return None
    from scipy.special import stdtr

    (error, degrees), gap = spread, abs(fmean(ours.values()) - fmean(theirs.values()))
    return 2 * float(stdtr(degrees, -gap / error)) if error else float(gap == 0)


def holm(values: Sequence[float | None]) -> list[float | None]:
    """Holm's step-down correction, which bounds the chance of any false finding among these tests."""
    order = sorted((p, place) for place, p in enumerate(values) if p is not None)
    corrected, highest = list(values), 0.0
    for done, (p, place) in enumerate(order):
        corrected[place] = highest = max(highest, min((len(order) - done) * p, 1.0))
    return corrected


def _standard_error(ours: BySeed, theirs: BySeed) -> tuple[float, float] | None:
    """Of the difference of the means, with its degrees of freedom."""
    if min(len(ours), len(theirs)) < 2:
        return None
    if ours.keys() == theirs.keys():
        return math.sqrt(_variance([ours[key] - theirs[key] for key in ours]) / len(ours)), len(ours) - 1
    sides = list(ours.values()), list(theirs.values())
    errors = [_variance(side) / len(side) for side in sides]
    spread = sum(error**2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True))
    return math.sqrt(sum(errors)), sum(errors) ** 2 / spread if spread else 1.0


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)


@cache
def _t(degrees: float, steps: int = 400) -> float:
    """The 97.5% quantile of Student's t. To import scipy's would take a third of all the time that `compare` needs.

    With t = sqrt(degrees) tan(angle), the angle's density is a power of its cosine. Newton's method finds the angle
    up to which that density, integrated by Simpson's rule, holds 47.5%.
    """
    scale, angle = math.exp(math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)) / math.sqrt(math.pi), 0.0
    for _ in range(12):
        density = [scale * math.cos(angle * step / steps) ** (degrees - 1) for step in range(steps + 1)]
        weighted = density[0] + 4 * sum(density[1::2]) + 2 * sum(density[2:-1:2]) + density[-1]
        angle += (0.475 - weighted * angle / steps / 3) / density[-1]
    return math.sqrt(degrees) * math.tan(angle)
