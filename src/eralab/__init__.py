"""Train classifiers with PyTorch Lightning and Hydra.

run = eralab.train(["model=mlp"])
eralab.Run(run.path).evaluate()
"""

from eralab.api import Run, compare, demo, describe, evaluate, figure, ls, report, search, study, sweep, train
from eralab.errors import RunError, UsageError

__all__ = [
    "Run",
    "RunError",
    "UsageError",
    "compare",
    "demo",
    "describe",
    "evaluate",
    "figure",
    "ls",
    "report",
    "search",
    "study",
    "sweep",
    "train",
]
