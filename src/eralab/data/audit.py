"""What to know of a user's data before trusting a score on it. Leaks are sought in training samples alone."""

import numpy as np

from eralab.data.encoding import MOST_CATEGORIES, Encoding
from eralab.data.readers.base import Array, some
from eralab.data.splits import Dataset

NEARLY_PERFECT = 0.98


def class_lines(dataset: Dataset) -> list[str]:
    counts = dataset.train.labels.bincount(minlength=len(dataset.classes)).tolist()
    listed = [f"{name} {count:,}" for name, count in zip(dataset.classes, counts, strict=True)]
    lines, commonest = [f"Training samples by class: {some(listed, 12)}."], counts.index(max(counts))
    if dataset.val:
        chance = float((dataset.val.labels == commonest).double().mean())
        lines.append(f"Always guessing {dataset.classes[commonest]} scores {chance:.1%} on validation.")
    return lines


def gap_lines(rows: Array, encoding: Encoding) -> list[str]:
    gaps = [
        f"{column['name']} {count:,}" for column, count in zip(encoding, np.isnan(rows).sum(0), strict=True) if count
    ]
    return [f"Gaps in training rows, filled with their median: {some(gaps, 8)}."] if gaps else []


def unseen_lines(indexed: Array, encoding: Encoding) -> list[str]:
    """A file that spells its categories otherwise would get poor answers without a word."""
    return [
        f"Most values of {column['name']} are none of training's: {some(column['categories'], 6)}."
        for column, values in zip(encoding, indexed.T, strict=True)
        if "categories" in column and len(column["categories"]) < MOST_CATEGORIES and (values < 0).mean() > 0.5
    ]


def leaks(rows: Array, labels: Array, encoding: Encoding) -> list[str]:
    """Columns by whose value alone, looked up in half of the rows, the other half's classes are nearly all right."""
    chosen = np.random.RandomState(0).permutation(len(rows))[:20_000]
    known, asked, found = chosen[::2], chosen[1::2], []
    if len(asked) < 10:
        return []
    sizes = np.bincount(labels[asked])
    for column, values in zip(encoding, rows.T, strict=True):
        ordered = known[np.argsort(values[known], stable=True)]
        neighbours = ordered[np.searchsorted(values[ordered], values[asked]).clip(max=len(ordered) - 1)]
        right = np.bincount(labels[asked], labels[neighbours] == labels[asked])
        if (right[sizes > 0] / sizes[sizes > 0]).mean() >= NEARLY_PERFECT:
            found.append(column["name"])
    return [
        f"{name} alone predicts the label almost perfectly. If that is a leak, use data.ignore." for name in found[:5]
    ]
