"""What a table's columns look like: the label, pixels or a signal. Where it is not plain, we ask."""

import math
import re
from collections.abc import Sequence

import numpy as np

from eralab.data.readers.base import PIXEL, are_on_one_scale, are_smooth, some
from eralab.data.readers.table import Table
from eralab.errors import UsageError

LABELS = ("label", "labels", "target")
VAGUE_LABELS = ("class", "category", "kind")  # which inputs are often called too
LIKELY_LABELS = (*VAGUE_LABELS, "digit", "y", "outcome", "diagnosis", "species", "survived")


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
    peak, whole = values.max(), (values == values.round()).all()
    if whole and peak > 1 and np.ptp(values) < 15:  # so few steps are ratings or counts
        return False
    if square_side(len(columns)) or (len(columns) % 3 == 0 and square_side(len(columns) // 3)):
        are_grey_levels = values.min() >= 0 and peak <= 255 and (whole or peak <= 1)
        return bool(are_grey_levels and (peak >= 200 or are_smooth(values)))
    return are_smooth(values) and are_on_one_scale(values)


def has_label_name(table: Table, index: int) -> bool:
    return bool(table.header) and _stem(table.names[index]) in (*LABELS, *LIKELY_LABELS)


def _stem(name: str) -> str:
    """Of class_id or ClassName."""
    return re.sub("(id|name)$", "", name)


def named_label(table: Table, free: Sequence[int]) -> list[int]:
    """A likely name counts only at an end, since a `class` or a `y` among the inputs is common."""
    if not table.header:
        return []
    if sure := [index for index in free if table.names[index] in LABELS]:
        return sure
    likely = [index for index in free if has_label_name(table, index)]
    if "x" in table.names and len(free) > 2:  # y is then a coordinate
        likely = [index for index in likely if table.names[index] != "y"]
    first, last = free[0], free[-1]
    if likely == [first] and 1 < len(free) < 32 and _stem(table.names[first]) in VAGUE_LABELS:
        return [first, last] if _could_be_label(table, last, most=10) else likely
    return likely if len(likely) > 1 or {*likely} & {first, last} else []


def _could_be_label(table: Table, index: int, most: float) -> bool:
    column = table.column(index)
    return (column.is_text or column.whole is not None) and 1 < column.kinds <= max(most, 2)


def likely_label(table: Table, free: Sequence[int], classes: Sequence[str] | None) -> list[int]:
    """By content. Labels are few and whole, and come first or last. A named column between them makes it a question."""
    ends = dict.fromkeys([free[0], free[-1]])
    kinds = {
        index: table.column(index).kinds
        for index in (free if table.header else ends)
        if _could_be_label(table, index, most=len(table.cells) / 2 if index in ends else 20)
    }
    if classes and (matching := [index for index in kinds if kinds[index] == len(classes)]):
        return [index for index in matching if index in ends][-1:] or matching
    words = [index for index in kinds if table.column(index).is_text]
    if words == [free[-1]] and all(count > 5 for index, count in kinds.items() if index != free[-1]):
        return words
    if not table.header and not words and len(free) < 32:  # then words between the ends are as likely
        between = [index for index in free if table.column(index).is_text and _could_be_label(table, index, 20)]
        kinds |= {index: table.column(index).kinds for index in between}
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
