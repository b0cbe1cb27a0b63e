"""What every reader gives, and how a sample's stored axes become channels and space."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, TypedDict
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from numpy.typing import NDArray

from eralab.errors import UsageError
from eralab.models.geometry import Shape, show

if TYPE_CHECKING:
    from eralab.data.handwriting import Form

Array = NDArray[Any]
Channels = Literal["auto", "first", "last", "none"]

CHUNK = 2**22  # about this many numbers are in memory at a time
MOST_NUMBERS = 2**27  # in one sample, such as a volume of 512x512x512
NUMBER = "[-+\N{MINUS SIGN}]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?"
PIXEL = r"(pixel|\d+x)\d+"
GAPS = ("", "na", "nan", "n/a", "#n/a", "<na>", "null", "?")
TABLES = (".csv", ".tsv", ".parquet", ".data", ".txt")
TABLE_FOLDERS = ("annotations", "labels", "meta", "metadata", "csv")  # which lie beside the images that they name
SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "t10k"),
}


class NotTextError(UsageError):
    pass


class Layout(TypedDict):
    """What a table's columns are, by their places in it."""

    header: list[str]  # empty texts if it has none
    inputs: list[int]
    text: list[bool] | None  # for each input; None if together they are pixels or a signal
    label: int | None
    group: int | None
    identifier: int | None


class Framing(TypedDict):
    """How a photo becomes a sample with its proportions kept: resized, and then cropped at its centre."""

    crop: float  # the part of the shorter side that is kept
    interpolation: str  # one of Pillow's


@dataclass(frozen=True)
class Options:
    shape: Shape | None = None  # of a sample, channels first; None infers it
    channels: Channels = "auto"  # which of an array's axes holds them
    label: str | int | None = None  # a table's column
    model_size: Shape | None = None  # the height and width that the model wants, if it says
    framing: Framing | None = None  # without it, photos are stretched
    form: Form | None = None  # to bring photos of handwriting to
    ignore: Sequence[str | int] = ()  # a table's columns that are not inputs
    keep: Sequence[str | int] = ()  # and those that are, whatever they look like
    group: str | int | None = "auto"
    skip_unreadable: bool = False
    deep: bool = True  # whether 16-bit images keep their fine steps
    # What the training data settled, which other files must follow.
    layout: Layout | None = None
    columns: Sequence[str] | None = None  # the inputs' names
    classes: Sequence[str] | None = None


@dataclass
class Part:
    """Samples from one place. `chunks()` reads them, channels first."""

    source: Path
    chunks: Callable[[], Iterator[Array]]
    labels: Sequence[str] | None
    splits: Sequence[str | None]  # for each sample; None where the files do not say
    place: Callable[[int], str]  # where a sample is, in words that let a user find it
    every_place: Callable[[], Iterator[str]] | None = None  # where asking for each would be slow
    groups: Array | None = None  # samples with the same number must share a split
    identifiers: Sequence[str] | None = None
    framing: Framing | None = None  # filled in by `chunks`
    layout: Layout | None = None
    words: set[str] = field(default_factory=set)  # the categories that `chunks` gives as codes
    unreadable: dict[int, str] = field(default_factory=dict)  # why, by sample; filled in by `chunks`
    notes: list[str] = field(default_factory=list)

    def places(self) -> Iterator[str]:
        """Of the samples in turn. It may go on past the last."""
        return self.every_place() if self.every_place else map(self.place, count())


@dataclass
class Reading:
    """A data set that has been found, but not yet read."""

    files: list[str]  # all that it depends on
    parts: Callable[[], list[Part]]
    notes: list[str] = field(default_factory=list)


def split_named(name: str) -> str | None:
    return next((split for split, words in SPLIT_WORDS.items() if name.strip().lower() in words), None)


def words_of(name: str) -> list[str]:
    """Of a name such as PatientID or x_train."""
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def split_within(name: str) -> str | None:
    """The split that a name such as mnist_train.csv speaks of."""
    found = set(map(split_named, words_of(name))) - {None}
    return found.pop() if len(found) == 1 else None


