"""How eralab shows things. Results go to standard output, and everything else to standard error."""

import math
import re
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from eralab.distributed.launch import is_first


def terminal(stderr: bool = False, **options: Any) -> Console:
    """Markup is off, so a name like [red] stays text. Away from a terminal, nothing is wrapped or cut."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, **options)
    if not console.is_terminal:
        console.width = 10_000
    return console


def tell(message: str, style: str | None = None) -> None:
    terminal(stderr=True, quiet=not is_first()).print(message, style=style, soft_wrap=True)


def printable(text: str) -> str:
    """Without the control characters that would move a terminal's cursor or break a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.encode(errors="backslashreplace").decode())


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula. A signed number is harmless."""
    return re.sub(r"^(?=\s*[=+\-@])(?![+-][0-9.]+$)", "'", printable(text))


def format_metric(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name.endswith("acc") and 0 <= value <= 1:
        return f"{value:.2%}"
    return f"{value:.4f}" if name.endswith("loss") and 1e-3 < abs(value) < 1e5 else f"{value:.4g}"


def describe_scores(scores: Mapping[str, Any], prefix: str) -> str:
    """Such as `accuracy 99.20%, loss 0.0251`, from the numbers whose names begin with `prefix`."""
    numbers = {name: value for name, value in scores.items() if name.startswith(prefix) and isinstance(value, float)}
    words = []
    for name in sorted(numbers, key=lambda name: (name[len(prefix) + 1 :] != "acc", not name.endswith("loss"))):
        short = name.removeprefix(prefix).lstrip("/_")
        if short != "balanced_acc":  # which has a line of its own
            words.append(f"{'accuracy' if short == 'acc' else printable(short)} {format_metric(name, numbers[name])}")
    return ", ".join(words[:6])


def describe_values(values: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


def data_lines(data: Mapping[str, Any]) -> list[str]:
    def few(values: list[Any], form: str, most: int) -> str:
        return ", ".join(printable(format(value, form)) for value in values[:most]) + (", ..." if values[most:] else "")

    lines = [f"{len(data['classes'])} classes: {few(data['classes'], '', 12)}"] if data["classes"] else []
    if data["samples"]:
        sizes = ", ".join(f"{count:,} {name}" for name, count in data["samples"].items())
        lines.append(f"Samples: {sizes}; mean {few(data['mean'], '.4g', 4)}; deviation {few(data['std'], '.4g', 4)}")
    return lines + [printable(note) for note in data["notes"]]


def class_lines(balanced: float | None, each: Mapping[str, float] | None) -> list[str]:
    """For unbalanced classes, where plain accuracy flatters a model."""
    if balanced is None or each is None:
        return []
    worst = ", ".join(f"{printable(name)} {each[name]:.1%}" for name in sorted(each, key=each.__getitem__)[:10])
    return [f"Balanced accuracy {balanced:.2%}. By class, worst first: {worst}{', ...' * (len(each) > 10)}"]


def table(*columns: str, text: int = 1) -> Table:
    """The first `text` columns are aligned left, and the rest, numbers, right."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, column in enumerate(columns):
        made.add_column(column, justify="left" if index < text else "right", overflow="fold")
    return made


def layer_table(description: Mapping[str, Any]) -> Table:
    def sizes(shape: list[int] | None) -> str:
        return "x".join(map(str, shape or []))

    made = table("layer", "type", "output", "signal", "parameters", "multiply-adds", "field", text=2)
    made.add_row("input", "", sizes(description["input"]), f"{math.prod(description['input']):,}", style="dim")
    previous = "input"
    for layer in description["layers"]:
        origin = "" if layer["origin"] in (None, [previous]) else f" of {', '.join(layer['origin'])}"
        counts = (f"{layer[key]:,}" for key in ("signal", "parameters", "multiply_adds"))
        made.add_row(
            layer["id"], layer["type"] + origin, sizes(layer["shape"]), *counts, sizes(layer["receptive_field"])
        )
        previous = layer["id"]
    made.add_row(
        "total", "", "", "", f"{description['parameters']:,}", f"{description['multiply_adds']:,}", style="bold"
    )
    return made
