"""Schedules, which say how to scale the optimizer's rate, and the state machine that follows one through its eras."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from eralab.arguments import Count, Fraction, Positive, Probability

Shrink = Annotated[float, Field(gt=0, le=1)]
Lengths = Annotated[Sequence[Count], Field(min_length=1)]


class Schedule:
    """One era at a constant rate. Subclasses override `decay`, which acts between epochs, or `curve`."""

    fitted = False  # true if the rate depends on the run's length; such a run is not stopped early or extended
    restarts = False  # true if `curve` spans each era, and not the whole run

    def __init__(self, epochs: Count) -> None:
        self.eras: Sequence[int] = [epochs]
        self.factors: Sequence[float] = [1.0]

    def decay(self, epochs: int, stale: int | None) -> float:
        """What to multiply the rate by once `epochs` are done.

        `stale` counts the validations since the best one, and is None if this epoch was not validated.
        """
        return 1.0

    def curve(self, step: int, steps: int) -> float:
        """A factor for one optimizer step, counted from 0, out of all the run's steps."""
        return 1.0


class Constant(Schedule):
    pass


class Eras(Schedule):
    """Anneals every epoch. A later era restarts from the best weights, at no more than its factor times the rate."""

    def __init__(self, epochs: Count | Sequence[Count], factors: Sequence[Positive], anneal: Fraction = 0.0) -> None:
        self.eras = [epochs] if isinstance(epochs, int) else epochs
        if not 0 < len(self.eras) <= len(factors):
            raise ValueError(
                f"each era needs a factor, but epochs is {list(self.eras)} and factors is {list(factors)}."
            )
        self.factors, self.anneal = factors, anneal

    def decay(self, epochs: int, stale: int | None) -> float:
        return 1 - self.anneal


class Step(Schedule):
    def __init__(self, epochs: Count, every: Count, factor: Shrink) -> None:
        super().__init__(epochs)
        self.every, self.factor = every, factor

    def decay(self, epochs: int, stale: int | None) -> float:
        return 1.0 if epochs % self.every else self.factor


class Plateau(Schedule):
    """Lowers the rate each time that `patience` more validations pass without a new best."""

    def __init__(self, epochs: Count, patience: Count, factor: Shrink) -> None:
        super().__init__(epochs)
        self.patience, self.factor = patience, factor

    def decay(self, epochs: int, stale: int | None) -> float:
        return self.factor if stale and stale % self.patience == 0 else 1.0


class Cosine(Schedule):
    """Rises in a line over the `warmup` fraction of the steps, then falls along half a cosine towards `final`.

    Several `epochs` make an era of each, with a curve of its own.
    """

    fitted = restarts = True

    def __init__(self, epochs: Count | Lengths, warmup: Fraction = 0.05, final: Probability = 0.0) -> None:
        self.eras = [epochs] if isinstance(epochs, int) else epochs
        self.factors = [1.0] * len(self.eras)
        self.warmup, self.final = warmup, final

    def curve(self, step: int, steps: int) -> float:
        rising = int(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        return self.fall((step - rising) / (steps - rising))

    def fall(self, part: float) -> float:
        return _ease(1.0, self.final, part)


class Linear(Cosine):
    """Falls in a line, which suits short runs: the rate stays of use until nearly the end."""

    def fall(self, part: float) -> float:
        return 1 - (1 - self.final) * part


class OneCycle(Schedule):
    """The rates of torch's OneCycleLR (Smith and Topin, 2017), peaking at the optimizer's. Momentum is not cycled."""

    fitted = True

    def __init__(self, epochs: Count, warmup: Fraction = 0.3, start: Shrink = 0.04, final: Probability = 4e-6) -> None:
        super().__init__(epochs)
        self.warmup, self.start, self.final = warmup, start, final

    def curve(self, step: int, steps: int) -> float:
        peak = max(self.warmup * steps - 1, 0)
        if step < peak:
            return _ease(self.start, 1.0, step / peak)
        return _ease(1.0, self.final, (step - peak) / (steps - 1 - peak or 1))


def _ease(start: float, end: float, part: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * part)) / 2


class EraState:
    """Where a run stands in its schedule. It touches no tensor. `max_epochs` cuts it short, or extends the last era."""

    def __init__(self, schedule: Schedule, max_epochs: float | None = None) -> None:
        self.schedule = schedule
        self.max_epochs = max_epochs or sum(schedule.eras)
        self.lengths: list[float] = list(schedule.eras)
        self.lengths[-1] += max(self.max_epochs - sum(schedule.eras), 0)
        self.epoch = 0  # how many are done, and so the number of the next
        self.era = self.era_start = 0
        self.scale = schedule.factors[0]  # the rate as a multiple of the optimizer's, before the schedule's curve

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self.epoch, "era": self.era, "era_start": self.era_start, "scale": self.scale}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch, self.era, self.era_start, self.scale = (state[key] for key in self.state_dict())

    @property
    def era_end(self) -> float:
        return min(self.era_start + self.lengths[self.era], self.max_epochs)

    @property
    def done(self) -> bool:
        return self.epoch >= self.era_end

    @property
    def begins_era(self) -> bool:
        """Whether the next epoch starts with a rollback."""
        return self.era > 0 and self.epoch == self.era_start

    def advance(self, stale: int | None, impatient: bool = False) -> None:
        """Account for one epoch. `stale` is as for `Schedule.decay`."""
        self.epoch += 1
        self.scale *= self.schedule.decay(self.epoch, stale)
        over = impatient or self.epoch == self.era_start + self.lengths[self.era]
        if over and self.era + 1 < len(self.lengths):
            self.era, self.era_start = self.era + 1, self.epoch
            self.scale = min(self.scale, self.schedule.factors[self.era])
