"""Update rules and learning-rate schedules, in plain PyTorch."""

from eralab.optim.muon import Muon
from eralab.optim.rules import SGD, Adadelta, Adagrad, RMSProp
from eralab.optim.schedules import Constant, Cosine, Eras, Linear, OneCycle, Plateau, Schedule, Step

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Constant",
    "Cosine",
    "Eras",
    "Linear",
    "Muon",
    "OneCycle",
    "Plateau",
    "RMSProp",
    "Schedule",
    "Step",
]
