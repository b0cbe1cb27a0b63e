"""From `monitor` and `module.metrics` to the metrics that validation computes."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from eralab.arguments import parameters
from eralab.config.instantiate import as_target, instantiate, locate
from eralab.config.schema import Config
from eralab.errors import UsageError, suggest
from eralab.metrics import BUILT_IN, built_in
from eralab.metrics.measures import why_not
from eralab.metrics.scores import Scorer

TAKEN = ("acc", "loss", "n", "class_acc", "positive_class", "interval", "difference", *BUILT_IN)


def names_metrics(config: Config) -> bool:
    """Whether `module.metrics` is set for eralab, and not for a parameter of the researcher's own class."""
    if config.module is None or "metrics" not in config.module.arguments:
        return False
    return (
        config.module.arguments["metrics"] is None
        or "metrics" not in parameters(locate(config.module.target, "module"))[0]
    )


def build_metrics(config: Config, classes: int) -> dict[str, Any]:
    """By name: a torchmetrics Metric, or True for a built-in one."""
    asked: Any = {}
    if config.module and names_metrics(config):
        asked = config.module.arguments["metrics"] or {}
    if not isinstance(asked, Mapping):
        asked = dict.fromkeys(map(str, asked if isinstance(asked, list) else [asked]), True)
    if monitored := built_in(config.monitor):
        asked = {monitored: True, **asked}
    metrics = {}
    for name, entry in asked.items():
        if isinstance(entry, Mapping):
            metrics[name] = _own(name, entry, classes)
        elif entry and name not in BUILT_IN:
            raise UsageError(f"module.metrics: there is no built-in metric {name}. {suggest(name, BUILT_IN)}")
        elif entry and (reason := why_not(name, classes)):
            raise UsageError(reason)
        elif entry:
            metrics[name] = True
    return metrics


def _own(name: str, entry: Mapping[str, Any], classes: int) -> Any:
    from torchmetrics import Metric

    where = f"module.metrics.{name}"
    if name in TAKEN:
        raise UsageError(f"{where}: eralab uses that name itself. Choose another.")
    target = as_target(entry, where)
    offered: dict[str, Any] = {"num_classes": classes, "task": "binary" if classes == 2 else "multiclass"}
    metric = instantiate(target, where, **offered)
    if not isinstance(metric, Metric):
        raise UsageError(f"{where}._target_={target.target} must give a torchmetrics Metric.")
    trial = Scorer({name: metric})
    try:
        with warnings.catch_warnings(action="ignore"):  # of classes that these few samples lack
            trial.add(torch.arange(8.0 * classes).view(8, classes).sin(), torch.arange(8) % classes)
            trial.own_values()
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{where} must make one number of class probabilities and labels: {error}") from None
    return metric
