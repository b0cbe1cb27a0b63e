"""Finding the table in a file as people save it, and reading its cells as text. Arrow does the parsing."""

import csv
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from eralab.data.readers.base import GAPS, NotTextError, is_number, plain, reading, some
from eralab.data.readers.cells import Column
from eralab.data.readers.images import is_image
from eralab.errors import UsageError, suggest

Row = tuple[int, list[str]]  # a line's number, and its cells


class Table:
    """`header` is empty if there is none, `head` has the first rows, and `skipped` the lines of titles and units."""

    def __init__(self, path: Path) -> None:
        self.path = path
        heads = {sign: list(islice(self._rows(sign, strict=False), 60)) for sign in ("\t", ";", ",", " ")}
        # A comma may be a decimal point or part of a name, so it separates only if nothing before it does.
        self.separator = next((sign for sign, head in heads.items() if _usual_width(head) > 1), ",")
        rows = heads[self.separator]
        width = _usual_width(rows)
        start = _first_data_row([cells[:width] for _, cells in rows], width)
        if start is None:
            raise UsageError(f"{path} holds no table with rows of data.")
        line, names = _header_row(rows[:start], width)
        if len(names) == width - 1 and names[-1].strip():  # R's write.table gives the rows' names no heading
            names = ["", *names]
        self.width = max(width, _width(names))
        if len({len(cells) for _, cells in rows[start:]}) == 1:  # the last column may be mostly empty
            self.width = max(self.width, *(_width(cells) for _, cells in rows[start:]))
        self.header = _fitted(names, self.width) if names else []
        self.skipped = [number for number, _ in rows[:start] if number != line]
        self.last_skipped = rows[start - 1][0] if start else 0
        self.head = [_fitted(cells, self.width) for _, cells in rows[start:]]

    @cached_property
    def names(self) -> list[str]:
        return [plain(name) for name in self.header]

    @property
    def notes(self) -> list[str]:
        return [f"Skipped as a title or units in {self.path.name}: line {some(self.skipped)}."] if self.skipped else []

    @cached_property
    def cells(self) -> pa.Table:
        """Without the rows that are empty."""
        table = self._parsed()
        columns = [compute.utf8_trim_whitespace(column) for column in table.columns[: self.width]]
        filled = compute.not_equal(columns[0], "")
        for column in columns[1:] if not compute.all(filled).as_py() else ():
            filled = compute.or_(filled, compute.not_equal(column, ""))
        return pa.table(columns, names=list(map(str, range(self.width)))).filter(filled)

    @cached_property
    def _columns(self) -> list[Column]:
        return [Column(self, index) for index in range(self.width)]

    def column(self, index: int) -> Column:
        return self._columns[index]

    def name(self, column: int) -> str:
        return (self.header and self.header[column]) or str(column)

    def at(self, row: int, column: int | None = None) -> str:
        return next(islice(self.places(), row, None)) + ("" if column is None else f", column {self.name(column)}")

    def find(self, choice: int | str) -> int:
        """The column that a user has named, or numbered from 0."""
        if isinstance(choice, int) and -self.width <= choice < self.width:
            return choice % self.width
        for names, name in ((self.header, str(choice)), (self.names, plain(str(choice)))):
            if name in names:
                return names.index(name)
        advice = suggest(choice, self.header[:200]) if self.header else "No header was found, so give a number from 0."
        raise UsageError(f"{self.path} has no column {choice}. {advice}")

    def places(self) -> Iterator[str]:
        return (f"{self.path}, line {line}" for line, _ in self._rows(self.separator) if line > self.last_skipped)

    def _parsed(self) -> pa.Table:
        names = list(map(str, range(self.width)))
        if self.separator != " ":
            try:
                table = arrow_csv.read_csv(
                    self.path,
                    read_options=arrow_csv.ReadOptions(
                        column_names=names, skip_rows=self.last_skipped, block_size=2**24
                    ),
                    parse_options=arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                    convert_options=arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
                if not any(compute.any(compute.starts_with(column, ' "')).as_py() for column in table.columns):
                    return table
            except pa.ArrowInvalid:
                pass
        # Python's reader is slower, but bears runs of spaces and stray separators, and tells a broken row's line.
        rows, batches = self._whole_rows(), []
        while batch := list(islice(rows, max(2**18 // self.width, 1))):
            batches.append(pa.table([pa.array(cells) for cells in zip(*batch, strict=True)], names=names))
        return pa.concat_tables(batches)

    def _whole_rows(self) -> Iterator[list[str]]:
        for line, cells in self._rows(self.separator):
            if line > self.last_skipped:
                if len(cells) < self.width or _filled(cells[self.width :]):
                    raise UsageError(
                        f"{self.path}, line {line} has {_width(cells)} values, but others have {self.width}."
                    )
                yield cells[: self.width]

    def _rows(self, separator: str, strict: bool = True) -> Iterator[Row]:
        with reading(self.path), self.path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, delimiter=separator, skipinitialspace=True)
            try:
                yield from ((rows.line_num, cells) for cells in rows if any(map(str.strip, cells)))
            except UnicodeDecodeError:
                raise NotTextError(f'{self.path} is not UTF-8 text. Save it again as "CSV UTF-8".') from None
            except csv.Error as error:
                if strict:
                    raise UsageError(
                        f"{self.path}, line {rows.line_num}: {error}. Is a quotation mark left open?"
                    ) from None


def _first_data_row(rows: list[list[str]], width: int) -> int | None:
    """The first that has numbers or images in the columns where the last rows have them."""
    last = [cells for cells in rows[len(rows) // 2 :] if len(cells) == width]
    typed = [i for i in range(width) if 2 * sum(_is_value(cells[i]) for cells in last) > len(last)]
    full = [number for number, cells in enumerate(rows) if _filled(cells) > width / 2]
    header = full[0] if full and _is_header(rows[full[0]], last) else None
    candidates = [(number, cells) for number, cells in enumerate(rows) if len(cells) == width and number != header]
    if not typed:
        return _first_row_of_words(rows, candidates, width)
    for number, cells in candidates:
        values = sum(_is_value(cells[i]) for i in typed)
        gaps = sum(cells[i].strip().casefold() in GAPS for i in typed)
        if values and 2 * (values + gaps) > len(typed) and _filled(cells) > min(width - 1, 1):
            return number
        below_header = bool(full) and number > full[0] and _filled(rows[number - 1]) >= width - 1
        if values + gaps == len(typed) and number > 0 and (below_header or number in full):  # however many its gaps
            return number
    return None


def _first_row_of_words(rows: list[list[str]], candidates: list[Row], width: int) -> int | None:
    """A word of the data recurs in its column, and a header's does not."""
    for number, cells in candidates:
        recurs = any(
            cell.strip() and cell == other
            for later in rows[number + 1 :]
            for cell, other in zip(cells, later, strict=False)
        )
        if recurs and _filled(cells) > width / 2:
            above = [at for at in range(number) if _filled(rows[at]) > width / 2]
            return above[0] + 1 if above else number
    return 1 if len(rows) > 1 else None


def _header_row(above: list[Row], width: int) -> Row:
    """Of the rows above the data. A title fills few cells, and a row of units no more than the header before it."""
    full = [row for row in above if _filled(row[1]) > max(width / 2, min(width - 1, 1))]
    if len(full) > 1 and _filled(full[-2][1]) >= max(_filled(full[-1][1]), width - 1, 3):
        return full[-2]
    return full[-1] if full else (0, [])


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_image(cell.strip())


def _is_header(cells: list[str], data: list[list[str]]) -> bool:
    """Though it has numbers: years or wavelengths beside `label`, or the count by which pandas names columns."""
    numbers = {index: cell.strip() for index, cell in enumerate(cells) if is_number(cell)}
    counting = any([*numbers.values()] == [str(first + step) for step in range(len(numbers))] for first in (0, 1))
    fractions = sum(all("." in row[index] for row in data) for index in numbers if index < len(data[0])) if data else 0
    return "label" in map(plain, cells) or (counting and (len(numbers) > 7 or fractions > 1))


def _fitted(cells: list[str], width: int) -> list[str]:
    return [cell.strip() for cell in cells[:width]] + [""] * (width - len(cells))


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(_width(cells) for _, cells in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)
