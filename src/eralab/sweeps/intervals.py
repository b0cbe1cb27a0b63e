"""Means and differences, with 95% t intervals."""

import math
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import Any

Estimate = dict[str, Any]  # `mean`, and `ci95`: half the interval's width, or None if there is no spread to go by


def estimate(values: Sequence[float], folds: bool = False) -> Estimate:
    """Folds share training samples, so a t interval over them would be too narrow. They get `sd` instead."""
    if folds:
        return {"mean": fmean(values), "ci95": None, "sd": math.sqrt(_variance(values)) if len(values) > 1 else None}
    width = _t(len(values) - 1) * math.sqrt(_variance(values) / len(values)) if len(values) > 1 else None
    return {"mean": fmean(values), "ci95": width}


def difference(ours: Mapping[Hashable, float], theirs: Mapping[Hashable, float], folds: bool = False) -> Estimate:
    """Paired if both sides have the same keys, else by Welch's method."""
    if ours.keys() == theirs.keys():
        return estimate([ours[key] - theirs[key] for key in ours], folds) | {"paired": True}
    sides, width = (list(ours.values()), list(theirs.values())), None
    if not folds and min(map(len, sides)) > 1:
        errors = [_variance(side) / len(side) for side in sides]
        spread = sum(error**2 / (len(side) - 1) for error, side in zip(errors, sides, strict=True))
        width = _t(sum(errors) ** 2 / spread) * math.sqrt(sum(errors)) if spread else 0.0
    return {"mean": fmean(sides[0]) - fmean(sides[1]), "ci95": width, "paired": False}


def _variance(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)


def _t(degrees: float) -> float:
    from scipy.special import stdtrit  # a third of a second, which `eralab --help` should not pay

    return float(stdtrit(degrees, 0.975))
