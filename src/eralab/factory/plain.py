"""A model that is a LightningModule is used as it is, and needs no `module`, `optimizer` or `schedule`."""

import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lightning import LightningModule

from eralab.arguments import parameters, signature_of
from eralab.classifier import Classifier
from eralab.config.compose import hydra_session, load, plain
from eralab.config.instantiate import instantiate, locate
from eralab.config.schema import Config, Target
from eralab.errors import UsageError
from eralab.runs.job import Job
from eralab.runs.length import build_schedule

PARAMETERS = {"optimizer": "optimizer", "schedule": "scheduler"}  # through which a module can take these sections


def drop_unused_sections(job: Job) -> Job:
    """So that the stored configuration holds only what took effect. A choice that could not is refused."""
    config = job.config
    if job.resuming:
        return job
    if not is_lightning_module(config.model):
        for name in ("module", "optimizer", "schedule"):
            if getattr(config, name) is None:
                raise UsageError(f"{name} is required, because {config.model.target} is not a LightningModule.")
        return job
    if config.freeze.layers or config.tta.used or config.param_groups.used:
        raise UsageError(
            f"param_groups, freeze and tta are for a network inside a Classifier, and {config.model.target} is a "
            "LightningModule."
        )

    with hydra_session(()):
        defaults = load([])
    unused = []
    for name in ("module", "optimizer", "schedule"):
        section = config.model_dump(exclude_unset=True).get(name)
        chosen = job.typed(name) or section != plain(defaults[name], resolve=False)
        if takes(config, name, chosen):
            continue
        unused.append(name)
        if section and chosen and name not in job.interpolated:
            hint = f", or give it a parameter `{PARAMETERS[name]}`" if name in PARAMETERS else ""
            raise UsageError(
                f"{config.model.target} is a LightningModule with its own steps and optimizers, so the {name} that you "
                f"chose would be ignored.\nSet its own keys under `model`{hint}."
            )
    groups = {group: name for group, name in config.groups.items() if group not in unused}
    return replace(job, config=config.replace({**dict.fromkeys(unused), "groups": groups}))


def takes(config: Config, name: str, chosen: bool) -> bool:
    """Whether the module has a parameter for this section that its own keys leave open."""
    parameter, named = PARAMETERS.get(name), parameters(locate(config.model.target, "model"))[0]
    if getattr(config, name) is None or parameter not in named or parameter in config.model.arguments:
        return False
    default = named[parameter].default
    if isinstance(default, str) or not (chosen or default is inspect.Parameter.empty):  # a name, or its own choice
        return False
    return name == "optimizer" or build_schedule(config) is None


def is_lightning_module(model: Target) -> bool:
    function = locate(model.target, "model")
    kind: Any = function if inspect.isclass(function) else getattr(function, "__self__", None)
    if not inspect.isclass(kind) and not model.target.startswith(("eralab.", "torch", "timm.")):
        kind = signature_of(function).return_annotation
        if kind is inspect.Signature.empty or not inspect.isclass(kind):
            with suppress(UsageError):  # it needs the data's sizes, as a network does
                kind = type(instantiate(model, "model"))
    if not inspect.isclass(kind):
        return False
    if issubclass(kind, Classifier):
        raise UsageError(f"{model.target} is a Classifier, which wraps a model. Name it in module._target_.")
    if any(base.__module__.startswith("pytorch_lightning.") for base in kind.__mro__):
        raise UsageError(f"{model.target} comes from pytorch_lightning. Import from lightning.pytorch instead.")
    return issubclass(kind, LightningModule)
