"""Finding and calling what a `_target_` names, and refusing the targets of a run that is not trusted."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from eralab.arguments import call
from eralab.config.schema import Target
from eralab.errors import UsageError, suggest


def locate(name: str, where: str) -> Callable[..., Any]:
    """Import a dotted name. Modules in the working directory count, as they do for a script."""
    top = str(name).partition(".")[0]
    if (
        (Path(f"{top}.py").is_file() or Path(top).is_dir())
        and str(Path.cwd()) not in sys.path
        and top not in sys.modules
    ):
        sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        owner = getattr(error, "obj", None)
        hint = suggest(str(name).rpartition(".")[2], [key for key in dir(owner) if key[0] != "_"]) if owner else ""
        raise UsageError(f"Cannot import {where}._target_={name}: {error}. {hint}".strip()) from None
    if not callable(found):
        raise UsageError(f"{where}._target_={name} is not a class or function.")
    return found  # type: ignore[no-any-return]


def build(section: Target, where: str, arguments: Mapping[str, Any] | None = None, **offered: Any) -> Any:
    """Call the section's target with its arguments, and with those `offered` values that it asks for."""
    given = {
        key: _nested(value, f"{where}.{key}") for key, value in (section.arguments | dict(arguments or {})).items()
    }
    fixed = type(section).model_fields.keys() - {"target"}
    return call(locate(section.target, where), where, given, offered, sorted(fixed))


def _nested(value: Any, where: str) -> Any:
    if isinstance(value, list):
        return [_nested(item, f"{where}.{index}") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if "_target_" in value:
        return build(Target.model_construct(**value), where)
    return {key: _nested(item, f"{where}.{key}") for key, item in value.items()}
