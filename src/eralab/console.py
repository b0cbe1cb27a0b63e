"""What eralab prints. Results go to standard output; everything else goes to standard error and to train.log."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from eralab.runs.files import writing
from eralab.text import printable


def terminal(stderr: bool = False, **options: Any) -> Console:
    """Markup is off, so a name like [red] stays text. Away from a terminal, nothing is wrapped or cut."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, **options)
    if not console.is_terminal:
        console.width = 10_000
    return console


class Journal:
    """One run's messages. Ranks other than the first are `quiet`."""

    def __init__(self, quiet: bool = False, in_sweep: bool = False) -> None:
        self.console = terminal(stderr=True, quiet=quiet)
        self.results = terminal(stderr=in_sweep, quiet=quiet)  # a sweep's result is its table
        self.file: Path | None = None

    @contextmanager
    def copied_to(self, file: Path) -> Iterator[None]:
        self.file = file
        try:
            yield
        finally:
            self.file = None

    def say(self, message: RenderableType, style: str | None = None) -> None:
        self.console.print(message, style=style, soft_wrap=isinstance(message, str | Text))
        self.record(message)

    def result(self, message: str, style: str | None = "bold") -> None:
        self.results.print(message, style=style, soft_wrap=True)
        self.record(message)

    def record(self, message: RenderableType) -> None:
        if self.file:
            with writing(self.file), self.file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                terminal(file=file, force_terminal=False, force_jupyter=False).print(message)


def describe_values(values: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


def data_lines(data: Mapping[str, Any]) -> list[str]:
    def few(values: list[Any], form: str, most: int) -> str:
        return ", ".join(printable(format(value, form)) for value in values[:most]) + (", ..." if values[most:] else "")

    lines = [f"{len(data['classes'])} classes: {few(data['classes'], '', 12)}"]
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
