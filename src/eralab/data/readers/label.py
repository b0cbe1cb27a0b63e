"""Which of a table's columns holds the label. Where two might, the user is asked to say."""

import math
import re
from collections import Counter

from eralab.data.readers.table import MISSING, Table, is_number, plain, square_side
from eralab.errors import UsageError, suggest
from eralab.models.geometry import Shape

NAMES = ("label", "labels", "class", "classname", "target", "category", "digit", "y")


def chosen(table: Table, choice: int | str) -> int:
    """The column that data.label names or numbers."""
    if isinstance(choice, int) and -table.width <= choice < table.width:
        return choice % table.width
    if (found := table.named(plain(str(choice)))) is None:
        raise UsageError(f"{table.path} has no column {choice}. {suggest(choice, table.header[:20])}")
    return found


def by_name(table: Table, columns: list[int]) -> list[int]:
    coordinate = "y" if "x" in table.names and len(columns) > 2 else None
    return [i for i in columns if table.names and table.names[i] in NAMES and table.names[i] != coordinate]


def by_content(table: Table, columns: list[int], shape: Shape | None) -> list[int]:
    """In a table of numbers: a column of words, else the one too many for a sample."""
    cells = {index: table.first.cells[index].strip() for index in columns}
    if words := [index for index, cell in cells.items() if not (is_number(cell) or cell.casefold() in MISSING)]:
        return words[:1] if words[0] == columns[0] else words[-1:]
    pixels = table.pixels(columns)
    if shape and math.prod(shape) in (len(columns), len(columns) - 1):
        unlabelled = math.prod(shape) == len(columns)
    else:
        unlabelled = len(pixels) == len(columns) or square_side(len(columns)) > 0
    if unlabelled or len(columns) < 2:
        return []
    if pixels and len(others := sorted(set(columns) - set(pixels))) == 1:
        return others
    return _varying_like_labels(table, [columns[0], columns[-1]])


def _varying_like_labels(table: Table, ends: list[int]) -> list[int]:
    """Labels are few and whole, unlike a measurement, and none is nearly all, unlike a corner pixel's value."""
    counts = Counter[str](), Counter[str]()
    for row in table:
        for end, count in zip(ends, counts, strict=True):
            count[row.cells[end].strip()] += 1
    kinds = {
        end: len(count)
        for end, count in zip(ends, counts, strict=True)
        if 1 < len(count) < count.total()
        and count.most_common(1)[0][1] < 0.9 * count.total()
        and not any(re.search(r"[.,][0-9]*[1-9]", cell) and "e+" not in cell for cell in count)
    }
    if not kinds:
        return ends if len(counts[1]) > 1 else ends[:1]
    return [end for end, number in kinds.items() if number < 3 * min(kinds.values())]


def only(table: Table, likely: list[int]) -> int | None:
    if len(likely) > 1:
        names = [(table.header and table.header[index]) or index for index in likely]
        raise UsageError(
            f"{table.path}: the label could be in column {' or '.join(map(str, names[:6]))}. "
            "Name the column `label`, or set data.label to its name or its number, from 0."
        )
    return likely[0] if likely else None
