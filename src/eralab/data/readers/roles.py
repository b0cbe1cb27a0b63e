"""What a table's columns look like: identifiers, the label, pixels or a signal. Where it is not plain, we ask."""

import math
import re
from collections.abc import Sequence

import numpy as np

from eralab.data.readers.base import PIXEL, some, words_of
from eralab.data.readers.table import Table
from eralab.errors import UsageError

SUBJECTS = "patient|subject|subj|participant|person|individual|speaker|writer|user|customer|member|animal|mouse|donor"
THINGS = f"{SUBJECTS}|sample|record|row|case|study|image|lesion|session|visit|passenger|serial|account|order|trial"
LABELS = ("label", "labels", "target")
LIKELY_LABELS = ("class", "classname", "category", "digit", "y", "outcome", "diagnosis", "species", "kind", "survived")


def identifies(table: Table, index: int, by_value: bool) -> bool:
    """Whether a column names rows or subjects, as its name tells or, `by_value`, its cells."""
    column, name, rows = table.column(index), table.names[index] if table.header else "", len(table.cells)
    if name in (*LABELS, *LIKELY_LABELS):
        return False
    if not column.is_text and column.whole is None:
        return False
    if re.fullmatch(f"({SUBJECTS})(name)?|({THINGS})(id|no|nr|num|number|code|codenumber)|u?u?id|guid|mrn", name):
        return True
    if table.header and index == 0 and re.fullmatch(r"(unnamed|indexlevel)?0?|index|idx|row|rownames?|no|sn", name):
        return column.kinds == rows
    if table.header and "id" in words_of(table.header[index]):
        return column.kinds >= min(10, rows)  # with fewer values it is a category, as site_id is
    if not by_value:
        return False
    if column.is_text:  # many different texts, each in few rows
        return column.kinds > max(min(50, rows / 2), 10) and column.filled.sum() < 20 * column.kinds
    values = column.whole
    assert values is not None
    # Numbers that never repeat, and that rise throughout or fill their range.
    return column.kinds == rows >= 50 and bool((np.diff(values) > 0).all() or np.ptp(values) < 2 * rows)


def grouping(table: Table, identifiers: Sequence[int]) -> int | None:
    """Of those whose values repeat, the coarsest: a patient's visits are inside the patient."""
    repeating = [column for column in map(table.column, identifiers) if 3 <= column.kinds < column.filled.sum()]
    return min(repeating, key=lambda column: column.kinds + (~column.filled).sum()).index if repeating else None


def are_one_hot(table: Table, columns: Sequence[int]) -> bool:
    return len(columns) > 1 and all({*table.column(index).distinct[0]} <= {"0", "1", "0.0", "1.0"} for index in columns)


def pixels(table: Table, columns: Sequence[int]) -> list[int]:
    """Those named like pixel0 or 1x1, in the order of their numbers."""
    named = [index for index in columns if table.header and re.fullmatch(PIXEL, table.names[index])]
    return sorted(named, key=lambda index: [int(number) for number in re.findall(r"\d+", table.names[index])])


def square_side(count: int) -> int:
    """The side of a square image with so many pixels, or 0. Fewer than 7x7 numbers are taken for features."""
    return side if (side := math.isqrt(count)) ** 2 == count and side >= 7 else 0


def are_one_sample(table: Table, columns: Sequence[int]) -> bool:
    """Whether they are plainly pixels, or samples in time: many, without names of their own, and on one scale."""
    if len(columns) < 32 or len({re.sub(r"\d", "", table.names[index]) for index in columns if table.header}) > 1:
        return False
    if any(table.column(index).is_text for index in columns):
        return False
    step = max(len(table.cells) // 500, 1)
    values = np.stack([table.column(index).numbers()[::step] for index in columns], 1)
    if square_side(len(columns)) or (len(columns) % 3 == 0 and square_side(len(columns) // 3)):
        return bool(((values >= 0) & (values <= 255)).all() and (values.max() <= 1 or (values == values.round()).all()))
    spreads, changes = values.var(0), np.diff(values, axis=1).var(0)
    # A signal's neighbours are alike, and no part of it is twenty times as wide as the rest.
    return bool(changes.sum() < spreads.sum() and spreads.max() < 400 * np.median(spreads))


def named_label(table: Table, free: Sequence[int]) -> list[int]:
    """A likely name counts only at an end, since a `class` or a `y` among the inputs is common."""
    if not table.header:
        return []
    if sure := [index for index in free if table.names[index] in LABELS]:
        return sure
    likely = [index for index in free if table.names[index] in LIKELY_LABELS]
    if "x" in table.names and len(free) > 2:  # y is then a coordinate
        likely = [index for index in likely if table.names[index] != "y"]
    return likely if len(likely) > 1 or {*likely} & {free[0], free[-1]} else []


def likely_label(table: Table, free: Sequence[int], classes: Sequence[str] | None) -> list[int]:
    """By content. Labels are few and whole, and come first or last. A named column between them makes it a question."""
    ends, kinds = dict.fromkeys([free[0], free[-1]]), {}
    for index in free if table.header else ends:
        column = table.column(index)
        most = len(column.cells) / 2 if index in ends else 20
        if (column.is_text or column.whole is not None) and 1 < column.kinds <= max(most, 2):
            kinds[index] = column.kinds
    if classes and (matching := [index for index in kinds if kinds[index] == len(classes)]):
        return [index for index in matching if index in ends][-1:] or matching
    words = [index for index in kinds if table.column(index).is_text]
    if len(words) == 1 and words[0] == free[-1] and list(kinds.values()).count(2) == (kinds[words[0]] == 2):
        return words
    if len(kinds) == 2 and (beside := [one for one in kinds if are_one_sample(table, [i for i in free if i != one])]):
        # A corner pixel is nearly constant, or takes almost any value.
        usual = [
            index for index in beside if np.bincount(table.column(index).distinct[1]).max() < 0.9 * len(table.cells)
        ]
        return [index for index in usual if kinds[index] < 3 * min(kinds[one] for one in usual)] or beside
    if len(kinds) == 1 and not any(index in ends and kinds[index] <= 50 for index in kinds):
        raise question(table, list(kinds))
    return list(kinds)


def question(table: Table, candidates: Sequence[int]) -> UsageError:
    described = [f"{table.name(index)} ({table.column(index).kinds:,} values)" for index in candidates]
    return UsageError(
        f"{table.path}: which column is the label? It could be {some(described, 8)}.\n"
        "Set data.label to its name or to its number, from 0, or call the column `label`."
    )
