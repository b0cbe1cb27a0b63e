"""From what Hydra has composed to a checked configuration, and from Hydra's errors to short ones."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.errors import OmegaConfBaseException

from eralab.config.schema import ENVIRONMENT, RUN_DIR, SEED, Config, DataConfig, suggest_key
from eralab.errors import UsageError, require, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"  # a wheel, or a checkout
PACKAGE_LINE = re.compile(rb"(\xef\xbb\xbf)?\s*#\s*@package +_global_\s*$", re.MULTILINE)
HYDRA_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)

# Some Windows editors begin a file with a byte-order mark, behind which Hydra would miss the line `# @package`.
_read_header = ConfigSource._get_header_dict
ConfigSource._get_header_dict = staticmethod(lambda text: _read_header(text.removeprefix("\ufeff")))  # type: ignore[method-assign, assignment]


def groups() -> dict[str, list[str]]:
    """Each group's options. A file whose name begins with _ is always loaded, and so is no option."""
    folders = sorted(path for path in CONF.iterdir() if path.is_dir() and path.name not in ("search", "study", "hydra"))
    return {folder.name: sorted(file.stem for file in folder.glob("[!_]*.yaml")) for folder in folders}


def original_cwd() -> Path:
    """Where the command was typed, also under hydra.job.chdir."""
    return Path(HydraConfig.get().runtime.cwd) if HydraConfig.initialized() else Path.cwd()


def quoted(text: str) -> str:
    """A path that exists is taken as it is, though Hydra's grammar has no place for its accents or brackets."""
    key, _, value = text.partition("=")
    if key in ("data.path", "init_from") and value and os.path.exists(os.path.expanduser(value)):  # noqa: PTH110, PTH111
        return path_override(key, value)
    if key in ("hydra.run.dir", "hydra.sweep.dir") and value.startswith("~"):
        return path_override(key, Path(value).expanduser())
    return text


def path_override(key: str, path: str | Path) -> str:
    return f"{key}={QuotedString(str(path), Quote.single).with_quotes()}"


def parse(overrides: Sequence[str]) -> list[Override]:
    if isinstance(overrides, str):
        raise UsageError(f"Overrides are a list of strings, such as {overrides.split()}.")
    parsed, hydra_now = [], GlobalHydra.instance().hydra
    parser = OverridesParser.create(hydra_now.config_loader if hydra_now else None)  # glob() needs the loader
    for text in overrides:
        try:
            parsed.append(parser.parse_override(quoted(text)))
        except HydraException:
            raise UsageError(
                f"Cannot read the override {text!r}. Write key=value. A value that holds accents, brackets or "
                "other signs needs quotes that reach Hydra: \"key='value'\"."
            ) from None
    return parsed


def compose(overrides: Sequence[str] = ()) -> Config:
    """The configuration that `train` would get, for the commands that need no folder."""
    parse(overrides)
    check_package_line(overrides)
    with hydra_session(overrides):
        return preview(load(overrides))


def load(overrides: Sequence[str], name: str | None = "config") -> DictConfig:
    """Call this while Hydra is initialised."""
    loader = GlobalHydra.instance().config_loader()
    return loader.load_configuration(name, [*map(quoted, overrides)], RunMode.RUN, from_shell=False)


@contextmanager
def own_hydra() -> Iterator[None]:
    """Set a caller's Hydra aside, and put it back afterwards."""
    outer, config = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra, HydraConfig.instance().cfg = outer, config


@contextmanager
def hydra_session(overrides: Sequence[str] | None = None) -> Iterator[None]:
    """Hydra, pointed at conf/. Given the overrides in use, its errors are reworded."""
    try:
        with own_hydra(), hydra.initialize_config_dir(str(CONF), job_name="train", version_base="1.3"):
            yield
    except HYDRA_ERRORS as error:
        if overrides is None:
            raise
        raise reworded(error, overrides) from None


def reworded(error: Exception, overrides: Sequence[str]) -> UsageError:
    """Hydra's refusal in a few lines, with the nearest valid name."""
    parsed = parse(overrides)
    if isinstance(error, MissingConfigException) and "/" in str(error.missing_cfg_file):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if group == "hydra/launcher" and name.startswith(("joblib", "submitit")):
            require(name.partition("_")[0], "sweep")
        options = [option for option in error.options or [] if not option.startswith("_")]
        return UsageError(f"There is no {group}={name}. {suggest(name, options)}")
    if re.match("Ambiguous value|Sweep parameters", str(error)):
        text = next(override.input_line for override in parsed if override.is_sweep_override())
        return UsageError(f"{text} gives several values. Add -m to sweep, or write a list in [ ].")
    if (found := re.match(r"Could not override '(.+?)'", str(error))) and found[1] not in groups():
        choices = [text for text in overrides if text.partition("=")[0] in groups() and "," not in text]
        try:
            with hydra_session():
                hint = suggest_key(found[1], plain(load(choices), resolve=False))
        except HYDRA_ERRORS:
            hint = ""
        return UsageError(f"Unknown key {found[1]}. {hint}\nTo add an option that no file sets, put + before it.")
    lines = str(error).strip().splitlines() or str(error.__cause__).splitlines()
    return UsageError("\n".join(lines[:4]))


def check_package_line(overrides: Sequence[str]) -> None:
    """Without it, Hydra would put an experiment's keys under `experiment`, where nothing reads them."""
    chosen = [text.removesuffix(".yaml") for text in overrides]
    for file in CONF.glob("experiment/*.yaml"):
        if f"experiment={file.stem}" in chosen and not PACKAGE_LINE.match(file.read_bytes()):
            raise UsageError(f"{file} must begin `# @package _global_`, on a line of its own, before any comment.")


