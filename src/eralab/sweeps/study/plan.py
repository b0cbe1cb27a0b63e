"""A study's definition: conf/study/NAME.yaml with the command's overrides, checked before anything trains."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice, product
from pathlib import Path
from typing import Any

from eralab.arguments import Count
from eralab.config.compose import compose, groups, hydra_session, load, parse
from eralab.config.schema import Config, Section, Seed, flatten, has_key, suggest_key, validate
from eralab.errors import UsageError, suggest
from eralab.metrics import VALIDATION
from eralab.runs.naming import job_name, new_path
from eralab.sweeps.preflight import MOST_JOBS
from eralab.sweeps.space import Range, Space, chosen_folder, read_definition

EDGE = 0.1  # the part of a range, at each end, that counts as its edge


class MethodFile(Section):
    overrides: list[str] = []  # noqa: RUF012  (pydantic copies defaults)
    tune: dict[str, Range | list[Any]] = {}  # noqa: RUF012
    trials: Count | None = None


class StudyFile(Section):
    overrides: list[str] = []  # noqa: RUF012
    methods: dict[str, MethodFile | None]
    baseline: str | None = None
    seeds: Count | list[Seed] = 5
    trials: Count | None = None


@dataclass(frozen=True)
class Method:
    name: str
    space: Space  # with the overrides of all its runs
    config: Config  # before any value is tuned

    @property
    def folder(self) -> str:
        name = job_name([self.name])
        return f"method{name}" if name.startswith(".") else name  # which would be hidden, or lead out

    @property
    def searched(self) -> bool:
        return any(isinstance(values, Range) for values in self.space.space.values())

    @property
    def objective(self) -> tuple[str, str]:
        """The validation score that picks its setting, and whether min or max is best."""
        return (self.config.monitor, self.config.mode) if self.config.monitor else ("val/acc", "max")

    def grid(self) -> list[dict[str, Any]]:
        lists = {} if self.searched else self.space.space
        return [dict(zip(lists, point, strict=True)) for point in product(*lists.values())] if lists else []

    def at_edge(self, chosen: Mapping[str, Any]) -> list[str]:
        """The keys for which a better value may lie outside what was tried."""
        return [key for key, value in chosen.items() if _at_edge(value, self.space.space[key])]


@dataclass(frozen=True)
class Plan:
    path: Path
    overrides: list[str]  # that all methods share, Hydra's own among them
    methods: list[Method]
    baseline: str | None
    seeds: list[int]  # of the final runs


def load_plan(name: str, overrides: Sequence[str]) -> Plan:
    values, typed = read_definition("study", name, overrides)
    if isinstance(values.get("methods"), dict):  # YAML reads a name such as 0.1 as a number
        values["methods"] = {str(key): method for key, method in values["methods"].items()}
    if values.get("baseline") is not None:
        values["baseline"] = str(values["baseline"])
    file = validate(StudyFile, values)
    if not file.methods:
        raise UsageError("A study needs at least one method.")
    if file.baseline is not None and file.baseline not in file.methods:
        raise UsageError(f"The baseline {file.baseline} is no method. {suggest(file.baseline, file.methods)}")

    shared = [*file.overrides, *typed]
    methods = [_method(title, one or MethodFile(), file, typed) for title, one in file.methods.items()]
    if len({method.folder.casefold() for method in methods}) < len(methods):
        raise UsageError("Two methods have names so alike that they would share a folder. Rename one.")
    if file.trials and not any(method.searched for method in methods):
        raise UsageError("trials is for ranges, and this study has only lists, of which every value is tried.")
    with hydra_session(shared):
        folder = chosen_folder(load([text for text in shared if _is_hydras(text)]))
    path = folder or new_path(f"study-{Path(name).stem}", [values, typed])
    return Plan(path, shared, methods, file.baseline, _final_seeds(file.seeds, methods))


def _method(name: str, own: MethodFile, file: StudyFile, typed: Sequence[str]) -> Method:
    tune = {key.lstrip("+"): values for key, values in own.tune.items()}
    keys = [*(override.key_or_group for override in parse(own.overrides)), *tune]
    for override in parse([*file.overrides, *typed, *own.overrides]):
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line} gives several values. List them under a method's `tune`.")
    if taken := [key for key in keys if key in ("seed", "test") or _is_hydras(key)]:
        raise UsageError(f"{name} sets {taken[0]}, which must be the same for all methods.")
    if fixed := [override.key_or_group for override in parse(typed) if override.key_or_group in keys]:
        raise UsageError(f"{name} sets {fixed[0]} itself. To change it, edit the study's file.")

    ranged = any(isinstance(values, Range) for values in tune.values())
    if own.trials and not ranged:
        raise UsageError(f"{name} has no range to draw {own.trials} trials from. Of lists, every value is tried.")
    size = math.prod(len(values) for values in tune.values() if isinstance(values, list))
    if size > MOST_JOBS and not ranged:
        raise UsageError(f"{name} has more than {MOST_JOBS:,} settings, which is the limit. Give it ranges.")
    # A launcher is for the study's jobs, and not for the trials inside one of them.
    shared = [text for text in [*file.overrides, *typed] if not _is_hydras(text) or "searchpath" in text]
    trials = (own.trials or file.trials or 20) if ranged else max(size, 1)
    method = Method(
        name,
        Space(overrides=[*shared, *own.overrides], space=tune, trials=trials, prune=False),
        compose([*shared, *own.overrides]),
    )
    _check(method, [key for key in own.tune if not key.startswith("+")])
    return method


def _check(method: Method, plain_keys: Sequence[str]) -> None:
    config, known = method.config, method.config.model_dump()
    if not config.tests:
        raise UsageError("A study tests its final runs, so it cannot take test=false or data.folds.")
    if config.seed is None:
        raise UsageError("A study tunes on one seed, so that it can be repeated. Leave seed=null out.")
    if not re.search(VALIDATION, method.objective[0]):
        raise UsageError(f"A study tunes on validation, which monitor={config.monitor} does not name.")
    for key in plain_keys:
        exists = key in groups() or has_key(known, key)
        if not exists and (hint := suggest_key(key, known)):
            raise UsageError(f"{method.name} tunes {key}, which no file sets. {hint} If not, put + before it.")
    for key, values in method.space.space.items():
        if isinstance(values, list) and (not values or len({*map(repr, values)}) < len(values)):
            raise UsageError(f"{method.name} needs values for {key}, each listed once.")
    for corner in method.space.corners() if method.space.space else []:
        if corner.keys() <= flatten(known).keys() - groups().keys() and "${" not in repr(corner):
            config.replace(corner)  # far quicker than composing
        else:
            compose(method.space.trial_overrides(corner))


def _final_seeds(asked: int | list[int], methods: Sequence[Method]) -> list[int]:
    used = {method.config.seed for method in methods}
    if (asked if isinstance(asked, int) else len(asked)) * len(methods) > MOST_JOBS:
        raise UsageError(f"This study has more than {MOST_JOBS:,} final runs, which is the limit.")
    if isinstance(asked, int):
        return list(islice((seed for seed in count() if seed not in used), asked))
    if not asked or used & {*asked} or len({*asked}) < len(asked):
        raise UsageError(f"seeds must differ from each other, and from tuning's seed={methods[0].config.seed}.")
    return asked


def _is_hydras(text: str) -> bool:
    return text.lstrip("+~").startswith(("hydra.", "hydra/"))


def _at_edge(value: Any, tried: Range | list[Any]) -> bool:
    if isinstance(tried, Range):
        low, place, high = map(math.log if tried.log else float, (tried.low, value, tried.high))
        part = (place - low) / (high - low)
        return (part < EDGE and tried.low != 0) or part > 1 - EDGE
    numbers = [one for one in tried if type(one) in (int, float)]
    return len(numbers) > 1 and value != 0 and value in (min(numbers), max(numbers))  # nothing lies below 0
