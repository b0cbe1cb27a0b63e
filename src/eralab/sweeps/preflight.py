"""Checks a grid before its first job, so that a mistake in the last costs nothing."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig

from eralab.config.compose import load, parse, preview
from eralab.config.schema import Config
from eralab.console import tell
from eralab.errors import UsageError

MOST_JOBS = 10_000
MOST_KEPT = 200  # composed jobs


def check_grid(master: DictConfig) -> tuple[int, list[str], Config]:
    """Return the number of jobs, the keys that vary, and the first job's configuration."""
    stored = [f"{key}={values}" for key, values in (master.hydra.sweeper.params or {}).items()]
    overrides = {override.get_key_element(): override for override in parse([*stored, *master.hydra.overrides.task])}
    choices, size = {}, 1
    for key, override in overrides.items():
        choices[key] = _values(override)
        size *= len(choices[key])
    if size > MOST_JOBS:
        raise UsageError(f"This grid has more than {MOST_JOBS:,} jobs, which is the limit. Try `eralab search`.")
    if not size:
        raise UsageError("This grid has no jobs: a range or a glob gives no values.")

    first = [
        f"{key}={choices[key][0]}" if one.is_sweep_override() else str(one.input_line) for key, one in overrides.items()
    ]
    config = preview(load([*master.hydra.overrides.hydra, *first], master.hydra.job.config_name))
    swept = [key for key in choices if len(set(choices[key])) > 1]
    for key in swept:
        # Hydra checks the choices of a group. Setting the other values here spares composing each job once more.
        if overrides[key].key_or_group not in master.hydra.runtime.choices and not key.lstrip("+").startswith(
            "data.fold"
        ):
            for override in parse([f"{key}={text}" for text in choices[key][1:] if "${" not in text][:100]):
                config.replace({override.key_or_group: override.value()})
    return size, swept, config


def compose_each_job_once() -> None:
    """Hydra composes each job to check it and again to run it. Keeping the first also shields it from later edits."""
    loader = GlobalHydra.instance().config_loader()
    compose, checked = loader.load_sweep_config, dict[tuple[str, ...], DictConfig]()

    def load_sweep_config(master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        if (key := tuple(sweep_overrides)) in checked:
            return checked.pop(key)
        config = compose(master_config, sweep_overrides)
        if len(checked) < MOST_KEPT:
            checked[key] = config
        return config

    loader.load_sweep_config = load_sweep_config  # type: ignore[method-assign]


def showing_progress() -> AbstractContextManager[None]:
    """Hydra composes every job before it starts the first, and takes a minute for a thousand."""
    validate = Sweeper.validate_batch_is_legal

    def validate_aloud(sweeper: Sweeper, batch: Sequence[Sequence[str]]) -> None:
        due = time.monotonic() + 2
        for done, overrides in enumerate(batch, 1):
            validate(sweeper, [overrides])
            if time.monotonic() > due and done < len(batch):
                tell(f"Checking the jobs' settings: {done:,} of {len(batch):,}")
                due = time.monotonic() + 5

    return _replaced(Sweeper, "validate_batch_is_legal", validate_aloud)


def in_place_of_the_grid(jobs: Sequence[Sequence[str]]) -> AbstractContextManager[None]:
    """Hydra's own sweeper knows only products, and it takes other sweepers only from plugin packages."""

    def split_arguments(sweeper: Any, overrides: object, most: int | None) -> list[Any]:
        return list(sweeper.split_overrides_to_chunks([list(job) for job in jobs], most))

    kind = Plugins.instance().class_name_to_class["hydra._internal.core_plugins.basic_sweeper.BasicSweeper"]
    return _replaced(kind, "split_arguments", split_arguments)


@contextmanager
def _replaced(kind: type, name: str, method: Any) -> Iterator[None]:
    original = vars(kind)[name]
    setattr(kind, name, method)
    try:
        yield
    finally:
        setattr(kind, name, original)


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [""]
    if not override.is_discrete_sweep():
        raise UsageError(f"{override.input_line} is not a list of values. `eralab search` samples from ranges.")
    return list(islice(override.sweep_string_iterator(), MOST_JOBS + 1))
