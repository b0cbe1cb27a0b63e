"""Call a function with arguments that a user wrote, after checking them against its signature."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from eralab.errors import UsageError, suggest

T = TypeVar("T")

Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]


def call(
    function: Callable[..., T],
    where: str,
    arguments: Mapping[str, Any],
    offered: Mapping[str, Any] | None = None,
    siblings: Iterable[str] = (),
) -> T:
    """Call `function` with the user's `arguments`, and with those `offered` ones that its signature names.

    Errors start with `where`, the arguments' place in the configuration. `siblings` are other keys valid there.
    """
    offered = offered or {}
    named, open_ended = parameters(function)
    checked = {name: value for name, value in offered.items() if name in named}
    for name, value in arguments.items():
        if name in named:
            checked[name] = _convert(value, named[name].annotation, f"{where}.{name}")
        elif open_ended:
            checked[name] = value
        else:
            valid = [*(key for key in named if key not in offered), *siblings]
            raise UsageError(f"Unknown key {where}.{name}. {suggest(name, valid)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in checked:
            raise UsageError(f"{where}.{name} is required.")
    try:
        return function(**checked)
    except (ValueError, TypeError) as error:  # how constructors refuse their arguments
        raise UsageError(f"{where}: {error}") from error


@cache
def parameters(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters, and whether other names are accepted. A class's **kwargs go to its base class."""
    chain = [function]
    if inspect.isclass(function):
        chain = [vars(base)["__init__"] for base in function.__mro__[:-1] if "__init__" in vars(base)]
    named: dict[str, inspect.Parameter] = {}
    for link in chain:
        signature = inspect.signature(link)
        with suppress(NameError):  # an annotation that only a type checker can resolve
            signature = inspect.signature(link, eval_str=True)
        own = [p for p in signature.parameters.values() if p.name != "self"]
        named = {p.name: p for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)} | named
        if all(p.kind != p.VAR_KEYWORD for p in own):
            return named, False
    return named, bool(chain)


def explain(faults: Iterable[Mapping[str, Any]], key: str, value: object) -> str:
    """One line for a bad value. A union fails once for each member, so the reasons are joined."""
    wanted = dict.fromkeys(fault["msg"].removeprefix("Input should be ") for fault in faults)
    return f"{key}={value!r} is not valid. Expected: {'; or '.join(wanted)}."


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))


def _convert(value: Any, annotation: Any, key: str) -> Any:
    if annotation is inspect.Parameter.empty or isinstance(annotation, str):
        return value
    try:
        # Without `strict`, `dropout=true` would pass as 1.0. With it, a YAML list would not pass as a tuple.
        strict = isinstance(value, bool) and bool not in get_args(annotation)
        return _adapter(annotation).validate_python(value, strict=strict)
    except ValidationError as error:
        raise UsageError(explain(error.errors(), key, value)) from None
