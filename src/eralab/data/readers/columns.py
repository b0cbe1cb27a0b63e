"""What a CSV table's columns mean: a label and numbers, or a label and an image's name."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path

from eralab.data.readers.base import Array, Options, Part, Reading, some, split_named
from eralab.data.readers.images import conformed, files_under, image_part, is_image
from eralab.data.readers.numbers import read_numbers
from eralab.data.readers.table import FILE_COLUMNS, MISSING, Table, is_number, plain
from eralab.errors import UsageError, suggest
from eralab.models.geometry import Shape

LABEL_COLUMNS = ("label", "labels", "class", "classname", "target", "category", "digit", "y")
SPLIT_COLUMNS = ("split", "set", "subset")
SERIAL_COLUMNS = {"", "unnamed0", "id", "imageid", "index"}


def read_csv(path: Path, options: Options, split: str | None = None) -> Reading:
    """`split` is for a table without a column that gives it."""
    columns = Columns(Table(path), options)
    notes = columns.notes
    if columns.image is None:
        return Reading([str(path)], lambda: [columns.numbers_part(split)], notes, columns.input_names)
    paths = columns.image_paths()
    labels, splits, _ = columns.annotations(split)
    part = image_part(path, paths, labels or [], splits, options)
    part.labels = labels
    return Reading([str(path), *paths], lambda: [part], notes)


class Columns:
    def __init__(self, table: Table, options: Options) -> None:
        self.table, self.options, self.names = table, options, [plain(name) for name in table.header]
        first = [cell.strip() for cell in table.first.cells[: table.width]]
        self.split = self._named(SPLIT_COLUMNS)
        self.image = next((index for index, cell in enumerate(first) if is_image(cell)), None)
        if self.image is None and table.width <= 2 + (self.split is not None):
            self.image = self._named(tuple(sorted(FILE_COLUMNS)))
        self.free = [
            index
            for index in range(table.width)
            if index not in (self.image, self.split)
            and not (
                self.names and self.names[index] in SERIAL_COLUMNS and (self.names[index].endswith("id") or index == 0)
            )
        ]

    @property
    def notes(self) -> list[str]:
        name, lines, header = self.table.path.name, self.table.above, self.table.header
        notes = [f"Skipped above the table in {name}: line{'s' * (len(lines) > 1)} {some(lines)}."] if lines else []
        if header and self.image is None:
            if self.label is not None and self.names[self.label] != "label":
                notes.append(f"The labels in {name} are the column {header[self.label]}.")
            unused = set(range(len(header))) - {self.label, self.split, *self.inputs}
            if ignored := [header[index] for index in sorted(unused) if header[index]]:
                notes.append(f"Ignored in {name}: the column{'s' * (len(ignored) > 1)} {some(ignored)}.")
        return notes

    def _named(self, names: tuple[str, ...]) -> int | None:
        return next((self.names.index(name) for name in names if name in self.names), None)

    @cached_property
    def label(self) -> int | None:
        table, chosen = self.table, self.options.label
        if isinstance(chosen, int) and -table.width <= chosen < table.width:
            return chosen % table.width
        if chosen is not None:
            if (found := self._named((plain(str(chosen)),))) is None:
                raise UsageError(f"{table.path} has no column {chosen}. {suggest(chosen, table.header[:20])}")
            return found
        known = bool(self.names and self.options.columns)
        free = sorted(set(self.free) - set(self.inputs)) if known else self.free
        coordinate = "y" if "x" in self.names and len(self.free) > 2 else None
        named = [i for i in free if self.names and self.names[i] in LABEL_COLUMNS and self.names[i] != coordinate]
        if len(likely := named or (free if known else [])) > 1:
            raise self._unsure(likely)
        if likely or known:
            return likely[0] if likely else None
        cells = {index: table.first.cells[index].strip() for index in free if self.image is None}
        if words := [index for index, cell in cells.items() if not (is_number(cell) or cell.casefold() in MISSING)]:
            return words[-1] if words[0] != free[0] else words[0]
        if self._holds_only_inputs():
            return None
        if self.image is not None:
            if len(self.free) > 1:
                raise self._unsure(self.free)
            return self.free[0]
        return self._label_among_numbers()

    def _holds_only_inputs(self) -> bool:
        if self.image is not None or len(self.free) < 2:
            return not self.free or self.image is None
        shape = self.options.shape
        if shape and math.prod(shape) in (len(self.free), len(self.free) - 1):
            return math.prod(shape) == len(self.free)
        return len(self._pixel_columns()) == len(self.free) or _side(len(self.free)) > 0

    def _pixel_columns(self) -> list[int]:
        """In the order of their numbers, if they are named like pixel0 or 1x1."""
        named = [index for index in self.free if self.names and re.fullmatch(r"(pixel|\d+x)\d+", self.names[index])]
        return sorted(named, key=lambda index: [int(number) for number in re.findall(r"\d+", self.names[index])])

    def _label_among_numbers(self) -> int:
        """The first or the last column: the one that varies as labels do, unlike a corner pixel or a measurement."""
        if (pixels := self._pixel_columns()) and len(others := sorted(set(self.free) - set(pixels))) == 1:
            return others[0]
        ends, counts = (self.free[0], self.free[-1]), (Counter[str](), Counter[str]())
        for row in self.table:
            for end, count in zip(ends, counts, strict=True):
                count[row.cells[end].strip()] += 1
        kinds = {
            end: len(count)
            for end, count in zip(ends, counts, strict=True)
            if 1 < len(count) < count.total()
            and count.most_common(1)[0][1] < 0.9 * count.total()
            and not any(re.search(r"[.,][0-9]*[1-9]", cell) and "e+" not in cell for cell in count)
        }
        fewest = min(kinds, key=kinds.__getitem__, default=ends[0])
        if (len(kinds) == 2 and max(kinds.values()) < 3 * kinds[fewest]) or (not kinds and len(counts[1]) > 1):
            raise self._unsure(list(ends))
        return fewest

    def _unsure(self, columns: list[int]) -> UsageError:
        names = [(self.table.header and self.table.header[index]) or index for index in columns]
        return UsageError(
            f"{self.table.path}: the label could be in column {' or '.join(map(str, names[:6]))}. "
            "Name the column `label`, or set data.label to its name or its number, from 0."
        )

    def annotations(self, split: str | None) -> tuple[list[str] | None, list[str | None], list[int]]:
        """Each row's label, split and line."""
        labels, splits, lines = [], [], []
        for line, cells in self.table:
            lines.append(line)
            labels.append("" if self.label is None else cells[self.label])
            splits.append(split if self.split is None else split_named(cells[self.split]))
            if self.split is not None and not splits[-1]:
                raise UsageError(f"{self.table.at(line, self.split)}: {cells[self.split]!r} is not train, val or test.")
        lone = len(labels) > 9 and labels[0] not in labels[1:] and not is_number(labels[0])
        if lone and not self.table.header and self.image is None:
            raise UsageError(f"{self.table.at(lines[0])} looks like a header. Call its {labels[0]!r} column `label`.")
        return None if self.label is None else labels, splits, lines

    @cached_property
    def inputs(self) -> list[int]:
        """The columns that hold a sample. Tables that name them need not have them in one order."""
        header, wanted = [_key(name) for name in self.table.header], self.options.columns
        if not (header and wanted):
            return self._pixel_columns() or [index for index in self.free if index != self.label]
        if missing := [name for name in wanted if _key(name) not in header]:
            raise UsageError(f"{self.table.path} has no column {some(missing)}, which the training data has.")
        return [header.index(_key(name)) for name in wanted]

    @property
    def input_names(self) -> list[str] | None:
        """None if names could not tell them apart, or if they are pixels, which their numbers put in order."""
        if not self.table.header or self._pixel_columns():
            return None
        names = [self.table.header[index] for index in self.inputs]
        return names if len(set(map(_key, names))) == len(names) else None

    def numbers_part(self, split: str | None) -> Part:
        labels, splits, lines = self.annotations(split)

        def place(index: int) -> str:
            return self.table.at(lines[index])

        return Part(self.table.path, lambda: self._numbers(place), labels, splits, place)

    def _numbers(self, place: Callable[[int], str]) -> Iterator[Array]:
        columns, options = self.inputs, self.options
        shape = options.shape if options.shape and math.prod(options.shape) == len(columns) else None
        if options.channels == "auto" and (
            shape[0] == 3 and len(shape) > 2 if shape else len(columns) % 3 == 0 and _side(len(columns) // 3)
        ):
            raise UsageError(
                f"{self.table.path} has {len(columns):,} numbers in a row, as colour images would. Set data.channels "
                "to first (all the red, then green, then blue), last (each pixel's three together) or none (a signal)."
            )
        stored: Shape = (len(columns),)
        if not shape and (side := _side(len(columns) // 3)) and len(columns) % 3 == 0 and options.channels != "none":
            stored = (3, side, side) if options.channels == "first" else (side, side, 3)
        elif not shape and (side := _side(len(columns))) and options.channels == "auto":
            stored = (side, side)
        chunks = (chunk.reshape(-1, *stored) for chunk in read_numbers(self.table, columns))
        return conformed(chunks, options.shape, options.channels, place)

    def image_paths(self) -> list[str]:
        """A name is taken from the table's folder. Failing that, it is sought below it, with or without a suffix."""
        assert self.image is not None
        root = self.table.path.parent

        @cache
        def index() -> dict[str, list[str]]:
            found = defaultdict(list)
            for path in filter(is_image, files_under(root)):
                for key in {_key(path.rpartition(os.sep)[2]), _key(Path(path).stem)}:
                    found[key].append(path)
            return found

        paths = []
        for line, cells in self.table:
            name = cells[self.image].strip().replace("\\", "/")
            found = [str(root / name)]
            if not os.path.isfile(found[0]):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                found = index().get(_key(name.rpartition("/")[2]), [])
                for hint in (name.rpartition("/")[0].rpartition("/")[2], self.table.path.stem):  # test.csv, test/
                    found = [path for path in found if _key(Path(path).parent.name) == _key(hint)] or found
            if len(found) != 1:
                cause = f"could be {some(found)}" if found else f"is not an image in or below {root}"
                raise UsageError(f"{self.table.at(line, self.image)}: {name!r} {cause}.")
            paths.append(found[0])
        return paths


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _side(count: int) -> int:
    """The side of a square image with so many pixels, or 0. Fewer than 7x7 numbers are taken for features."""
    return side if (side := math.isqrt(count)) ** 2 == count and side >= 7 else 0
