"""`init_from=RUN` brings that run's model, unless the user has chosen one."""

import re
from collections.abc import Sequence
from pathlib import Path

from eralab.config.compose import compose
from eralab.config.identity import overridden
from eralab.config.schema import ENVIRONMENT, Config
from eralab.errors import UsageError
from eralab.runs.folder import RunFolder
from eralab.runs.trust import Trust


def leaves_model_open(overrides: Sequence[str]) -> bool:
    """Whether a command has an init_from, and names no model or experiment."""
    pairs = (text.lstrip("+").partition("=") for text in overrides)
    keys = {key for key, _, value in pairs if value != "null"}
    return "init_from" in keys and not keys & {"model", "model._target_", "experiment"}


def past_the_default_model(overrides: Sequence[str]) -> list[str]:
    """Hydra would check keys under `model` against the default model, which is about to be replaced."""
    if not leaves_model_open(overrides):
        return list(overrides)
    return [re.sub(r"^\+?(?=model\.)", "++", text) for text in overrides]


def with_model_of_init_from(config: Config, overrides: Sequence[str], folder: Path | None = None) -> Config:
    """Keys typed under `model` then change the stored model. `folder` is the new run's."""
    typed = [text for text in overrides if text.lstrip("+~").startswith(("model.", "model="))]
    if not config.init_from or any(text.lstrip("+").startswith(("model=", "model._target_=")) for text in typed):
        return config
    if config.groups.get("model") != compose([]).groups.get("model") or not _is_default(config, typed):
        return config  # an experiment has chosen
    source = Path(config.init_from)
    if not source.exists() and folder and RunFolder(folder).config_file.exists():
        source = folder  # a run that has begun no longer needs its source
    stored = _stored_config(source)
    if stored.groups.get("model") == config.groups.get("model") and any(text[0] == "~" for text in typed):
        return config  # only Hydra can delete a key
    if re.search(ENVIRONMENT, repr(stored.model)):
        raise UsageError(f"The model in {source} reads your environment.\nIf you trust it, name that model yourself.")
    try:
        Trust().check({"model": stored.model.model_dump()}, source)
    except UsageError as error:
        raise UsageError(f"{str(error).splitlines()[0]}\nIf you trust it, name that model yourself.") from None
    names = config.groups | {"model": stored.groups.get("model", "model")}
    return overridden(config.replace({"model": stored.model.model_dump(), "groups": names}), typed)


def _is_default(config: Config, typed: Sequence[str]) -> bool:
    try:
        return config.model == compose(typed).model
    except UsageError:  # those keys are of an experiment's model
        return False


def _stored_config(source: Path) -> Config:
    if source.is_dir() and RunFolder(source).config_file.exists():
        return RunFolder(source).config()
    from eralab.runs.checkpoints import read_checkpoint  # and with it torch

    file = RunFolder(source).best if source.is_dir() else source
    return Config.parse(read_checkpoint(file, weights=False)["eralab"]["config"])
