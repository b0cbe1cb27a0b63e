"""What a CSV table's columns mean: a label and numbers, or a label and an image's name."""

import math
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path

from eralab.data.readers import label
from eralab.data.readers.base import Array, Options, Part, Reading, some, split_named
from eralab.data.readers.images import conformed, files_under, image_part, is_image
from eralab.data.readers.numbers import read_numbers
from eralab.data.readers.table import FILE_COLUMNS, Table, is_number, square_side
from eralab.errors import UsageError
from eralab.models.geometry import Shape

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
    def __init__(self, table: Table, options: Options, labelled: bool = True) -> None:
        """Unless `labelled`, the label is sought only to tell it from the inputs."""
        self.table, self.options, self.labelled = table, options, labelled
        first = [cell.strip() for cell in table.first.cells[: table.width]]
        self.split = table.named(*SPLIT_COLUMNS)
        self.image = next((index for index, cell in enumerate(first) if is_image(cell)), None)
        if self.image is None and table.width <= 2 + (self.split is not None):
            self.image = table.named(*sorted(FILE_COLUMNS))
        self.free = [
            index
            for index in range(table.width)
            if index not in (self.image, self.split)
            and not (
                table.names
                and table.names[index] in SERIAL_COLUMNS
                and (table.names[index].endswith("id") or index == 0)
            )
        ]

    @property
    def notes(self) -> list[str]:
        name, lines, header = self.table.path.name, self.table.above, self.table.header
        notes = [f"Skipped above the table in {name}: line{'s' * (len(lines) > 1)} {some(lines)}."] if lines else []
        if header and self.image is None:
            if self.label is not None and self.table.names[self.label] != "label":
                notes.append(f"The labels in {name} are the column {header[self.label]}.")
            unused = set(range(len(header))) - {self.label, self.split, *self.inputs}
            if ignored := [header[index] for index in sorted(unused) if header[index]]:
                notes.append(f"Ignored in {name}: the column{'s' * (len(ignored) > 1)} {some(ignored)}.")
        return notes

    @cached_property
    def label(self) -> int | None:
        table, free = self.table, self.free
        if self.options.label is not None:
            return label.chosen(table, self.options.label)
        known = table.names and self.options.columns
        if not self.labelled and (known or table.pixels(free)):
            return None
        if known:  # the inputs are, so the label is among the others
            others = sorted(set(free) - set(self.inputs))
            return label.only(table, [index for index in label.by_name(table, free) if index in others] or others)
        likely = label.by_name(table, free)
        if not likely:
            likely = label.by_content(table, free, self.options.shape) if self.image is None else free
        return label.only(table, likely)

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
            return self.table.pixels(self.free) or [index for index in self.free if index != self.label]
        if missing := [name for name in wanted if _key(name) not in header]:
            raise UsageError(f"{self.table.path} has no column {some(missing)}, which the training data has.")
        return [header.index(_key(name)) for name in wanted]

    @property
    def input_names(self) -> list[str] | None:
        """None if names could not tell them apart, or if they are pixels, which their numbers put in order."""
        if not self.table.header or self.table.pixels(self.free):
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
        colour_side = square_side(len(columns) // 3) if len(columns) % 3 == 0 else 0
        if options.channels == "auto" and (shape[0] == 3 and len(shape) > 2 if shape else colour_side):
            raise UsageError(
                f"{self.table.path} has {len(columns):,} numbers in a row, as colour images would. Set data.channels "
                "to first (all the red, then green, then blue), last (each pixel's three together) or none (a signal)."
            )
        stored: Shape = (len(columns),)
        if not shape and colour_side and options.channels != "none":
            stored = (3, colour_side, colour_side) if options.channels == "first" else (colour_side, colour_side, 3)
        elif not shape and (side := square_side(len(columns))) and options.channels == "auto":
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
