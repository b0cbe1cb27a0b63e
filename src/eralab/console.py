"""How eralab shows things. Results go to standard output, and everything else to standard error."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table

from eralab.distributed.launch import is_first
from eralab.metrics import BUILT_IN, built_in

PIPE_WIDTH = 140  # of a table that goes elsewhere than to a terminal


def terminal(stderr: bool = False, **options: Any) -> Console:
    """Markup is off, so a name like [red] stays text. Away from a terminal, nothing is wrapped or cut."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False, **options)
    if not console.is_terminal:
        console.width = 10_000
    return console


def output_width() -> int:
    console = terminal()
    return console.width if console.is_terminal else PIPE_WIDTH


def tell(message: str, style: str | None = None) -> None:
    terminal(stderr=True, quiet=not is_first()).print(message, style=style, soft_wrap=True)


def printable(text: str) -> str:
    """Without the control characters that would move a terminal's cursor or break a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.encode(errors="backslashreplace").decode())


def shortened(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def shortened_path(path: str, most: int) -> str:
    """Its end tells one run from another."""
    path = printable(path)
    if cell_len(path) <= most:
        return path
    return "…" + set_cell_size(path[::-1], most - 1)[::-1]


def width_of(cells: Sequence[Sequence[str]]) -> int:
    return sum(max(map(cell_len, column)) + 2 for column in zip(*cells, strict=True)) - 2


def aligned(cells: Sequence[Sequence[str]], text: int) -> list[str]:
    """A heading, a rule and the rows, far sooner than rich lays out hundreds. The first `text` columns go left."""
    widths, lines = [max(map(cell_len, column)) for column in zip(*cells, strict=True)], []
    for row in [cells[0], ["─" * width for width in widths], *cells[1:]]:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (cell + gaps[place] if place < text else gaps[place] + cell for place, cell in enumerate(row))
        lines.append("  ".join(padded).rstrip())
    return lines


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run text that starts like a formula. A signed number is harmless."""
    return re.sub(r"^(?=\s*[=+\-@])(?![+-][0-9.]+$)", "'", printable(text))


def format_metric(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    if name.endswith("acc") and 0 <= value <= 1:
        return f"{value:.2%}"
    return f"{value:.4f}" if name.endswith("loss") and 1e-3 < abs(value) < 1e5 else f"{value:.4g}"


def describe_scores(scores: Mapping[str, Any], prefix: str, monitor: str | None = None) -> str:
    """Such as `accuracy 99.20%, loss 0.0251`, from the numbers whose names begin with `prefix`.

    Of a classifier's built-in metrics, only the monitored one is named.
    """
    numbers = {name: value for name, value in scores.items() if name.startswith(prefix) and isinstance(value, float)}
    passed_over = set(BUILT_IN) - {built_in(monitor)} if f"{prefix}/balanced_acc" in numbers else set()
    words = []
    for name in sorted(numbers, key=lambda name: (name[len(prefix) + 1 :] != "acc", not name.endswith("loss"))):
        short = name.removeprefix(prefix).lstrip("/_")
        if short not in passed_over:
            words.append(f"{'accuracy' if short == 'acc' else printable(short)} {format_metric(name, numbers[name])}")
    return ", ".join(words[:6])


def detail_lines(scores: Mapping[str, Any], prefix: str) -> list[str]:
    """What goes under a classifier's score: its interval, the other metrics, and the worst of unbalanced classes."""
    own = {name.removeprefix(prefix): value for name, value in scores.items() if name.startswith(prefix)}
    lines = []
    if ends := own.get("interval"):
        spans = (f"{name} {' to '.join(format_metric(name, end) for end in ends[name])}" for name in ends)
        lines.append(f"95% interval over the {own['n']:,} samples: {printable(', '.join(spans))}")
        lines.append(
            ", ".join(f"{name} {format_metric(name, own[name])}" for name in BUILT_IN if own.get(name) is not None)
        )
    if own.get("positive_class") is not None:
        lines.append(f"f1, auroc and ap take {printable(str(own['positive_class']))} for the positive class.")
    if each := own.get("class_acc"):  # where plain accuracy flatters a model
        worst = ", ".join(f"{printable(name)} {each[name]:.1%}" for name in sorted(each, key=each.__getitem__)[:10])
        more = ", ..." if len(each) > 10 else ""
        lines.append(f"Balanced accuracy {own['balanced_acc']:.2%}. By class, worst first: {worst}{more}")
    return lines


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
