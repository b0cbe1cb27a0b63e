"""From Hydra overrides to a checked configuration."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from eralab.config.schema import Config, suggest_key
from eralab.errors import UsageError, require, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"  # a wheel, or a checkout
PACKAGE_LINE = re.compile(rb"\s*#\s*@package +_global_\s*$", re.MULTILINE)


def groups() -> dict[str, list[str]]:
    """Each group's options."""
    folders = sorted(path for path in CONF.iterdir() if path.is_dir() and path.name != "search")
    return {folder.name: sorted(file.stem for file in folder.glob("*.yaml")) for folder in folders}


def parse(overrides: Sequence[str]) -> list[Override]:
    if isinstance(overrides, str):
        raise UsageError(f"Overrides are a list of strings, such as {overrides.split()}.")
    parsed, hydra_now = [], GlobalHydra.instance().hydra
    parser = OverridesParser.create(hydra_now.config_loader if hydra_now else None)  # glob() needs the loader
    for text in overrides:
        try:
            parsed.append(parser.parse_override(_quoted(text)))
        except HydraException:
            raise UsageError(
                f"Cannot read the override {text!r}. Write key=value. A value that holds accents, brackets or "
                "other signs needs quotes that reach Hydra: \"key='value'\"."
            ) from None
    return parsed


def compose(overrides: Sequence[str]) -> tuple[Config, Path | None]:
    """The configuration, and the run's folder if the user chose one."""
    for override in parse(overrides):
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line} gives several values. Add -m to sweep, or write a list in [ ].")
    with hydra_session():
        composed = compose_raw(overrides)
        if composed.hydra.sweep.dir or composed.hydra.runtime.choices["hydra/launcher"] != "basic":
            raise UsageError("hydra.sweep.dir and hydra/launcher are for sweeps. Add -m, or use hydra.run.dir.")
        folder = composed.hydra.run.dir
        return resolve(composed), Path(folder).expanduser() if folder else None


@contextmanager
def hydra_session() -> Iterator[None]:
    """Hydra, pointed at conf/, with its errors reworded. A caller's own Hydra is put back afterwards."""
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), job_name="eralab", version_base="1.3"):
            yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name.startswith(("joblib", "submitit")):
            require(name.partition("_")[0], "sweep")
        raise UsageError(f"There is no {group}={name}. {suggest(name, error.options or [])}") from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = str(error).strip().splitlines() or str(error.__cause__).splitlines()
        raise UsageError("\n".join(lines[:4])) from None
    finally:
        GlobalHydra.instance().hydra = outer


def compose_raw(overrides: Sequence[str], mode: RunMode = RunMode.RUN) -> DictConfig:
    """Call this inside a Hydra session."""
    # Every key is checked afterwards, so `+key` may as well set one that exists, which Hydra would refuse.
    known, loader = groups(), GlobalHydra.instance().config_loader()
    lenient = [
        (text[1:] if name in known else f"+{text}") if (name := _added_key(text)) else text
        for text in map(_quoted, overrides)
    ]
    _check_package_line(lenient)
    try:
        return loader.load_configuration("config", lenient, mode, from_shell=False)
    except HydraException as error:
        if not (found := re.match(r"Could not override '(.+?)'", str(error))):
            raise
        choices = [text for text in lenient if text.partition("=")[0] in known]
        hint = suggest_key(found[1], _plain(loader.load_configuration("config", choices, mode), resolve=False))
        raise UsageError(
            f"Unknown key {found[1]}. {hint}\nTo add an option that no file sets, put + before it."
        ) from None


def _check_package_line(overrides: Sequence[str]) -> None:
    """Without it, Hydra would put an experiment's keys under `experiment`, and then complain of something else."""
    chosen = [text.removesuffix(".yaml") for text in overrides]
    for file in CONF.glob("experiment/*.yaml"):
        if f"experiment={file.stem}" in chosen and not PACKAGE_LINE.match(file.read_bytes()):
            raise UsageError(
                f"{file} must begin `# @package _global_`, on a line of its own, before any comment or byte-order mark."
            )


def resolve(composed: DictConfig) -> Config:
    choices = composed.hydra.runtime.choices
    values = {
        key: _plain(value) if OmegaConf.is_config(value) else value for key, value in composed.items() if key != "hydra"
    }
    names = {group: choices[group] for group in groups() if choices.get(group)}
    return with_absolute_paths(Config.parse({**values, "groups": names}))  # type: ignore[dict-item]


def with_absolute_paths(config: Config) -> Config:
    """So that a run finds its files from any working directory."""
    paths = {"data.path": config.data.arguments.get("path"), "init_from": config.init_from}
    if config.data.target != "eralab.data.local":
        del paths["data.path"]  # another source's may be an address
    changes = {key: str(Path(str(path)).expanduser().absolute()) for key, path in paths.items() if path is not None}
    return config.replace(changes) if changes else config


def _quoted(text: str) -> str:
    """A path that exists is taken as it is, though Hydra's grammar has no place for its accents or brackets."""
    key, _, value = text.partition("=")
    if key in ("data.path", "init_from") and value and os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return text


def _added_key(text: str) -> str | None:
    found = re.match(r"\+([\w.]+)=", text)
    return found[1] if found else None


def _plain(node: object, resolve: bool = True) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(node, resolve=resolve, throw_on_missing=resolve))
