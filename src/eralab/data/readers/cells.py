"""One column's cells as numbers or as categories."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from eralab.data.readers.base import GAPS, NUMBER, Array, category, code
from eralab.errors import UsageError

DOUBTFUL = {"\t": ",", " ": ",", ";": ",."}  # under each separator, the marks that may also group thousands
GROUPED = r"\D?[1-9][0-9]{0,2}[.,][0-9]{3}"
DECORATED = r"[-+(]?[$€£¥]? ?-?[0-9][0-9.,'\x{a0}\x{202f} ]*[%$€£¥)]?"  # such as $1,200 and 12%
MEASURED = r"-?[0-9]*[.,][0-9]+( ?[\pL°/]{1,5})?|-?[0-9]+ [\pL°/]{1,5}"
DATE = r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}"
DASHES = ("-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")  # gaps, but only among numbers


class Column:
    def __init__(self, table: Any, index: int) -> None:
        self.table, self.index, self.cells = table, index, table.cells.column(index)

    @cached_property
    def distinct(self) -> tuple[list[str], Array]:
        """The different texts, and for each row which of them it has."""
        encoded = self.cells.combine_chunks().dictionary_encode()
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()

    @cached_property
    def filled(self) -> Array:
        filled = ~np.asarray(compute.is_in(compute.utf8_lower(self.cells), pa.array(GAPS)))
        dashes = np.asarray(compute.is_in(self.cells, pa.array(DASHES)))
        if dashes.any() and (self._match(NUMBER) | dashes)[filled].all():
            filled &= ~dashes
        return filled

    @cached_property
    def kinds(self) -> int:
        return len(compute.unique(self.cells.filter(self.filled)))

    @cached_property
    def is_text(self) -> bool:
        """A few words among numbers are mistakes, unless they are a category like the others, such as 3+."""
        if self._clean() is not None:
            return False
        filled = int(self.filled.sum())
        if self.kinds > 12 and 2 * self._match(MEASURED).sum() > filled:  # with units, or with some <0.1
            return False
        odd = int((self.filled & ~self._match(f"{DECORATED}|{NUMBER}") | self._match(DATE)).sum())
        return odd > 0.1 * filled + 1 or odd == filled > 0 or (odd > 2 and self.kinds <= 12)

    @cached_property
    def whole(self) -> Array | None:
        """The numbers, if all are whole."""
        if self.is_text or (self._clean() is None and not self._match(NUMBER)[self.filled].all()):
            return None
        values = self.numbers()[self.filled]
        return values if (values == values.round()).all() else None

    def numbers(self, gaps: bool = True) -> Array:
        """With NaN for a gap."""
        if (clean := self._clean()) is not None and (gaps or not np.isnan(clean).any()):
            return clean
        good = self._match(NUMBER)
        if self.table.separator == ",":
            good &= ~self._match(".*,.*")
        if (bad := ~good & self.filled if gaps else ~good).any():
            cell = self.cells[row := int(bad.argmax())].as_py()
            raise UsageError(
                f"{self.table.at(row, self.index)}: {cell!r} is not a number. Mend it, or use data.ignore."
            )
        for mark in DOUBTFUL.get(self.table.separator, ""):
            marked = self._match(f".*[{mark}].*")
            if marked.any() and self._match(GROUPED)[marked].all() and not self._is_decimal(mark):
                cell = self.cells[row := int(marked.argmax())].as_py()
                raise UsageError(
                    f"{self.table.at(row, self.index)}: is {cell} a fraction or thousands? "
                    "Save the table with commas between its cells, decimal points, and no mark for thousands."
                )
        text = compute.replace_substring(compute.replace_substring(self.cells, ",", "."), "\N{MINUS SIGN}", "-")
        return np.asarray(compute.if_else(good, text, "nan").cast(pa.float64()))

    def codes(self) -> Array:
        """A number for each text, which is the same in any file."""
        texts, rows = self.distinct
        return np.array([code(category(text)) for text in texts])[rows]

    def _clean(self) -> Array | None:
        """The numbers, if Arrow can read them with no pattern's help, which is several times quicker."""
        values = _floats(self.cells)
        if values is None and not self.filled.all():
            values = _floats(compute.if_else(self.filled, self.cells, "nan"))
        if values is None or np.isinf(values).any() or (self.table.separator == ";" and self._match(GROUPED).any()):
            return None
        return values

    def _match(self, pattern: str) -> Array:
        return np.asarray(compute.match_substring_regex(self.cells, f"^(?:{pattern})$"))

    def _is_decimal(self, mark: str) -> bool:
        """One number such as 0,125 or 3,14, in any column, settles it."""
        settling = rf"^\D?(0?[{mark}][0-9]+|[0-9]{{4,}}[{mark}][0-9]+|[0-9]+[{mark}]([0-9]{{1,2}}|[0-9]{{4,}}))$"
        return any(
            compute.any(compute.match_substring_regex(one, settling)).as_py() for one in self.table.cells.columns
        )


def _floats(cells: Any) -> Array | None:
    try:
        return np.asarray(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
