"""Checks a grid before its first job, so that a mistake in the last costs nothing."""

from itertools import islice

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from eralab.config.compose import load, parse, preview
from eralab.config.schema import Config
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


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [""]
    if not override.is_discrete_sweep():
        raise UsageError(f"{override.input_line} is not a list of values. `eralab search` samples from ranges.")
    return list(islice(override.sweep_string_iterator(), MOST_JOBS + 1))
