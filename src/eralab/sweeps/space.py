"""A search's definition: conf/search/NAME.yaml with the command's overrides."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import yaml
from omegaconf import DictConfig, OmegaConf
from pydantic import model_validator

from eralab.arguments import Count
from eralab.config.compose import CONF, compose, groups, hydra_session, load, parse, preview
from eralab.config.schema import RUN_DIR, Config, Section, Seed, map_strings, validate
from eralab.errors import UsageError, suggest


class Range(Section):
    """Whole numbers if both ends are written as such."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def is_a_range(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError(
                f"A range needs low < high, and low > 0 if it is logarithmic: got {self.low}, {self.high}."
            )
        return self


class Space(Section):
    overrides: list[str] = []  # noqa: RUF012  (pydantic copies defaults)
    space: dict[str, Range | list[Any]]
    trials: Count
    prune: bool = True
    seed: Seed = 0  # the sampler's

    def trial_overrides(self, values: Mapping[str, Any]) -> tuple[str, ...]:
        known = groups()
        drawn = (f"{key}={value}" if key in known else f"++{key}={spell(value)}" for key, value in values.items())
        return (*(text for text in self.overrides if not text.startswith("hydra.sweep.")), *drawn, "test=false")

    def corners(self) -> list[dict[str, Any]]:
        """Points that between them hold both ends of each range and each choice."""
        ends = {key: [one.low, one.high] if isinstance(one, Range) else one for key, one in self.space.items()}
        if not ends or not all(ends.values()):
            raise UsageError("search.space needs at least one key, and at least one value for each.")
        return [{key: one[n % len(one)] for key, one in ends.items()} for n in range(max(map(len, ends.values())))]


def read_definition(kind: str, name: str, overrides: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """conf/KIND/NAME.yaml or the file at that path, under overrides such as KIND.trials=3. Then the other overrides."""
    is_path = name.lower().endswith((".yaml", ".yml"))
    file = Path(name).expanduser() if is_path else CONF / kind / f"{name}.yaml"
    if not file.is_file():
        raise UsageError(f"There is no {kind} {name}. {suggest(name, (p.stem for p in CONF.glob(f'{kind}/*.yaml')))}")
    with hydra_session(overrides):
        with file.open("rb") as content:  # as bytes, YAML finds the encoding itself
            values = OmegaConf.to_container(OmegaConf.load(content))  # which, unlike PyYAML, reads 1e-4 as a number
        if not isinstance(values, dict):
            raise UsageError(f"{file} must hold keys and values, as the files in conf/{kind}/ do.")
        parsed = parse(overrides)
    own, passed_on = {str(key): value for key, value in values.items()}, []
    for override in parsed:
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line} gives several values. List them in {file}.")
        if override.key_or_group.startswith(f"{kind}."):
            own[override.key_or_group.removeprefix(f"{kind}.")] = override.value()
        else:
            passed_on.append(str(override.input_line))
    return own, passed_on


def chosen_folder(composed: DictConfig) -> Path | None:
    """hydra.sweep.dir, if the user has set it."""
    named = "new_folder" not in str(composed.hydra.sweep._get_node("dir"))
    return Path(composed.hydra.sweep.dir).expanduser() if named else None


def load_space(name: str, overrides: Sequence[str]) -> tuple[Space, Config, Path | None]:
    """The definition, the configuration that its trials start from, and its folder if the user chose one."""
    values, passed_on = read_definition("search", name, overrides)
    space = validate(Space, values)
    if fixed := [override.key_or_group for override in parse(passed_on) if override.key_or_group in space.space]:
        raise UsageError(f"This search chooses {fixed[0]} itself. To fix its value, take it out of the search's file.")
    space = space.model_copy(update={"overrides": [*space.overrides, *passed_on]})
    with hydra_session(overrides):
        base = load(space.overrides)
        typed = {text.partition("=")[0] for text in base.hydra.overrides.hydra}
        if typed & {"hydra.run.dir", "hydra/launcher"}:
            raise UsageError(
                "A search takes its folder from hydra.sweep.dir. To run it in parallel, start it again there."
            )
        folder, config = chosen_folder(base), preview(base)
    for corner in space.corners():
        compose(space.trial_overrides(corner))  # so that a value that the schema refuses costs no trial
    return space, config, folder


def experiment_file(config: Config, comment: str) -> str:
    """An experiment that gives this configuration: its groups, and the values that differ from theirs."""
    chosen = {
        key: name for key, name in config.groups.items() if key not in ("experiment", "debug", "logger", "trainer")
    }
    plain = compose([f"{key}={name}" for key, name in chosen.items()]).model_dump()
    changes = _changes(
        plain,
        map_strings(config.model_dump(), _as_interpolation) | {key: plain[key] for key in ("groups", "logger", "test")},
    )
    defaults = [{f"override /{key}": name} for key, name in chosen.items()]
    return f"# @package _global_\n# {comment}\n" + yaml.safe_dump({"defaults": defaults, **changes}, sort_keys=False)


def _as_interpolation(text: str) -> str:
    return text.replace(RUN_DIR, "${hydra:runtime.output_dir}")


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _changes(old[key], new[key])
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict)
        else new.get(key)
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    }


def spell(value: object) -> str:
    """As Hydra's grammar wants it, which is JSON but for the keys of a dictionary."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{spell(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
