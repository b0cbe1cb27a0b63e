"""From compact arrays to the batches that a network takes. No Python code runs for each sample."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from eralab.data import audit, encoding
from eralab.data.augment import Augment, Draws
from eralab.data.encoding import Encoding
from eralab.data.handwriting import Form, measure_form
from eralab.data.readers.base import Framing, Layout
from eralab.data.splits import Dataset, Split
from eralab.errors import UsageError

Batch = tuple[Tensor, Tensor]
INPUT_NAMES = ("x", "input", "inputs", "image", "images", "img", "pixel_values", "features", "data")
LABEL_NAMES = ("y", "label", "labels", "target", "targets")


@dataclass(frozen=True)
class Spec:
    """What a trained network must remember about its data. Inputs become (raw - mean) / std, by channel."""

    shape: tuple[int, ...]
    classes: list[str]
    mean: list[float]
    std: list[float]
    fingerprint: dict[str, str]
    peak: float | None = None  # the largest raw value; None if a LightningDataModule prepared the inputs
    form: Form | None = None  # if the samples are handwritten characters
    columns: list[str] | None = None  # if they come from a table that names them
    layout: Layout | None = None  # of that table
    encoding: Encoding | None = None  # of its rows, if they are features
    deep: bool = False  # whether 16-bit images keep their fine steps
    audited: bool = False  # false for a user's files only in a run of format 1, which goes on reading them as it did
    framing: Framing | None = None  # of photos; None stretches them
    counts: list[int] | None = None  # of each class's training samples

    @property
    def white(self) -> float:
        """The top of an image's range."""
        peak = self.peak or 1.0
        return max(peak, 255.0 if peak > 100 else 1.0)

    def statistics(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation, shaped to broadcast over a batch."""
        mean, std = torch.tensor([self.mean, self.std], device=device).view(2, -1, *[1] * (len(self.shape) - 1))
        return mean, std

    def normalized(self, inputs: Tensor) -> Tensor:
        mean, std = self.statistics(inputs.device)
        if self.encoding:
            inputs = encoding.encode(inputs if inputs.is_floating_point() else inputs.double(), self.encoding)
        return (inputs.float() - mean) / std

    def raw(self, inputs: Tensor) -> Tensor:
        """Normalised inputs back in the data's own range."""
        mean, std = self.statistics(inputs.device)
        return encoding.decode(inputs * std + mean, self.encoding) if self.encoding else inputs * std + mean


@dataclass(eq=False)
class Loader:
    """One pass over a split. `training` passes draw their order and augmentation from torch's global generator.

    Every rank draws the same batches and prepares its own part of each. So all take the same number of steps, no sample
    is repeated to even them out, and the batches do not depend on the number of ranks.
    """

    split: Split
    spec: Spec
    size: int
    training: bool = False
    shuffle: bool = False
    augment: Augment | None = None
    device: torch.device | None = None  # where the batches go, if not where the split lives
    rank: int = 0
    ranks: int = 1
    progress: Callable[[], tuple[int, int]] = lambda: (0, 1)  # the epoch, and how many there are, for augmentation

    def __post_init__(self) -> None:
        self.served, self.first_state = 0, torch.get_rng_state()  # of the pass in progress
        self.generator: torch.Generator | None = None
        self.resumed: dict[str, Any] = {}  # where the next pass takes up

    def __len__(self) -> int:
        whole, left = divmod(len(self.split), self.size)
        # Batch norm cannot train on a single sample, so a lone last one joins the batch before it.
        return max(whole + (left > self.training), 1)

    def __iter__(self) -> Iterator[Batch]:
        device = self.device or self.split.labels.device
        mean, std = self.spec.statistics(device)
        order, (epoch, epochs) = self._begin(device), self.progress()
        indices = range(self.served, len(self))
        parts = [order[index * self.size :][self._own_part(index)] for index in indices]
        for index, rows, (inputs, labels) in zip(indices, parts, self.split.fetch(parts, device), strict=True):
            inputs = inputs.float()
            if self.augment and self.generator:
                draws = Draws(self.generator, self._length(index), self._own_part(index))
                inputs = self.augment(inputs, draws, self.spec.white, epoch, rows)
                inputs = self.augment.shrunk(inputs, epoch, epochs)
            self.served = index + 1
            yield inputs.sub_(mean).div_(std), labels

    def _begin(self, device: torch.device) -> Tensor:
        """Draw the pass's order, or draw that of an interrupted pass again."""
        resumed, self.resumed = self.resumed, {}
        self.served, self.first_state = resumed.get("served", 0), resumed.get("first_state", torch.get_rng_state())
        with torch.random.fork_rng(devices=[], enabled=bool(resumed)):
            torch.set_rng_state(self.first_state)
            order = (torch.randperm if self.shuffle else torch.arange)(len(self.split))
            if self.augment:  # a generator of its own keeps it the same whatever else draws numbers, such as dropout
                self.generator = torch.Generator(device).manual_seed(int(torch.randint(2**62, ())))
        if self.generator and device.type in resumed:
            self.generator.set_state(resumed[device.type])
        return order.to(self.split.labels.device)

    def state_dict(self) -> dict[str, Any]:
        drawn = {self.generator.device.type: self.generator.get_state()} if self.generator else {}
        return {"served": self.served, "first_state": self.first_state, **drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.resumed = state if state["served"] < len(self) else {}

    def share(self, index: int) -> float:
        """This rank's part of a batch, times the number of ranks."""
        return len(range(self.rank, self._length(index), self.ranks)) * self.ranks / self._length(index)

    def _length(self, index: int) -> int:
        return self.size if index + 1 < len(self) else len(self.split) - index * self.size

    def _own_part(self, index: int) -> slice:
        """A rank that would get nothing must still take part in the step. It gets one sample, with a share of 0."""
        each, left = divmod(self._length(index), self.ranks)
        start, end = (rank * each + min(rank, left) for rank in (self.rank, self.rank + 1))
        return slice(start, end) if start < end else slice(1)


def unpack(batch: Any) -> Batch:
    """The inputs and labels of a tuple that begins with them, or of a dictionary."""
    parts = batch
    if isinstance(batch, Mapping):
        names = [next((name for name in usual if name in batch), None) for usual in (INPUT_NAMES, LABEL_NAMES)]
        if all(names):
            parts = [batch[name] for name in names]
        elif len(batch) == 2:
            parts = list(batch.values())
    if not (isinstance(parts, list | tuple) and len(parts) > 1 and all(isinstance(one, Tensor) for one in parts[:2])):
        raise UsageError(
            "Classifier needs batches of (inputs, labels, ...), or dictionaries with keys such as x and y. "
            "For others, override its `unpack`, or bring a LightningModule."
        )
    return parts[0], parts[1]


@dataclass(frozen=True)
class Data:
    """A data set as one run uses it: divided, measured and ready to serve."""

    splits: dict[str, Split]
    spec: Spec
    batch_size: int
    shuffle: bool = True
    augment: Augment | None = None
    public: bool = False
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.augment and len(shape := self.spec.shape) != 3:
            raise UsageError(f"Augmentation needs images (channels, height, width), but these samples are {shape}.")
        recolours = self.augment and (self.augment.jitter or self.augment.policy)
        if recolours and next(self.splits["train"].spread(300).chunks()).min() < 0:
            raise UsageError("data.augment.jitter and policy take 0 for black, but these images have values below it.")

    @classmethod
    def prepare(
        cls,
        dataset: Dataset,
        batch_size: int,
        normalize: Literal["standard", "unit", "none"] | Mapping[str, list[float]] = "standard",
        split_seed: int = 0,
        folds: int | None = None,
        fold: int | None = None,
        fraction: float = 1.0,
        val_fraction: float | None = None,
        test_fraction: float | None = None,
    ) -> Data:
        dataset = dataset.completed(split_seed, val_fraction, test_fraction)
        fingerprint = dataset.fingerprint  # taken now, so that all folds and fractions of a data set share it
        if folds:
            dataset = dataset.cross_validated(folds, fold or 0, split_seed)
        if fraction < 1:
            dataset = replace(dataset, train=dataset.train.fraction(fraction, split_seed))

        columns, notes, warnings = None, list(dataset.notes), dataset.warnings()
        if dataset.layout and (text := dataset.layout["text"]):
            rows, labels = (part.numpy() for part in dataset.train.gather(slice(None)))
            names = [dataset.layout["header"][index] or str(index) for index in dataset.layout["inputs"]]
            columns = encoding.fit(rows, names, text, dataset.words)
            notes, warnings = notes + audit.gap_lines(rows, columns), warnings + audit.leaks(rows, labels, columns)
            dataset = replace(dataset, **{name: encoded(split, columns) for name, split in dataset.splits.items()})  # type: ignore[arg-type]
        if dataset.audited:
            notes += audit.class_lines(dataset)

        shape = tuple(dataset.train.inputs.shape[1:])
        mean, std, peak = dataset.train.moments()
        if isinstance(normalize, Mapping):
            mean, std = normalize["mean"], normalize["std"]
            if len(mean) != len(std) or len(mean) not in (1, shape[0]):
                raise UsageError(f"data.normalize needs a mean and a std for each of the {shape[0]} channels.")
        elif normalize != "standard":
            mean, std = [0.0], [255.0 if normalize == "unit" and dataset.train.inputs.dtype == torch.uint8 else 1.0]
        form = measure_form(next(dataset.train.spread(300).chunks()).numpy(), dataset.handwriting)
        classes, names = [str(name) for name in dataset.classes], list(dataset.columns or [])
        spec = Spec(shape, classes, mean, std, fingerprint, peak, form, names or None, dataset.layout, columns)
        counts = dataset.train.labels.bincount(minlength=len(classes)).tolist()
        spec = replace(spec, deep=dataset.deep, audited=dataset.audited, counts=counts, framing=dataset.framing)
        return cls(dataset.splits, spec, batch_size, public=dataset.public, notes=notes, warnings=warnings)

    def has(self, name: str) -> bool:
        return name in self.splits

    @property
    def description(self) -> dict[str, Any]:
        sizes = {name: len(split) for name, split in self.splits.items()}
        return asdict(self.spec) | {"samples": sizes, "notes": list(self.notes), "warnings": list(self.warnings)}

    def batches(self, name: str, device: torch.device | None = None) -> Loader:
        if name not in self.splits:
            raise UsageError(f"This run has no {name} split.")
        split = self.splits[name]
        if device and _fits(split, device):
            split = split.to(device)
        batches = Loader(split, self.spec, self.batch_size, device=device)
        return (
            replace(batches, training=True, shuffle=self.shuffle, augment=self.augment) if name == "train" else batches
        )


def encoded(split: Split, columns: Encoding) -> Split:
    inputs = torch.cat([encoding.encode(encoding.indexed(chunk.numpy(), columns), columns) for chunk in split.chunks()])
    if not inputs.isfinite().all():
        raise UsageError("The table holds a number beyond the range of float32.")
    made = Split(inputs, split.labels, split.digests)
    made.groups, made.origins, made.names = split.groups, split.origins, split.names
    return made


def fitting_batch_size(samples: int) -> int:
    """For data.batch_size=auto: about 32 steps an epoch, within what batch norm and a CPU are good at."""
    return min(max(2 ** round(math.log2(samples / 32)), 16), 256)


def _fits(split: Split, device: torch.device) -> bool:
    """Whether the split leaves most of the device's memory to the network."""
    size = len(split) * split.inputs[0].nbytes
    if device.type == "cuda":
        return size < torch.cuda.mem_get_info(device)[0] / 4
    return device.type != "mps" or size < torch.mps.recommended_max_memory() / 4
