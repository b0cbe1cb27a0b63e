"""Labelled samples, and the ways to divide them. Every division is stratified and follows its own seed."""

import hashlib
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from eralab.errors import UsageError

HELD_OUT = 10  # a split that the source lacks takes one training sample in this many


class Split:
    """`inputs` is (samples, channels, *spatial axes) or (samples, features); `labels` holds class indices.

    A uint8 input is taken to range from 0 to 255. A subset shares its parent's array and copies no input.
    """

    def __init__(self, inputs: ArrayLike | Tensor, labels: ArrayLike | Tensor) -> None:
        self.inputs, self.labels = torch.as_tensor(inputs), torch.as_tensor(labels)
        if self.inputs.ndim < 2 or self.labels.shape != self.inputs.shape[:1] or not len(self):
            raise ValueError(
                "a split needs at least one sample and one label for each, "
                f"but has inputs of shape {tuple(self.inputs.shape)} and labels of shape {tuple(self.labels.shape)}."
            )
        if not self.labels.eq(self.labels.long()).all():
            raise ValueError("labels must be whole numbers: each is an index into the class names.")
        if self.inputs.dtype != torch.uint8:
            self.inputs = self.inputs.float()
            if not self.inputs.isfinite().all():
                raise ValueError("the inputs hold NaN or infinity.")
        self.labels = self.labels.long()
        self.rows = torch.arange(len(self))

    def __len__(self) -> int:
        return len(self.labels)

    def gather(self, positions: Tensor | slice) -> tuple[Tensor, Tensor]:
        return self.inputs.index_select(0, self.rows[positions]), self.labels[positions]

    def chunks(self) -> Iterator[Tensor]:
        """The inputs in order, about a million numbers at a time."""
        for rows in self.rows.split(max(2**20 // self.inputs[0].numel(), 1)):
            yield self.inputs.index_select(0, rows)

    def subset(self, chosen: Tensor) -> "Split":
        subset = copy(self)
        subset.rows, subset.labels = self.rows[chosen], self.labels[chosen]
        return subset

    def to(self, device: torch.device) -> "Split":
        moved = copy(self)
        moved.inputs, moved.rows, moved.labels = (part.to(device) for part in (self.inputs, self.rows, self.labels))
        return moved

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(tuple(self.inputs.shape[1:])).encode())
        digest.update(self.labels.numpy().tobytes())
        for chunk in self.chunks():
            digest.update(chunk.contiguous().numpy().data)
        return digest.hexdigest()[:16]

    def moments(self) -> tuple[list[float], list[float]]:
        """Each channel's mean and standard deviation; 1 where it never varies."""
        first = self.inputs[self.rows[0]].reshape(self.inputs.shape[1], -1)[:, :1].double()
        sums = torch.zeros(2, len(first), dtype=torch.float64)
        for chunk in self.chunks():
            # Measuring from one real value avoids cancellation when the mean dwarfs the spread.
            values = chunk.reshape(len(chunk), len(first), -1).double().sub_(first)
            sums[0] += values.sum((0, 2))
            sums[1] += values.square_().sum((0, 2))
        mean, square = sums / (len(self) * self.inputs[0, 0].numel())
        std = (square - mean**2).sqrt()
        return (mean + first[:, 0]).tolist(), std.where(std > 0, 1.0).tolist()

    def shuffled_by_class(self, seed: int) -> Tensor:
        """Positions sorted by class, and in random order within each."""
        # NumPy promises that RandomState's stream never changes, so a split survives upgrades.
        order = torch.from_numpy(np.random.RandomState(seed).permutation(len(self)))
        return order[self.labels[order].argsort(stable=True)]

    def fold(self, folds: int, fold: int, seed: int) -> tuple["Split", "Split"]:
        """The rest, and one of `folds` parts that differ by at most one sample of any class."""
        if len(self) < folds:
            raise UsageError(f"{len(self)} training samples are too few to hold one in {folds} out.")
        held = torch.zeros(len(self), dtype=torch.bool)
        held[self.shuffled_by_class(seed)[fold::folds]] = True
        return self.subset(~held), self.subset(held)

    def fraction(self, part: float, seed: int) -> "Split":
        """That part of each class, and at least one sample of it. A smaller part lies inside a larger one."""
        classes = self.shuffled_by_class(seed).split(self.labels.bincount().tolist())
        return self.subset(torch.cat([ones[: max(round(part * len(ones)), 1)] for ones in classes]).sort().values)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """What a source returns. `classes[i]` names label i."""

    train: Split
    val: Split | None = None
    test: Split | None = None
    classes: Sequence[str]

    def __post_init__(self) -> None:
        if len(self.classes) < 2:
            raise ValueError(f"a classifier needs at least two classes, but there are {len(self.classes)}.")
        for name, split in self.splits.items():
            low, high = int(split.labels.min()), int(split.labels.max())
            if low < 0 or high >= len(self.classes):
                raise ValueError(f"{name} labels run from {low} to {high}, but there are {len(self.classes)} classes.")
            kind, expected = ((tuple(s.inputs.shape[1:]), s.inputs.dtype) for s in (split, self.train))
            if kind != expected:
                raise ValueError(f"{name} inputs are {kind}, but training inputs are {expected}.")

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in ("train", "val", "test") if (split := getattr(self, name))}

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return {name: split.fingerprint() for name, split in self.splits.items()}

    def completed(self, seed: int) -> "Dataset":
        """With any missing split drawn from the training samples."""
        whole = self
        for name in ("test", "val"):
            if name not in whole.splits:
                rest, held = whole.train.fold(HELD_OUT, 0, seed)
                whole = replace(whole, **{"train": rest, name: held})  # type: ignore[arg-type]
        return whole

    def cross_validated(self, folds: int, fold: int, seed: int) -> "Dataset":
        """With training and validation samples pooled, and one fold of them held out."""
        train, val = self._pooled.fold(folds, fold, seed)
        return replace(self, train=train, val=val)

    @cached_property
    def _pooled(self) -> Split:
        parts = [self.splits[name].gather(slice(None)) for name in ("train", "val")]
        return Split(*(torch.cat(pair) for pair in zip(*parts, strict=True)))
