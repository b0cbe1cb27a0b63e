"""`init_from=RUN` brings that run's model, unless the user has chosen one."""

from collections.abc import Sequence
from pathlib import Path

from eralab.config.compose import compose
from eralab.config.identity import overridden
from eralab.config.schema import Config
from eralab.errors import UsageError
from eralab.runs.folder import RunFolder
from eralab.runs.trust import Trust


def with_model_of_init_from(config: Config, overrides: Sequence[str]) -> Config:
    """Keys typed under `model` then change the stored model."""
    typed = [text for text in overrides if text.lstrip("+~").startswith(("model.", "model="))]
    if any(text.lstrip("+").startswith(("model=", "model._target_=", "~")) for text in typed):
        return config
    if config.groups.get("model") != compose([]).groups.get("model") or not _is_default(config, typed):
        return config  # an experiment has chosen
    source = Path(config.init_from or "")
    stored = _stored_config(source)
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
