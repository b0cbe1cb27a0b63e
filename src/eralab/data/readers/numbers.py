"""A table's cells as numbers, with a point or a comma as the decimal mark."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

import numpy as np

from eralab.data.readers.base import Array
from eralab.data.readers.table import Row, Table, is_number
from eralab.errors import UsageError

# The marks that, under each separator, may be a decimal point or may group thousands.
DOUBTFUL = {",": "", "\t": ",", ";": ",."}
GROUPED = re.compile(r"\D?[1-9][0-9]{0,2}[.,][0-9]{3}")


def read_numbers(table: Table, columns: list[int]) -> Iterator[Array]:
    rows, doubtful = iter(table), set(DOUBTFUL[table.separator])
    pick = itemgetter(*columns, columns[0])  # which gives a tuple even for one column
    point = "," if table.separator == "," else "."
    while batch := list(islice(rows, max(2**18 // len(columns), 1))):
        lines = ["\t".join(pick(row.cells)) for row in batch]
        for mark in [mark for mark in doubtful if any(mark in line for line in lines)]:
            _require_decimal(table, batch, columns, mark)
            doubtful.remove(mark)
        lines = [line.replace(",", point).replace("\N{MINUS SIGN}", "-") for line in lines]
        try:
            values = np.loadtxt(lines, delimiter="\t", comments=None, ndmin=2).reshape(len(batch), len(columns) + 1)
        except ValueError:
            for place, cell in _cells(batch, columns):
                if not is_number(cell) or "\t" in cell or point in cell.replace(".", ""):
                    raise UsageError(f"{table.at(*place)}: {cell!r} is not a number.") from None
            raise UsageError(f"{table.at(batch[0].line)} or a line soon after it holds more than numbers.") from None
        yield values[:, :-1]


def _require_decimal(table: Table, batch: list[Row], columns: list[int], mark: str) -> None:
    """One number such as 0,125 or 3,14 settles it."""
    marked = [(place, cell.strip()) for place, cell in _cells(batch, columns) if mark in cell]
    if all(GROUPED.fullmatch(cell) for _, cell in marked):
        place, cell = marked[0]
        raise UsageError(
            f"{table.at(*place)}: is {cell} a fraction or thousands? "
            "Save the table with commas between its cells, decimal points, and no mark for thousands."
        )


def _cells(batch: list[Row], columns: list[int]) -> Iterator[tuple[tuple[int, int], str]]:
    return (((line, column), cells[column]) for line, cells in batch for column in columns)
