"""Call a function with arguments that a user wrote, after checking them against its signature."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from eralab.errors import UsageError, suggest

Count = Annotated[int, Field(gt=0)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]

# Annotations elsewhere are hints, which Lightning and Hydra never enforce: `lr: int = 0.1` works there.
CHECKED = ("eralab.", "torch.optim.", "lightning.pytorch.trainer.")


def call[T](
    function: Callable[..., T],
    where: str,
    arguments: Mapping[str, Any],
    offered: Mapping[str, Any] | None = None,
    siblings: Iterable[str] = (),
) -> T:
    """Call `function` with the user's `arguments`, and with those `offered` ones that its signature names.

    Errors start with `where`, the arguments' place in the configuration. `siblings` are other keys valid there.
    """
    checked = check(function, where, arguments, offered, siblings)
    for name, parameter in parameters(function)[0].items():
        if parameter.default is parameter.empty and name not in checked:
            raise UsageError(f"{where}.{name} is required.")
    try:
        return function(**checked)
    except (ValueError, TypeError) as error:  # how constructors refuse their arguments
        raise UsageError(f"{where}: {error}") from error


def check(
    function: Callable[..., Any],
    where: str,
    arguments: Mapping[str, Any],
    offered: Mapping[str, Any] | None = None,
    siblings: Iterable[str] = (),
) -> dict[str, Any]:
    offered = offered or {}
    named, open_ended = parameters(function)
    checked = {name: value for name, value in offered.items() if name in named}
    for name, value in arguments.items():
        if name in named:
            checked[name] = _convert(value, named[name].annotation, f"{where}.{name}")
        elif open_ended:
            checked[name] = value
        else:
            valid = [key for key in named if key not in offered] + [key for key in siblings if key != name]
            message = f"Unknown key {where}.{name}. {suggest(name, dict.fromkeys(valid))}"
            if where in ("optimizer", "schedule"):  # an experiment's keys outlast a change of these
                removals = " ".join(f"'~{where}.{key}'" for key in arguments if key not in named)
                message += f"\nTo train an experiment without what it sets for another {where}, add {removals}."
            raise UsageError(message)
    return checked


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


@cache
def parameters(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters, and whether other names are accepted. A class's **kwargs go to its base class."""
    chain = [function]
    if inspect.isclass(function):
        # LightningDataModule.__init__ takes any keyword, only to drop it.
        bases = [base for base in function.__mro__[:-1] if base.__module__ != "lightning.pytorch.core.datamodule"]
        chain = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
        if "__new__" in vars(function) and "__init__" not in vars(function):  # it picks a class, as torchmetrics' do
            chain = [function.__new__]
    named: dict[str, inspect.Parameter] = {}
    for link in chain:
        try:
            signature = signature_of(link)
        except ValueError:  # written in C
            break
        with suppress(Exception):  # an annotation that only a type checker can resolve
            signature = inspect.signature(link, eval_str=True)
        known = str(getattr(link, "__module__", "")).startswith(CHECKED)
        for name, parameter in list(signature.parameters.items())[inspect.isclass(function) :]:  # without self
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                continue
            if not known and get_origin(parameter.annotation) is not Annotated:
                parameter = parameter.replace(annotation=parameter.empty)
            if link is not chain[0] and parameter.default is parameter.empty:
                parameter = parameter.replace(default=None)  # the subclass may fill it in
            named.setdefault(name, parameter)
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
            return named, not (known or link is chain[0])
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
