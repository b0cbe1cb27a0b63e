"""The course of a run: eras, patience and divergence as one state machine that touches no tensor."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from eralab.optim.schedules import Schedule

MOST_DIVERGENCES = 3


class Score(NamedTuple):
    acc: float
    loss: float


def merit(monitor: str, score: Score) -> list[float]:
    """Higher is better. The score that is not monitored breaks ties."""
    return [score.acc, -score.loss] if monitor == "val/acc" else [-score.loss, score.acc]


@dataclass
class Position:
    """All that the epochs so far have decided. It is plain data, and goes into every checkpoint."""

    scale: float  # the rate as a multiple of the optimizer's, before divergences and the schedule's curve
    epoch: int = 0  # how many are done, and so the number of the next
    era: int = 0
    era_start: int = 0
    best_epoch: int | None = None
    best_merit: list[float] = field(default_factory=list)
    stale: int = 0  # validations since the best one, or since the era began
    stopped_early: bool = False
    diverged: list[int] = field(default_factory=list)


class Course:
    def __init__(
        self,
        schedule: Schedule,
        max_epochs: int | None = None,
        patience: int | Literal["auto"] | None = "auto",
        monitor: Literal["val/acc", "val/loss"] = "val/acc",
        validate_every: int = 1,
    ) -> None:
        self.schedule, self.monitor, self.validate_every = schedule, monitor, validate_every
        self.patience = (None if schedule.fitted else 5) if patience == "auto" else patience
        self.eras = list(schedule.eras)
        self.max_epochs = max_epochs or sum(self.eras)
        self.eras[-1] += max(self.max_epochs - sum(self.eras), 0)
        self.at = Position(scale=schedule.factors[0])

    @property
    def era_end(self) -> int:
        return min(self.at.era_start + self.eras[self.at.era], self.max_epochs)

    @property
    def done(self) -> bool:
        return self.at.stopped_early or self.at.epoch >= self.era_end or len(self.at.diverged) > MOST_DIVERGENCES

    @property
    def failure(self) -> str | None:
        """Why a run that is done has no result."""
        if self.at.diverged and (len(self.at.diverged) > MOST_DIVERGENCES or self.at.best_epoch is None):
            return f"Training diverged: the loss or a weight was not finite in epochs {self.at.diverged}."
        return None

    @property
    def begins_era(self) -> bool:
        """Whether the next epoch starts with a rollback."""
        return self.at.era > 0 and self.at.epoch == self.at.era_start

    @property
    def validates(self) -> bool:
        """Whether the next epoch ends with validation."""
        return (self.at.epoch + 1) % self.validate_every == 0 or self.at.epoch + 1 == self.era_end

    def scale(self, step: int, steps_per_epoch: int) -> float:
        """The rate, as a multiple of the optimizer's, for a step of the next epoch."""
        curve = self.schedule.curve(self.at.epoch * steps_per_epoch + step, self.max_epochs * steps_per_epoch)
        return self.at.scale * curve * 0.1 ** len(self.at.diverged)

    def advance(self, score: Score | None, finite: bool = True) -> None:
        """Account for one epoch. `score` is None if it was not validated."""
        at, stale = self.at, None
        if not finite:
            at.diverged.append(at.epoch)
        elif score:
            at.stale += 1
            if merit(self.monitor, score) > at.best_merit:
                at.best_epoch, at.best_merit, at.stale = at.epoch, merit(self.monitor, score), 0
            stale = at.stale
        at.epoch += 1
        at.scale *= self.schedule.decay(at.epoch, stale)

        impatient = self.patience is not None and at.stale >= self.patience
        if at.era + 1 == len(self.eras):
            at.stopped_early = impatient
        elif impatient or at.epoch == at.era_start + self.eras[at.era]:
            at.era, at.era_start, at.stale = at.era + 1, at.epoch, 0
            at.scale = min(at.scale, self.schedule.factors[at.era])
