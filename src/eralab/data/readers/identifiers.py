"""Columns that name rows or subjects. As inputs they leak the label, and a subject's rows must share a split."""

import re
from collections.abc import Sequence

import numpy as np

from eralab.data.readers.base import some, words_of
from eralab.data.readers.cells import Column
from eralab.data.readers.roles import has_label_name
from eralab.data.readers.table import Table
from eralab.errors import UsageError

SUBJECTS = "patient|u?subj|subject|participant|individual|speaker|writer|donor|mouse|rat"
PEOPLE = f"{SUBJECTS}|sub|pt|pat|person|user|customer|client|member|student|employee|animal"  # or a category
THINGS = f"{PEOPLE}|sample|record|row|case|study|image|lesion|session|visit|passenger|serial|account|order|trial"
ENDINGS = "id|identifier|no|nr|nbr|num|number|code|codenumber|key"
SHORT = "(?!grid|bid|mid)([^aeiou]{1,3}|e)id|mrn"  # such as PID and eid


def identifies(table: Table, index: int, by_value: bool) -> bool:
    """As the column's name tells or, `by_value`, its cells."""
    column = table.column(index)
    if has_label_name(table, index) or not (column.is_text or column.whole is not None):
        return False
    return _by_name(table, index) or (by_value and _by_value(table, index))


def _by_name(table: Table, index: int) -> bool:
    if not table.header:
        return False
    name, kinds, rows = table.names[index], table.column(index).kinds, len(table.cells)
    if re.fullmatch(f"({THINGS})({ENDINGS})|u?u?id|guid", name):
        return True
    if re.fullmatch(f"({SUBJECTS})(name)?", name):
        return kinds >= min(3, rows)
    if re.fullmatch("index|idx|level0|row|rownames?|no|sn", name):
        return kinds == rows
    is_index = bool(re.fullmatch(r"(unnamed|indexlevel)\d+", name)) or (index == 0 and not name)  # of pandas or R
    has_id = bool({"id", "uid", "identifier"} & {*words_of(table.header[index])})
    if is_index or has_id or re.fullmatch(f"({PEOPLE})(name)?|name|{SHORT}", name):
        return kinds >= min(10, rows)  # with fewer values it is a category, as site_id is
    return False


def _by_value(table: Table, index: int) -> bool:
    column, rows = table.column(index), len(table.cells)
    if column.is_text:
        hardly_repeats = column.kinds > max(min(50, rows / 2), 10) and column.filled.sum() < 20 * column.kinds
        stems = {re.sub(r"\d", "", text) for text in column.distinct[0][:1000]} - {""}
        numbered = column.kinds >= 20 and len(stems) == 1 and any(map(str.isalpha, stems.pop()))  # S1, S2, ...
        return bool(hardly_repeats or numbered)
    values = column.whole
    assert values is not None
    if not table.header and index == 0 and column.kinds > rows / 2 >= 25 and np.median(values) >= 1e5:
        return True  # long serial numbers, with which many of UCI's tables begin
    # Numbers that never repeat, and that rise throughout or fill their range.
    return column.kinds == rows >= 50 and bool((np.diff(values) > 0).all() or np.ptp(values) < 2 * rows)


def is_unnamed_subject(table: Table, index: int, label: int) -> bool:
    """Whatever its name: each of many values fills one block of rows, and a block has one class."""
    column = table.column(index)
    if not (column.is_text or column.whole is not None) or not 20 <= column.kinds <= len(column.cells) / 2:
        return False
    blocks = np.count_nonzero(np.diff(column.distinct[1])) + 1
    return blocks == column.kinds and _lies_inside(column, table.column(label))


def could_be_classes(table: Table, index: int) -> bool:
    """Many breeds, each in a few rows, look like many subjects."""
    doubtful = bool(table.header) and (table.names[index] == "name" or not _by_name(table, index))
    return doubtful and table.column(index).kinds <= len(table.cells) / 2


def grouping(table: Table, identifiers: Sequence[int]) -> int | None:
    """Of those whose values repeat: a subject, else one known by its name, else any. Of several, the coarsest."""
    repeating = [column for column in map(table.column, identifiers) if 3 <= column.kinds < column.filled.sum()]
    named = [column for column in repeating if _by_name(table, column.index)]
    subjects = [column for column in named if re.match(f"({PEOPLE})({ENDINGS}|name|$)", table.names[column.index])]
    if not (candidates := subjects or named or repeating):
        return None
    coarsest = min(candidates, key=lambda column: column.kinds + (~column.filled).sum())
    if named and not all(_lies_inside(column, coarsest) for column in candidates):
        names = some([table.name(column.index) for column in candidates], 8)
        raise UsageError(
            f"{table.path}: whose rows must stay in one split? It could be {names}.\nSet data.group to one, or to null."
        )
    return coarsest.index


def _lies_inside(fine: Column, coarse: Column) -> bool:
    """Whether each value of the first goes with only one of the second, as a lesion belongs to one patient."""
    both = fine.filled & coarse.filled
    own, others = fine.distinct[1][both].astype(np.int64), coarse.distinct[1][both]
    return len(np.unique(own * len(coarse.distinct[0]) + others)) == len(np.unique(own))
