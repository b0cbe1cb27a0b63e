"""Finding the table in a CSV file as people save it: its separator, its header and where it begins."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from eralab.data.readers.base import reading
from eralab.data.readers.images import is_image
from eralab.errors import UsageError

SUFFIXES = (".csv", ".tsv")
NUMBER = re.compile(r"[-+−]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")  # noqa: RUF001 (a true minus sign)
MISSING = ("", "nan", "n/a", "#n/a", "null", "?")
FILE_COLUMNS = {"file", "filename", "filepath", "path", "image", "imagename", "imagepath", "imageid", "img", "id"}


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_table(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip()))


def plain(name: str) -> str:
    """A column's name without its case, spaces and signs."""
    return re.sub(r"[\W_]", "", name.casefold())


def square_side(count: int) -> int:
    """The side of a square image with so many pixels, or 0. Fewer than 7x7 numbers are taken for features."""
    return side if (side := math.isqrt(count)) ** 2 == count and side >= 7 else 0


class Table:
    """`header` is empty if there is none, and `above` lists the lines of a title over the table."""

    def __init__(self, path: Path) -> None:
        self.path = path
        heads = {sign: list(islice(self._all_rows(sign, strict=False), 40)) for sign in ("\t", ";", ",")}
        # A comma may be a decimal point or part of a name, so it separates only if nothing else does.
        self.separator = next((sign for sign, head in heads.items() if _usual_width(head) > 1), ",")
        head = heads[self.separator]
        self.width = _usual_width(head)
        start = next((index for index, row in enumerate(head) if self._is_data(row.cells)), None)
        if start is None:  # perhaps names of images without their suffix
            named = (i + 1 for i, row in enumerate(head[:-1]) if FILE_COLUMNS & set(map(plain, row.cells)))
            start = next(named, None)
        if start is None:
            raise UsageError(f"{path} has no row of numbers or of image names, separated by commas, ; or tabs.")
        over = [row for row in head[:start] if _filled(row.cells) > max(self.width / 2, 1)]
        header = over[-1] if over else None
        self.header = [cell.strip() for cell in header.cells] if header else []
        self.width = max(self.width, _width(self.header))
        self.header = (self.header + [""] * self.width)[: self.width] if header else []
        self.names = [plain(name) for name in self.header]
        self.first = next(self._rows_from((header.line + 1) if header else head[start].line))
        self.above = [row.line for row in head[:start] if row.line < (header or self.first).line]

    def __iter__(self) -> Iterator[Row]:
        return self._rows_from(self.first.line)

    def at(self, line: int, column: int | None = None) -> str:
        name = "" if column is None else f", column {(self.header and self.header[column]) or column}"
        return f"{self.path}, line {line}{name}"

    def named(self, *names: str) -> int | None:
        """The column of the first of these plain names that the table has."""
        return next((self.names.index(name) for name in names if name in self.names), None)

    def pixels(self, columns: list[int]) -> list[int]:
        """Those named like pixel0 or 1x1, in the order of their numbers."""
        named = [index for index in columns if self.names and re.fullmatch(r"(pixel|\d+x)\d+", self.names[index])]
        return sorted(named, key=lambda index: [int(number) for number in re.findall(r"\d+", self.names[index])])

    def _is_data(self, cells: list[str]) -> bool:
        if any(is_image(cell.strip()) for cell in cells):
            return _filled(cells) > 1 or self.width == 1
        numbers = [cell.strip() for cell in cells if is_number(cell)]
        counting = len(numbers) > 7 and numbers[0] in ("0", "1") and all(map(str.isdecimal, numbers))
        if counting and all(int(b) - int(a) == 1 for a, b in pairwise(numbers)):
            return False  # pandas numbers the columns that have no name
        if "label" in map(plain, cells):
            return False  # the other columns may be named by year or wavelength
        if numbers:
            numbers += [cell for cell in cells if cell.strip() and cell.strip().casefold() in (*MISSING, "na")]
        return len(numbers) >= max(self.width / 2, 1) or len(numbers) > 2

    def _rows_from(self, line: int) -> Iterator[Row]:
        for row in self._all_rows(self.separator):
            if row.line >= line:
                if len(row.cells) < self.width or _filled(row.cells[self.width :]):
                    raise UsageError(
                        f"{self.at(row.line)} has {_width(row.cells)} values, but others have {self.width}."
                    )
                yield row

    def _all_rows(self, separator: str, strict: bool = True) -> Iterator[Row]:
        with reading(self.path), self.path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, delimiter=separator, skipinitialspace=True)
            try:
                for cells in rows:
                    if any(map(str.strip, cells)):
                        yield Row(rows.line_num, cells)
            except UnicodeDecodeError:
                raise UsageError(f'{self.path} is not UTF-8 text. Save it again as "CSV UTF-8".') from None
            except csv.Error as error:
                if strict:
                    raise UsageError(f"{self.at(rows.line_num)}: {error}. Is a quotation mark left open?") from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell.strip()), default=0)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(_width(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)
