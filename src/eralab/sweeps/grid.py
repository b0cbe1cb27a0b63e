"""A grid of runs, from overrides that give several values."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.types import RunMode

from eralab.config.compose import compose_raw, hydra_session, parse, resolve
from eralab.distributed.launch import is_first
from eralab.errors import UsageError
from eralab.job import Job
from eralab.runs.naming import new_path
from eralab.sweeps.launchers import launch_with_hydra
from eralab.sweeps.progress import Outcome, attempt, sharing_data, tell

MOST_JOBS = 10_000


@dataclass(frozen=True)
class Sweep:
    path: Path
    outcomes: list[Outcome]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]


def run_grid(overrides: Sequence[str]) -> Sweep:
    with hydra_session(), ExitStack() as stack:
        # Every job is composed before the first starts, so that a mistake in the last costs nothing.
        parse(overrides)  # for its plainer errors
        master = compose_raw(overrides, RunMode.MULTIRUN)
        if master.hydra.run.dir:
            raise UsageError("A sweep's folder is set by hydra.sweep.dir, not hydra.run.dir.")
        stored = [f"{key}={values}" for key, values in (master.hydra.sweeper.params or {}).items()]
        grid = _expand([*stored, *master.hydra.overrides.task])
        configs = [resolve(compose_raw(choice)) for choice in grid]
        chosen = master.hydra.sweep.dir
        identity = [config.model_dump(exclude={"logger"}) for config in configs]
        path = Path(chosen).expanduser() if chosen else new_path("sweep", identity, is_first())
        swept = [len(set(column)) > 1 for column in zip(*grid, strict=True)]
        jobs = [
            Job.create(
                config,
                path / _name([text for text, varies in zip(choice, swept, strict=True) if varies]),
                choice,
                sweep=path.resolve().name,
            )
            for config, choice in zip(configs, grid, strict=True)
        ]

        stack.enter_context(sharing_data())
        tell(f"{len(jobs)} jobs in {path}", "bold")
        if master.hydra.runtime.choices["hydra/launcher"] != "basic":
            return Sweep(path, launch_with_hydra(jobs, master, path))
        outcomes = []
        for number, job in enumerate(jobs, 1):
            tell(f"\nJob {number} of {len(jobs)}: {job.path.name}", "bold cyan")
            outcomes.append(attempt(job))
        return Sweep(outcomes[0].path.parent, outcomes)  # under torchrun, where rank 0 put them


def _expand(overrides: Sequence[str]) -> list[tuple[str, ...]]:
    parsed = {override.get_key_element(): override for override in parse(overrides)}
    size = 1
    for override in parsed.values():
        if override.is_sweep_override() and not override.is_discrete_sweep():
            raise UsageError(f"{override.input_line} is not a list of values. `eralab search` samples from ranges.")
        if override.is_sweep_override():
            size *= sum(1 for _ in islice(override.sweep_iterator(), MOST_JOBS + 1))
    if size > MOST_JOBS:
        raise UsageError(f"This grid has more than {MOST_JOBS:,} jobs, which is the limit. Try `eralab search`.")
    if not size:
        raise UsageError("This grid has no jobs: a range or a glob gives no values.")
    (grid,) = BasicSweeper.split_arguments(list(parsed.values()), None)
    return list(dict.fromkeys(map(tuple, grid)))


def _name(swept: Sequence[str]) -> str:
    """Such as `model-mlp_seed-0`. If the name had to lose anything, a hash keeps it apart from the others."""
    exact = "_".join(text.lstrip("+").replace("=", "-", 1) for text in swept) or "run"
    name = re.sub(r"[^\w.+-]+", "-", exact, flags=re.ASCII).strip("-")[:120]
    return name if name == exact else f"{name}_{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
