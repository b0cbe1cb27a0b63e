"""A table as samples: its columns' roles are decided on the training table, and any other follows that."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from eralab.data.readers import identifiers, roles
from eralab.data.readers.base import CHUNK, Array, Layout, Options, Part, category, is_number, plain, some, split_named
from eralab.data.readers.images import conformed
from eralab.data.readers.table import Table
from eralab.errors import UsageError
from eralab.models.geometry import Shape


class Columns:
    """`image` is the column that names images. Unless `labelled`, the label is sought only to tell it from inputs."""

    def __init__(self, table: Table, options: Options, image: int | None = None, labelled: bool = True) -> None:
        self.table, self.options, self.image, self.labelled = table, options, image, labelled
        self.trained = options.classes is not None or options.layout is not None
        self.left_out: dict[int, str] = {}  # and why
        self.one_hot: list[int] = []  # columns that together are the label
        named = (index for index, name in enumerate(table.names) if name in ("split", "set", "subset", "partition"))
        self.split = next((index for index in named if split_named(table.head[0][index])), None)
        if options.layout and options.layout["text"] is not None and image is None:
            self.layout = self._follow(options.layout)
        else:
            self.layout = self._decide()

    def _follow(self, model: Layout) -> Layout:
        """By name. Without names, by position: all the columns, all but the label, or the inputs alone."""
        table, header = self.table, model["header"]
        places: dict[int | None, int]
        # Case and signs count only where they alone tell two columns apart, as in CD4+ and CD4-.
        keys = [key for key in (plain, str) if len({key(header[i]) for i in model["inputs"]}) == len(model["inputs"])]
        if table.header and any(header) and keys:
            own = {keys[0](name): place for place, name in reversed(list(enumerate(table.header)))}
            places = {index: own[keys[0](name)] for index, name in enumerate(header) if keys[0](name) in own}
        else:
            first = int(table.header[:1] == [""] and not any(header))  # past pandas' index
            everything = range(len(header))
            orders = (everything, [index for index in everything if index != model["label"]], model["inputs"])
            order = next((order for order in orders if len(order) == table.width - first), None)
            if order is None:
                raise UsageError(f"{table.path} has {table.width} columns, but the training table has {len(header)}.")
            places = {index: place for place, index in enumerate(order, first)}
        if missing := [model["header"][index] for index in model["inputs"] if index not in places]:
            raise UsageError(f"{table.path} has no column {some(missing)}, which the training data has.")
        label, group, identifier = (places.get(model[key]) for key in ("label", "group", "identifier"))
        if label is None:
            label = next((index for index, name in enumerate(table.names) if name in roles.LABELS), None)
        return self._layout([places[index] for index in model["inputs"]], model["text"], label, group, identifier)

    def _decide(self) -> Layout:
        table, options = self.table, self.options
        label, group = self._named(options.label), self._named(None if options.group == "auto" else options.group)
        ignored, kept = ({self._named(name) for name in names} - {None} for names in (options.ignore, options.keep))
        self.left_out = {index: "data.ignore says" for index in range(table.width) if index in ignored}
        if kept and self.image is not None:
            raise UsageError(f"The inputs of {table.path} are its images, so data.keep would be ignored.")
        taken = {self.image, self.split, *ignored, *{group} - kept}
        free = [index for index in range(table.width) if index not in taken]
        known = self._known_inputs() or roles.pixels(table, free)
        free = [index for index in free if index in known or table.column(index).kinds]

        # Among many numbers without names, only the first could be anything else.
        suspects = sorted({*(free if table.header or len(free) < 32 else free[:1]), *self.left_out})
        suspects = [index for index in suspects if index not in {*known, *kept, label}]
        found = [index for index in suspects if identifiers.identifies(table, index, self._cells_tell(index))]
        free = [index for index in free if index not in found]
        label = self._label(free, known) if label is None else label
        if options.group == "auto" and self.labelled:
            group = self._group(found, suspects[:2], label)
            found += [group] if group is not None and group not in found else []
        self.left_out = dict.fromkeys(found, "it identifies rows or subjects") | self.left_out
        free = [index for index in free if index not in found]
        identifier = max(found, key=lambda index: table.column(index).kinds, default=group)

        if self.image is not None:
            return self._layout([], None, label, group, identifier)
        inputs = known or [index for index in free if index != label]
        shaped = self.trained or known or options.shape or options.channels != "auto"
        if shaped or roles.are_one_sample(table, inputs):
            return self._layout(inputs, None, label, group, identifier)
        self.left_out |= {index: "it never varies" for index in inputs if len(table.column(index).distinct[0]) < 2}
        if not (inputs := [index for index in inputs if index not in self.left_out]):
            raise UsageError(f"{table.path} has no column left to be an input. data.keep=[COLUMN] keeps one.")
        return self._layout(inputs, [table.column(index).is_text for index in inputs], label, group, identifier)

    def _group(self, found: list[int], leading: list[int], label: int | None) -> int | None:
        table, group = self.table, identifiers.grouping(self.table, found)
        if label is None or self.trained:
            return group
        if group is None:
            others = (index for index in leading if index != label)
            return next((index for index in others if identifiers.is_unnamed_subject(table, index, label)), None)
        guessed = self.options.label is None and not roles.has_label_name(table, label)
        if guessed and identifiers.could_be_classes(table, group):
            raise roles.question(table, sorted([group, label]))
        return group

    def _cells_tell(self, index: int) -> bool:
        """Beside images no number is an input, so one that never repeats does no harm."""
        return not self.trained and (self.image is None or self.table.column(index).is_text)

    def _named(self, choice: int | str | None) -> int | None:
        """The column that an option names. A table other than the training one need not have it."""
        return None if choice is None or (self.trained and not self._has(choice)) else self.table.find(choice)

    def _layout(self, inputs: list[int], text: list[bool] | None, *others: int | None) -> Layout:
        header, (label, group, identifier) = self.table.header or [""] * self.table.width, others
        return Layout(header=header, inputs=inputs, text=text, label=label, group=group, identifier=identifier)

    def _has(self, choice: object) -> bool:
        return choice < self.table.width if isinstance(choice, int) else plain(str(choice)) in self.table.names

    def _known_inputs(self) -> list[int]:
        table, wanted = self.table, self.options.columns
        if not (table.header and wanted):
            return []
        if missing := [name for name in wanted if not self._has(name)]:
            raise UsageError(f"{table.path} has no column {some(missing)}, which the training data has.")
        return [table.find(name) for name in wanted]

    def _label(self, free: list[int], known: list[int]) -> int | None:
        table, options = self.table, self.options
        others = [index for index in free if index not in known]
        if not others or (known and not self.labelled):
            return None
        likely = roles.named_label(table, others)
        if not likely and self.image is not None and roles.are_one_hot(table, others):
            self.one_hot = others
            return None
        if not likely and (known or self.image is not None):
            column = table.column(others[0])
            likely = others if len(others) == 1 and (known or column.is_text or column.whole is not None) else []
        elif not likely and self._is_unlabelled(free):
            return None
        likely = likely or roles.likely_label(table, others, options.classes)
        if len(likely) > 1:
            for index in likely:
                self._refuse_header_as_row(index)
            raise roles.question(table, likely)
        return likely[0] if likely else None

    def _is_unlabelled(self, free: list[int]) -> bool:
        """Whether the columns are just enough for a sample."""
        if self.options.shape and math.prod(self.options.shape) in (len(free), len(free) - 1):
            return math.prod(self.options.shape) == len(free)
        return bool(roles.square_side(len(free))) and roles.are_one_sample(self.table, free)

    @cached_property
    def labels(self) -> list[str] | None:
        table, label = self.table, self.layout["label"]
        if self.one_hot:
            marks = np.stack([table.column(index).numbers() for index in self.one_hot], 1)
            if (wrong := marks.sum(1) != 1).any():
                count = "several labels" if marks[row := int(wrong.argmax())].sum() else "no label"
                raise UsageError(f"{table.at(row)} has {count}, but a sample needs exactly one class.")
            return [table.name(self.one_hot[place]) for place in marks.argmax(1)]
        if label is None or not (column := table.column(label)).filled.any():
            return None
        texts, rows = column.distinct
        self._refuse_header_as_row(label)
        return [texts[row] for row in rows.tolist()]

    def _refuse_header_as_row(self, label: int) -> None:
        """A header of years passes for data, but for a label that no other row has."""
        table, (texts, rows) = self.table, self.table.column(label).distinct
        if not table.header and self.image is None and len(rows) > 9 and 0 not in rows[1:] and not is_number(texts[0]):
            raise UsageError(f"{table.at(0)} looks like a header. Call its {texts[0]!r} column `label`.")

    def annotate(self, part: Part, split: str | None) -> Part:
        """`split` is for a table without a column that gives it."""
        table, layout = self.table, self.layout
        part.labels = self.labels if self.labelled else None
        part.splits, part.layout = [split] * len(table.cells), layout
        if self.split is not None:
            texts, rows = table.column(self.split).distinct
            if odd := [number for number, text in enumerate(texts) if not split_named(text)]:
                place = table.at(int((rows == odd[0]).argmax()), self.split)
                raise UsageError(f"{place}: {texts[odd[0]]!r} is not train, val or test.")
            part.splits = np.array([split_named(text) for text in texts], object)[rows].tolist()
        if layout["group"] is not None:
            column = table.column(layout["group"])
            part.groups = np.where(column.filled, column.codes(), -1).astype(np.int64)
        if layout["identifier"] is not None:
            part.identifiers = table.cells.column(layout["identifier"]).to_pylist()
        part.notes += table.notes
        if self.options.layout is None:
            part.notes += self._decisions()
        return part

    def _decisions(self) -> Iterator[str]:
        table, layout = self.table, self.layout
        if self.one_hot:
            yield f"The label in {table.path.name} is one-hot in {some([*map(table.name, self.one_hot)], 8)}."
        elif layout["label"] is not None:
            yield f"The label in {table.path.name} is column {table.name(layout['label'])}."
        if self.image is not None:
            yield f"The inputs are the images of column {table.name(self.image)}."
        elif layout["text"] is None:
            yield f"The {len(layout['inputs']):,} numbers of a row are one sample."
        for kind, wanted in (("Numbers", False), ("Categories", True)):
            if names := [table.name(index) for index, is_text in self._typed_inputs if is_text == wanted]:
                yield f"{kind} as inputs: {some(names, 12)}."
        for reason in dict.fromkeys(self.left_out.values()):
            names = [table.name(index) for index in self.left_out if self.left_out[index] == reason]
            yield f"Left out, as {reason}: {some(names, 8)}."
        if layout["group"] is not None:
            yield f"Rows with the same {table.name(layout['group'])} stay in one split."

    @property
    def _typed_inputs(self) -> list[tuple[int, bool]]:
        """Each feature's column, and whether it is text. Pixels and signals have no features."""
        return list(zip(self.layout["inputs"], self.layout["text"] or [], strict=False))

    def part(self, split: str | None) -> Part:
        table, chunks = self.table, self._features if self.layout["text"] else self._samples
        part = Part(table.path, chunks, None, [], table.at, table.places)
        for index, is_text in self._typed_inputs:
            if is_text:
                part.words.update(map(category, table.column(index).distinct[0]))
        return self.annotate(part, split)

    def _features(self) -> Iterator[Array]:
        """In float64, with gaps and with categories as codes. They are encoded once the training rows are known."""
        column = self.table.column
        values = [
            column(index).codes() if is_text else column(index).numbers() for index, is_text in self._typed_inputs
        ]
        step = max(CHUNK // len(values), 1)
        for start in range(0, len(values[0]), step):
            yield np.stack([column[start : start + step] for column in values], 1) + 0.0  # which makes -0 plain

    def _samples(self) -> Iterator[Array]:
        table, columns, options = self.table, self.layout["inputs"], self.options
        shape = options.shape if options.shape and math.prod(options.shape) == len(columns) else None
        colour_side = roles.square_side(len(columns) // 3) if len(columns) % 3 == 0 else 0
        if options.channels == "auto" and (shape[0] == 3 and len(shape) > 2 if shape else colour_side):
            raise UsageError(
                f"{table.path} has {len(columns):,} numbers in a row, as colour images would. Set data.channels "
                "to first (all the red, then green, then blue), last (each pixel's three together) or none (a signal)."
            )
        stored: Shape = (len(columns),)
        if not shape and colour_side and options.channels != "none":
            stored = (3, colour_side, colour_side) if options.channels == "first" else (colour_side, colour_side, 3)
        elif not shape and (side := roles.square_side(len(columns))) and options.channels == "auto":
            stored = (side, side)
        values = np.empty((len(columns), len(table.cells)), np.float32)
        with np.errstate(over="ignore"):
            for row, index in zip(values, columns, strict=True):
                row[:] = table.column(index).numbers(gaps=False)
        step = max(CHUNK // len(columns), 1)
        chunks = (values[:, start : start + step].T.reshape(-1, *stored) for start in range(0, len(table.cells), step))
        return conformed(chunks, options.shape, options.channels, table.at)
