"""From a table's columns to a network's inputs, by what its training rows alone hold. It is stored as plain data."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eralab.data.readers.base import Array, code

MOST_CATEGORIES = 100  # of a column; rarer ones count as unseen

# For each column its `name`, and either its `categories`, or the `fill` of a gap and the `centre` to subtract.
Encoding = list[dict[str, Any]]


def fit(rows: Array, names: Sequence[str], text: Sequence[bool], words: Iterable[str]) -> Encoding:
    spelled, encoding = {code(word): word for word in words}, Encoding()
    for name, is_text, values in zip(names, text, rows.T, strict=True):
        if is_text:
            codes, counts = np.unique(values, return_counts=True)
            common = codes[np.argsort(-counts, stable=True)[:MOST_CATEGORIES]]
            encoding.append({"name": name, "categories": sorted(spelled[one] for one in common)})
            continue
        known = values[~np.isnan(values)]
        median, spread = (float(np.median(known)), known.std()) if len(known) else (0.0, 0.0)
        # float32 would round away the differences between values that are far from 0, such as timestamps.
        encoding.append({"name": name, "fill": median, "centre": median if abs(median) > 1000 * spread > 0 else 0.0})
    return encoding


def indexed(rows: Array, encoding: Encoding) -> Tensor:
    """With each category's code turned into its place in the column's list, or into -1."""
    rows = rows.copy()
    for values, column in zip(rows.T, encoding, strict=True):
        if "categories" in column:
            places = {code(text): place for place, text in enumerate(column["categories"])}
            codes, which = np.unique(values, return_inverse=True)
            values[:] = np.array([places.get(one, -1) for one in codes])[which]
    return torch.from_numpy(rows)


def encode(rows: Tensor, encoding: Encoding) -> Tensor:
    """From `indexed` rows: the numbers, and then the categories one-hot. An unseen one is all zeros."""
    numeric = [place for place, column in enumerate(encoding) if "fill" in column]
    fill, centre = (rows.new_tensor([encoding[place][key] for place in numeric]) for key in ("fill", "centre"))
    pieces = [torch.where(rows[:, numeric].isnan(), fill, rows[:, numeric]) - centre] if numeric else []
    for place, column in enumerate(encoding):
        if "categories" in column:
            pieces.append(rows[:, place, None] == rows.new_tensor(range(len(column["categories"]))))
    return torch.cat([piece.float() for piece in pieces], 1)


def decode(inputs: Tensor, encoding: Encoding) -> Tensor:
    """The inverse of `encode`, with gaps filled."""
    widths = [len(column["categories"]) for column in encoding if "categories" in column]
    numbers, *one_hot = inputs.split([len(encoding) - len(widths), *widths], 1)
    numeric, text = iter(numbers.double().T), (torch.where(one.amax(1) > 0.5, one.argmax(1), -1) for one in one_hot)
    columns = [next(numeric) + column["centre"] if "fill" in column else next(text).double() for column in encoding]
    return torch.stack(columns, 1)
