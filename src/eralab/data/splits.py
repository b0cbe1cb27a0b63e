"""Labelled samples, and the ways to divide them. Every division is stratified and follows its own seed."""

import hashlib
import random
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from eralab.data.readers.base import Framing, Layout
from eralab.errors import UsageError

HELD_OUT = 10  # a split that the source lacks takes one training sample in this many
MEASURED = 2**26  # the mean and deviation come from at most about this many numbers, spread over the split


class Split:
    """`inputs` is (samples, channels, *spatial axes) or (samples, features); `labels` holds class indices.

    A uint8 input is taken to range from 0 to 255. A subset shares its parent's array and copies no input.
    `digests` identify the inputs. Whoever has kept them from before spares the split a pass over its array.
    `raw` inputs are a table's rows before they are encoded: float64, with NaN for a gap.
    """

    def __init__(
        self,
        inputs: ArrayLike | Tensor,
        labels: ArrayLike | Tensor,
        digests: ArrayLike | None = None,
        raw: bool = False,
    ) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # nothing here writes to it
            self.inputs, self.labels = torch.as_tensor(inputs), torch.as_tensor(labels)
        if self.inputs.ndim < 2 or self.labels.shape != self.inputs.shape[:1] or not len(self):
            raise ValueError(
                "a split needs at least one sample and one label for each, "
                f"but has inputs of shape {tuple(self.inputs.shape)} and labels of shape {tuple(self.labels.shape)}."
            )
        if not self.labels.eq(self.labels.long()).all():
            raise ValueError("labels must be whole numbers: each is an index into the class names.")
        if self.inputs.dtype != torch.uint8 and not raw:
            self.inputs = self.inputs.float()
        self.labels = self.labels.long()
        self.rows = torch.arange(len(self))
        self.origins = self.rows  # each sample's place in its source, even once its input has been copied
        self.names: NDArray[np.bytes_] | None = None  # by origin
        self.groups: Tensor | None = None  # samples with the same number stay together; -1 is no group
        self.digests = joined(map(_digests, self.chunks()))[0] if digests is None else torch.as_tensor(digests)

    def __len__(self) -> int:
        return len(self.labels)

    def gather(self, positions: Tensor | slice) -> tuple[Tensor, Tensor]:
        return self.inputs.index_select(0, self.rows[positions]), self.labels[positions]

    def fetch(self, batches: Sequence[Tensor], device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
        """Each batch of positions, on the device. For another device, a thread reads one batch ahead."""
        if self.labels.device.type == device.type:
            yield from map(self.gather, batches)
            return
        pinned = device.type == "cuda"  # which lets the copy run while the GPU works

        def read(positions: Tensor) -> list[Tensor]:
            with torch.cuda.device(device if pinned else -1):  # a new thread would leave a context on GPU 0
                return [part.pin_memory() if pinned else part for part in self.gather(positions)]

        with ThreadPoolExecutor(1) as reader:
            for inputs, labels in reader.map(read, batches, buffersize=1):
                yield inputs.to(device, non_blocking=pinned), labels.to(device, non_blocking=pinned)

    def sample_names(self) -> list[Any]:
        """Where the source gives none, the samples' numbers in it."""
        if self.names is None:
            return self.origins.tolist()
        return [name.decode() for name in self.names[self.origins.numpy()].tolist()]

    def spread(self, most: int) -> Split:
        """Evenly spaced samples."""
        return self if len(self) <= most else self.subset(torch.linspace(0, len(self) - 1, most).long())

    def chunks(self) -> Iterator[Tensor]:
        """The inputs in order, about a million numbers at a time."""
        for rows in self.rows.split(max(2**20 // self.inputs[0].numel(), 1)):
            yield self.inputs.index_select(0, rows)

    def subset(self, chosen: Tensor) -> Split:
        subset = copy(self)
        subset.rows, subset.labels, subset.digests = self.rows[chosen], self.labels[chosen], self.digests[chosen]
        subset.origins = self.origins[chosen]
        subset.groups = None if self.groups is None else self.groups[chosen]
        return subset

    def with_copies_grouped(self) -> Split:
        """So that identical samples stay on one side of a split, unless the data has groups of its own."""
        _, kinds, counts = self.digests.unique(return_inverse=True, return_counts=True)
        if self.groups is not None or counts.max() == 1:
            return self
        grouped = copy(self)
        grouped.groups = torch.where(counts[kinds] > 1, self.digests & (2**63 - 1), -1)
        return grouped

    def interleaved(self) -> Split:
        """With each class spread evenly, in its own order. Folders and tables of the same samples then agree."""
        by_class, counts = self.labels.argsort(stable=True), self.labels.bincount()
        ranks = torch.arange(len(self)) - (counts.cumsum(0) - counts).repeat_interleave(counts)
        return self.subset(by_class[((ranks.double() + 0.5) / counts.repeat_interleave(counts)).argsort(stable=True)])

    def to(self, device: torch.device) -> Split:
        if device.type == "cpu":
            return self
        moved = copy(self)
        moved.inputs = self.inputs.new_empty((len(self), *self.inputs.shape[1:]), device=device)
        moved.labels, done = self.labels.to(device), 0
        for chunk in self.chunks():  # so that no rank holds a second copy in the host's memory
            moved.inputs[done : done + len(chunk)].copy_(chunk)
            done += len(chunk)
        moved.rows = torch.arange(len(self), device=device)
        return moved

    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(tuple(self.inputs.shape[1:])).encode())
        digest.update(self.labels.cpu().numpy().tobytes() + self.digests.numpy().tobytes())
        return digest.hexdigest()[:16]

    def moments(self) -> tuple[list[float], list[float], float]:
        """Each channel's mean and standard deviation (1 where it never varies), and the largest magnitude."""
        some, peak = self.spread(max(MEASURED // self.inputs[0].numel(), 16)), 0.0
        first = self.inputs[self.rows[0]].reshape(self.inputs.shape[1], -1)[:, :1].double()
        sums = torch.zeros(2, len(first), dtype=torch.float64)
        for chunk in some.chunks():
            peak = max(peak, *(abs(float(end)) for end in chunk.aminmax()))
            # Measuring from one real value avoids cancellation when the mean dwarfs the spread.
            values = chunk.reshape(len(chunk), len(first), -1).double().sub_(first)
            sums[0] += values.sum((0, 2))
            sums[1] += values.square_().sum((0, 2))
        mean, square = sums / (len(some) * self.inputs[0, 0].numel())
        std = (square - mean**2).sqrt()
        return (mean + first[:, 0]).tolist(), std.where(std > 0, 1.0).tolist(), peak

    def shuffled_by_class(self, seed: int) -> Tensor:
        """Positions sorted by class, and in random order within each."""
        # NumPy promises that RandomState's stream never changes, so a split survives upgrades.
        order = torch.from_numpy(np.random.RandomState(seed).permutation(len(self)))
        return order[self.labels[order].argsort(stable=True)]

    def fold(self, folds: int, fold: int, seed: int) -> tuple[Split, Split]:
        """The rest, and one of `folds` parts that differ by at most one sample, or group, of any class."""
        places = self._dealing_order(seed)
        if places.max() + 1 < folds:
            raise UsageError(f"{int(places.max()) + 1} training {self._units} are too few to hold one in {folds} out.")
        return self.subset(places % folds != fold), self.subset(places % folds == fold)

    def hold_out(self, part: float, seed: int) -> tuple[Split, Split]:
        """The rest, and that part of each class."""
        places = self._dealing_order(seed).double()
        held = ((places + 1) * part - 1e-9).ceil() > (places * part - 1e-9).ceil()
        if held.all() or len(self) * part < 1:
            raise UsageError(f"{int(places.max()) + 1} training {self._units} are too few to hold {part:.0%} out.")
        return self.subset(~held), self.subset(held)

    @property
    def _units(self) -> str:
        return "samples" if self.groups is None else "groups"

    def _dealing_order(self, seed: int) -> Tensor:
        """Each sample's turn, when they are dealt out class by class. A group goes as one, by its rarest class."""
        if self.groups is None:
            return self.shuffled_by_class(seed).argsort()
        keys = self.groups.where(self.groups >= 0, -1 - torch.arange(len(self)))
        _, group = keys.unique(return_inverse=True)
        rare_first = self.labels.bincount()[self.labels].argsort(stable=True)
        _, firsts = np.unique(group[rare_first].numpy(), return_index=True)
        return self.subset(rare_first[torch.from_numpy(firsts)]).shuffled_by_class(seed).argsort()[group]

    def fraction(self, part: float, seed: int) -> Split:
        """That part of each class, and at least one sample of it. A smaller part lies inside a larger one."""
        classes = self.shuffled_by_class(seed).split(self.labels.bincount().tolist())
        return self.subset(torch.cat([ones[: max(round(part * len(ones)), 1)] for ones in classes]).sort().values)


class Joiner:
    """Like `torch.cat` over each place in the pieces that are added, on the CPU.

    Small tensors that outlive a batch stop glibc from reusing the batch's memory, which then grows with the data.
    """

    def __init__(self) -> None:
        self.buffers: dict[int, bytearray] = defaultdict(bytearray)
        self.rows: dict[int, int] = defaultdict(int)
        self.last: list[NDArray[Any]] = []

    def add(self, piece: Sequence[Tensor]) -> None:
        self.last = [tensor.cpu().numpy() for tensor in piece]
        for place, array in enumerate(self.last):
            self.buffers[place] += array.tobytes()
            self.rows[place] += len(array)

    def joined(self) -> list[Tensor]:
        return [
            torch.from_numpy(np.frombuffer(self.buffers[place], last.dtype).reshape(self.rows[place], *last.shape[1:]))
            for place, last in enumerate(self.last)
        ]


def joined(pieces: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    joiner = Joiner()
    for piece in pieces:
        joiner.add(piece)
    return joiner.joined()


def _digests(chunk: Tensor) -> list[Tensor]:
    if chunk.dtype == torch.float32 and not chunk.isfinite().all():
        raise ValueError("the inputs hold NaN or infinity.")
    digests = bytearray().join(hashlib.sha256(row).digest()[:8] for row in chunk.flatten(1).contiguous().numpy())
    return [torch.frombuffer(digests, dtype=torch.int64)]


def check_range(values: NDArray[Any], peak: float, where: str, other: str) -> None:
    """Pixels from 0 to 1 and pixels from 0 to 255 do not mix. `peak` is the largest value of the `other` data."""
    own = float(np.abs(values).max())
    if values.ndim > 3 and 0 < min(own, peak) <= 1 and max(own, peak) > 100:
        raise UsageError(f"{where} has values up to {own:.3g}, but {other} up to {peak:.3g}. Bring them to one scale.")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """What a source returns. `classes[i]` names label i."""

    train: Split
    val: Split | None = None
    test: Split | None = None
    classes: Sequence[str]
    handwriting: bool | None = None  # whether the samples are single characters, like MNIST's; None looks to see
    public: bool = False  # whether pictures of samples may go to W&B unasked
    notes: Sequence[str] = ()  # shown to the user
    columns: Sequence[str] | None = None  # the names of a sample's numbers, if they come from a table
    layout: Layout | None = None  # of that table
    words: Sequence[str] = ()  # its categories
    framing: Framing | None = None  # of photos that were cropped, and not stretched
    deep: bool = False  # whether 16-bit images keep their fine steps
    audited: bool = False  # whether to describe its classes and look for leaks before training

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

    def completed(self, seed: int, val_fraction: float | None = None, test_fraction: float | None = None) -> Dataset:
        """With any missing split drawn from the training samples. The fractions are of all those samples."""
        whole = replace(self, test=None) if test_fraction == 0 else self
        whole = replace(whole, train=self._ready_to_divide(self.train))
        if val_fraction == 0 and self.val:
            note = f"The {len(self.val):,} validation samples train too, by data.val_fraction=0."
            whole = replace(whole, train=self._pooled, val=None, notes=[*self.notes, note])
        for name, asked in (("test", test_fraction), ("val", val_fraction)):
            if asked and name in whole.splits:
                raise UsageError(f"The data has a {name} split of its own, so data.{name}_fraction would be ignored.")
            if asked != 0 and name not in whole.splits:
                part = asked * len(self.train) / len(whole.train) if asked else 1 / HELD_OUT
                rest, held = whole.train.hold_out(part, seed)
                note = f"{len(held):,} training samples became the {name} split, by data.split_seed={seed}."
                whole = replace(whole, **{"train": rest, name: held}, notes=[*whole.notes, note])  # type: ignore[arg-type]
        return whole

    def cross_validated(self, folds: int, fold: int, seed: int) -> Dataset:
        """With training and validation samples pooled, and one fold of them held out."""
        train, val = self._ready_to_divide(self._pooled).fold(folds, fold, seed)
        return replace(self, train=train, val=val)

    def _ready_to_divide(self, split: Split) -> Split:
        """Two rows of a table may be alike by chance, but two images are copies."""
        return split.with_copies_grouped() if self.audited and split.inputs.ndim > 3 else split

    @cached_property
    def _pooled(self) -> Split:
        train, val = self.train, self.splits["val"]
        if train.inputs is not val.inputs:
            inputs, labels = map(torch.cat, zip(train.gather(slice(None)), val.gather(slice(None)), strict=True))
            return Split(inputs, labels)
        pooled = copy(train)  # with no copy of an array that may not fit in memory
        for name in ("rows", "origins", "labels", "digests", "groups"):
            parts = [getattr(train, name), getattr(val, name)]
            setattr(pooled, name, None if any(part is None for part in parts) else torch.cat(parts))
        return pooled

    def warnings(self) -> list[str]:
        """What would make a score mislead."""
        found = []
        for name, split in self.splits.items():
            if name != "train" and (twins := int(torch.isin(split.digests, self.train.digests).sum())):
                found.append(f"{twins:,} of the {len(split):,} {name} samples are identical to training samples.")
            if name != "train" and split.groups is not None and self.train.groups is not None:
                shared = int(torch.isin(split.groups[split.groups >= 0], self.train.groups).sum())
                if shared:
                    found.append(
                        f"{shared:,} of the {len(split):,} {name} samples share a group with training samples."
                    )
        counts = self.train.labels.bincount(minlength=len(self.classes)).tolist()
        if absent := [name for name, count in zip(self.classes, counts, strict=True) if not count]:
            found.append(f"{len(absent)} classes have no training sample: {', '.join(absent[:10])}.")
        return found


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """An unseeded random_split must not follow the run's seed, nor differ between ranks or when a run is scored."""
    before = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])
