"""Hydra's `_target_` convention, with each argument checked. Nothing is interpolated: a run may be a stranger's."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from omegaconf import OmegaConf

from eralab.arguments import call, check
from eralab.config.compose import original_cwd
from eralab.config.schema import Target
from eralab.errors import UsageError, suggest

INHERITED = ("_convert_", "_recursive_")


def locate(name: str, where: str) -> Callable[..., Any]:
    """Import a dotted name. Modules in the working directory count, as they do for a script."""
    top, here = str(name).partition(".")[0], original_cwd()
    is_local = (here / f"{top}.py").is_file() or (here / top).is_dir()
    if is_local and str(here) not in sys.path and top not in sys.modules:
        sys.path.append(str(here))
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        owner = getattr(error, "obj", None)
        hint = suggest(str(name).rpartition(".")[2], [key for key in dir(owner) if key[0] != "_"]) if owner else ""
        raise UsageError(f"Cannot import {where}._target_={name}: {error}. {hint}".strip()) from None
    if not callable(found):
        raise UsageError(f"{where}._target_={name} is not a class or function.")
    return found  # type: ignore[no-any-return]


def as_target(section: Mapping[str, Any], where: str) -> Target:
    if "_target_" not in section:
        raise UsageError(f"{where} needs a _target_, which names its class.")
    return Target.model_construct(**section)


def instantiate(section: Target, where: str, arguments: Mapping[str, Any] | None = None, **offered: Any) -> Any:
    """Call the section's target with its arguments, and with those `offered` values that it asks for."""
    function, given = _prepared(section, where, arguments or {})
    fixed = type(section).model_fields.keys() - {"target"}
    return call(function, where, given, offered, sorted(fixed))


def as_partial(section: Target, where: str, arguments: Mapping[str, Any] | None = None) -> Callable[..., Any]:
    function, given = _prepared(section, where, arguments or {})
    return partial(function, **check(function, where, given))


def nested(value: Any, where: str, options: Mapping[str, Any]) -> Any:
    """An argument, with the targets inside it built."""
    if isinstance(value, list):
        return [nested(item, f"{where}.{index}", options) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value and options.get("_recursive_", True):
        section = as_target({**options, **value}, where)
        return as_partial(section, where) if value.get("_partial_") else instantiate(section, where)
    built = {key: nested(item, f"{where}.{key}", options) for key, item in value.items()}
    if options.get("_convert_", "none") != "none" or "${" in repr(value):
        return built
    return OmegaConf.create(built, flags={"allow_objects": True})


def _prepared(section: Target, where: str, arguments: Mapping[str, Any]) -> tuple[Callable[..., Any], dict[str, Any]]:
    function, given = locate(section.target, where), section.arguments | dict(arguments)
    given.pop("_partial_", None)
    options = {key: given.pop(key) for key in INHERITED if key in given}
    if str(section.target).startswith(("eralab.", "torch.")):
        options.setdefault("_convert_", "all")
    given = {key: nested(value, f"{where}.{key}", options) for key, value in given.items()}
    if positional := given.pop("_args_", None):
        function = partial(function, *positional)
    return function, given
