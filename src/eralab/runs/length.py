"""How many epochs a run is to take, and whether a stored run can take more."""

from typing import Any

from eralab.arguments import signature_of
from eralab.config.instantiate import instantiate, locate
from eralab.config.schema import Config
from eralab.errors import UsageError
from eralab.optim.schedules import Schedule


def build_schedule(config: Config) -> Schedule | None:
    """None if the rate is left to a torch scheduler, which takes an optimizer, or to the module."""
    if config.schedule is None or "optimizer" in signature_of(locate(config.schedule.target, "schedule")).parameters:
        return None
    schedule = instantiate(config.schedule, "schedule")
    if not isinstance(schedule, Schedule):
        raise UsageError(
            f"schedule._target_={config.schedule.target} must give an eralab.optim.Schedule or a torch one."
        )
    return schedule


def max_epochs(config: Config) -> int:
    """-1 if something else ends the run."""
    trainer, schedule = config.trainer, build_schedule(config)
    has_steps = trainer.get("max_steps") not in (None, -1)
    if schedule and schedule.fitted and not has_steps:
        if trainer.max_epochs == -1:
            raise UsageError("This schedule lays its rates out over the run, so it needs a number of epochs or steps.")
        return trainer.max_epochs or sum(schedule.eras)
    timed = schedule is None and (trainer.get("max_time") or trainer.get("fast_dev_run"))
    if trainer.max_epochs or has_steps or timed:
        return trainer.max_epochs or -1
    if schedule is None:
        raise UsageError(
            "Say how long to train, with trainer.max_epochs=N, +trainer.max_steps=N or +trainer.max_time=DD:HH:MM:SS.\n"
            "Only eralab's own schedules have a length."
        )
    return sum(schedule.eras)


def is_extended(stored: Config, wanted: Config, summary: dict[str, Any]) -> bool:
    before, after = max_epochs(stored), max_epochs(wanted)
    if before == after:
        return False
    if (schedule := build_schedule(stored)) and schedule.fitted:
        raise UsageError(f"This run's rates were laid out over {before} epochs, so its length is fixed.")
    if summary.get("stopped_early"):
        raise UsageError(
            "This run stopped early, when its patience or its time ran out. More epochs would not be used."
        )
    if summary.get("status") == "finished" and stored.trainer.get("max_steps") and summary["epochs"] != before:
        raise UsageError("This run ended at trainer.max_steps. More epochs would not be used.")
    if 0 < after < summary["epochs"]:
        raise UsageError(f"trainer.max_epochs={after}, but {summary['epochs']} epochs are done already.")
    return True