def natural(name: str) -> list[Any]:
    """A sorting key under which 2.png comes before 10.png."""
    pieces = re.split(r"([0-9]+)", name)
    return [[int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name]


def some(names: Sequence[object], most: int = 3) -> str:
    return ", ".join(map(str, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@contextmanager
def reading(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, BadZipFile, ZlibError) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def stream(file: IO[bytes], shape: Shape, dtype: np.dtype[Any], where: object) -> Iterator[Array]:
    """The array that a header has announced, some samples at a time."""
    if not 0 < (numbers := math.prod(shape[1:])) <= MOST_NUMBERS:
        raise UsageError(f"{where} has samples of {show(shape[1:])} numbers. The limits are 1 and {MOST_NUMBERS:,}.")
    step = max(CHUNK // numbers, 1)
    for start in range(0, shape[0], step):
        wanted = min(step, shape[0] - start) * numbers * dtype.itemsize
        if len(content := file.read(wanted)) < wanted:
            raise UsageError(f"{where} is cut short: its header claims {shape[0]:,} samples.")
        yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])
    if file.read(1):
        raise UsageError(f"{where} holds more than the {shape[0]:,} samples that its header claims.")


def channels_first(chunk: Array, channels: Channels, where: object) -> Array:
    """Keras and MedMNIST put channels last, and leave the axis out if there is one channel."""
    stored = chunk.shape[1:]
    if channels == "auto" and len(stored) < 2:
        channels = "none" if math.prod(stored) >= 32 else "first"  # a signal, or a few features
    elif channels == "auto":
        channels = "last" if stored[-1] <= 4 or (len(stored) > 3 and stored[0] > 4) else "none"
        channels = "first" if channels == "none" and stored[0] <= 4 else channels
    if channels == "none" or not stored:
        chunk = chunk[:, None]
    if chunk.ndim > 5:
        raise UsageError(f"{where} has samples of {show(stored)}: more than channels and three spatial axes.")
    return np.moveaxis(chunk, -1, 1) if channels == "last" else chunk


def narrowed(chunk: Array, place: Callable[[int], str], start: int) -> Array:
    """As bytes if it holds only whole numbers from 0 to 255, and else as float32."""
    if chunk.dtype == np.uint8:
        return chunk
    with np.errstate(all="ignore"):
        numbers, whole = chunk.astype(np.float32), chunk.astype(np.uint8)
    if not (finite := np.isfinite(numbers).reshape(len(chunk), -1).all(1)).all():
        raise UsageError(f"{place(start + int(finite.argmin()))} holds NaN, infinity or a number beyond float32.")
    return whole if np.array_equal(whole, chunk) else numbers


def are_smooth(rows: Array) -> bool:
    """Whether neighbouring columns are alike, as in a signal or an image."""
    steps = np.diff(rows, axis=1)
    return bool(steps.var(0).sum() < rows.var(0).sum() and np.square(steps).mean() < rows.var())


def are_on_one_scale(rows: Array) -> bool:
    """Whether no column is twenty times as wide as most."""
    spreads = rows.var(0)
    return bool(spreads.max() < 400 * np.median(spreads))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell.strip()))


def plain(name: str) -> str:
    """A column's name without its case, spaces and signs."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def category(text: str) -> str:
    """Case, spacing, a full stop and the way of writing a letter make no other category. All gaps are one."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    text = text.removesuffix(".") or text
    text = {"true": "1", "false": "0"}.get(text, text)  # programs write them either way
    if text.endswith(".0") and text[:-2].isdecimal():  # pandas writes 2 as 2.0 beside a gap
        return text[:-2]
    return "" if text in GAPS else text


def code(text: str) -> float:
    """A category as a number that float64 holds exactly."""
    return float(int.from_bytes(hashlib.sha256(text.encode()).digest()[:6]))


def input_names(layout: Layout | None) -> list[str] | None:
    """None if names could not tell the inputs apart, or if they are pixels, which their numbers put in order."""
    names = [layout["header"][index] for index in layout["inputs"]] if layout else []
    plain_names = {plain(name) for name in names}
    if not all(names) or len(plain_names) < len(names) or any(re.fullmatch(PIXEL, name) for name in plain_names):
        return None
    return names or None