def preview(composed: DictConfig) -> Config:
    """Resolve a job that has no folder yet."""
    with read_write(composed.hydra):
        composed.hydra.runtime.output_dir = composed.hydra.run.dir = "/preview"
    before = HydraConfig.instance().cfg
    HydraConfig.instance().set_config(composed)
    try:
        return resolve(composed)
    finally:
        HydraConfig.instance().cfg = before


def portable_hydra(settings: Any, folder: Path) -> dict[str, Any]:
    """Hydra's own settings as plain data, for a process that Hydra did not start."""
    values, text = plain(settings, resolve=False), str(folder.absolute()).replace("${", r"\${")
    values["runtime"]["output_dir"] = values["run"]["dir"] = text
    return values


def resolve(composed: DictConfig) -> Config:
    """The configuration of Hydra's current job, as it is stored."""
    job = HydraConfig.get()
    task = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    raw = plain(task, resolve=False)
    if "experiment" in raw and (name := job.runtime.choices.get("experiment")):
        raise UsageError(f"experiment/{name}.yaml must begin `# @package _global_`.")
    _check_added_keys(job.overrides.task, raw, job.job.config_name)
    values = {}
    for key in raw:
        value = plain(composed[key]) if OmegaConf.is_config(composed[key]) else composed[key]
        values[key] = _portable(value, raw[key], key, job.runtime.output_dir)
    names = {group: name for group, name in job.runtime.choices.items() if name and not group.startswith("hydra/")}
    config = with_absolute_paths(Config.parse({**values, "groups": dict(sorted(names.items()))}))
    if not config.data.target.startswith("eralab.") and (chosen := _defaults_that_were_chosen(config)):
        return config.replace({"data.chosen": chosen})
    return config


def _defaults_that_were_chosen(config: Config) -> list[str]:
    """A DataModule with other defaults must get these, though the composed values cannot show that they were set."""
    job = HydraConfig.get()
    keys = {
        re.split("[.=]", text.lstrip("+"))[1] for text in job.overrides.task if text.lstrip("+").startswith("data.")
    }
    for folder in (Path(source.path) for source in job.runtime.config_sources if source.schema == "file"):
        for group in ("data", "experiment"):
            if (file := folder / group / f"{config.groups.get(group)}.yaml").is_file():
                values = yaml.safe_load(file.read_bytes()) or {}
                keys.update(values if group == "data" else values.get("data") or {})
    defaults = DataConfig(_target_="").model_dump(exclude={"target", "batch_size"})
    return sorted(key for key in keys & defaults.keys() if getattr(config.data, key) == defaults[key])


def interpolated(raw: object) -> set[str]:
    """The top-level keys that an unresolved configuration refers to."""
    return set(re.findall(r"\$\{(?:oc\.select:)?\s*(\w+)", repr(raw)))


def _check_added_keys(overrides: Sequence[str], raw: dict[str, Any], config_name: str | None) -> None:
    """A top-level key that only the command line sets, and that nothing reads, is a slip."""
    added = {re.split(r"[.=]", text.lstrip("+"))[0] for text in overrides if text.startswith("+")}
    added = (
        (added & raw.keys()) - Config.model_fields.keys() - interpolated(raw) - HydraConfig.get().runtime.choices.keys()
    )
    if added and GlobalHydra.instance().is_initialized():
        others = [text for text in overrides if re.split(r"[.=]", text.lstrip("+~"))[0] not in added]
        if key := min(added - set(load(others, config_name)), default=None):
            raise UsageError(f"Unknown key {key}: no file sets it or refers to it. {suggest_key(key, raw)}")


def _portable(value: Any, raw: Any, key: str, folder: str) -> Any:
    """With placeholders for secrets, and for the folder and seed, which would make repeats look like other runs."""
    if isinstance(value, dict):
        raws = raw if isinstance(raw, dict) else dict.fromkeys(value, raw)
        secrets = {name: text for name, text in raws.items() if _is_secret(str(name), text)}
        return {name: _portable(item, raws[name], key, folder) for name, item in value.items()} | secrets
    if isinstance(value, list):
        texts = raw if isinstance(raw, list) else [raw] * len(value)
        return [_portable(item, own, key, folder) for item, own in zip(value, texts, strict=True)]
    if raw == SEED and key in ("model", "module", "callbacks", "logger"):
        return SEED
    if not isinstance(value, str | Path):
        return value
    may_be_inside = "${" in str(raw) or key in ("callbacks", "logger", "trainer")
    if "${hydra:" in str(raw) or (may_be_inside and Path(value).is_absolute()):
        path = Path(os.path.normpath(original_cwd() / value))
        if path.is_relative_to(folder) and (Path(value).is_absolute() or "dir}" in str(raw)):
            return str(RUN_DIR / path.relative_to(folder))
    return str(value)


def _is_secret(key: str, raw: object) -> bool:
    return bool(re.search("key$|token$|secret|password", key) and re.fullmatch(ENVIRONMENT, str(raw)))


def with_absolute_paths(config: Config) -> Config:
    """So that a run finds its files from any working directory."""
    paths = {"data.path": config.data.arguments.get("path"), "init_from": config.init_from}
    if config.data.target != "eralab.data.local":
        del paths["data.path"]  # another source's may be an address
    changes = {
        key: str(original_cwd() / Path(str(path)).expanduser()) for key, path in paths.items() if path is not None
    }
    return config.replace(changes) if changes else config


def plain(node: object, resolve: bool = True) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(node, resolve=resolve, throw_on_missing=resolve))
