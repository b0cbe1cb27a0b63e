"""A table as samples: its columns' roles are decided on the training table, and any other follows that."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from eralab.data.encoding import category
from eralab.data.readers import roles
from eralab.data.readers.base import CHUNK, Array, Layout, Options, Part, is_number, plain, some, split_named
from eralab.data.readers.images import conformed
from eralab.data.readers.table import Table
from eralab.errors import UsageError
from eralab.models.geometry import Shape


class Columns:
    """`image` is the column that names images. Unless `labelled`, the label is sought only to tell it from inputs."""

    def __init__(self, table: Table, options: Options, image: int | None = None, labelled: bool = True) -> None:
        self.table, self.options, self.image, self.labelled = table, options, image, labelled
        self.left_out: dict[int, str] = {}  # and why
        self.one_hot: list[int] = []  # columns that together are the label
        named = (index for index, name in enumerate(table.names) if name in ("split", "set", "subset"))
        self.split = next((index for index in named if split_named(table.head[0][index])), None)
        follows = options.layout and options.layout["text"] is not None and image is None
        self.layout = self._follow(options.layout) if follows and options.layout else self._decide()

    def _follow(self, model: Layout) -> Layout:
        table, names = self.table, [plain(name) for name in model["header"]]
        places: dict[int | None, int]
        if table.header and any(names) and len({names[index] for index in model["inputs"]}) == len(model["inputs"]):
            places = {index: table.names.index(name) for index, name in enumerate(names) if name in table.names}
        else:
            orders = (
                range(len(names)),
                [index for index in range(len(names)) if index != model["label"]],
                model["inputs"],
            )
            order = next((order for order in orders if len(order) == table.width), None)
            if order is None:
                raise UsageError(f"{table.path} has {table.width} columns, but the training table has {len(names)}.")
            places = {index: place for place, index in enumerate(order)}
        if missing := [model["header"][index] for index in model["inputs"] if index not in places]:
            raise UsageError(f"{table.path} has no column {some(missing)}, which the training data has.")
        label, group, identifier = (places.get(model[key]) for key in ("label", "group", "identifier"))
        if label is None:
            label = next((index for index, name in enumerate(table.names) if name in roles.LABELS), None)
        return self._layout([places[index] for index in model["inputs"]], model["text"], label, group, identifier)

    def _decide(self) -> Layout:
        table, options = self.table, self.options
        trained = options.classes is not None or options.layout is not None
        chosen = (
            None if options.label is None or (trained and not self._has(options.label)) else table.find(options.label)
        )
        group = (
            None
            if options.group in ("auto", None) or (trained and not self._has(options.group))
            else table.find(options.group)
        )
        self.left_out = {
            table.find(name): "data.ignore says" for name in options.ignore if not trained or self._has(name)
        }
        kept = [table.find(name) for name in options.keep if not trained or self._has(name)]
        free = [i for i in range(table.width) if i not in (self.image, self.split, group, *self.left_out)]
        known = self._known_inputs() or roles.pixels(table, free)
        free = [i for i in free if i in known or any(row[i] for row in table.head) or table.column(i).kinds]

        # Wide or stored samples may begin with anything, so there only a name tells an identifier.
        suspects = (
            {*free} - {*known, *kept, chosen}
            if table.header
            else set()
            if trained or len(free) > 31
            else {*free} - {*kept, chosen}
        )
        identifiers = [
            i
            for i in sorted(suspects)
            if (not table.header or table.names[i] not in roles.LABELS) and roles.identifies(table, table.column(i))
        ]
        self.left_out |= dict.fromkeys(identifiers, "it identifies rows or subjects")
        free = [index for index in free if index not in identifiers]
        if options.group == "auto":
            group = self._repeating(
                [
                    *identifiers,
                    *(i for i in self.left_out if i not in identifiers and roles.identifies(table, table.column(i))),
                ]
            )

        label = chosen if chosen is not None else self._label(free, known)
        inputs = [] if self.image is not None else known or [index for index in free if index != label]
        identifier = max(identifiers, key=lambda index: table.column(index).kinds, default=group)
        as_sample = (
            trained or known or options.shape or options.channels != "auto" or roles.are_one_sample(table, inputs)
        )
        if self.image is not None or as_sample:
            return self._layout(inputs, None, label, group, identifier)
        self.left_out |= {
            index: "it never varies"
            for index in inputs
            if index not in kept and len(table.column(index).distinct[0]) < 2
        }
        if not (inputs := [index for index in inputs if index not in self.left_out]):
            raise UsageError(f"{table.path} has no column left to be an input. data.keep=[COLUMN] keeps one.")
        return self._layout(inputs, [table.column(index).is_text for index in inputs], label, group, identifier)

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

    def _repeating(self, identifiers: list[int]) -> int | None:
        """Of those whose values repeat, the coarsest: a patient's visits are inside the patient."""
        columns = [self.table.column(index) for index in identifiers]
        repeating = [column for column in columns if 3 <= column.kinds < column.filled.sum()]
        return min(repeating, key=lambda column: column.kinds + (~column.filled).sum()).index if repeating else None

    def _label(self, free: list[int], known: list[int]) -> int | None:
        table, options = self.table, self.options
        others = [index for index in free if index not in known]
        if not others or (known and not self.labelled):
            return None
        likely = roles.named_label(table, others)
        if (
            not likely
            and self.image is not None
            and len(others) > 1
            and all(set(table.column(index).distinct[0]) <= {"0", "1", "0.0", "1.0"} for index in others)
        ):
            self.one_hot = others
            return None
        if not likely and (known or self.image is not None) and len(others) == 1:
            likely = others
        if not (likely or known or self.image is not None):
            size = math.prod(options.shape) if options.shape else 0
            if size == len(free) or (
                size != len(free) - 1
                and not table.header
                and roles.square_side(len(free))
                and roles.are_one_sample(table, free)
            ):
                return None
        likely = likely or roles.likely_label(table, others, options.classes)
        if len(likely) > 1:
            raise roles.question(table, likely)
        return likely[0] if likely else None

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
        if not table.header and self.image is None and len(rows) > 9 and 0 not in rows[1:] and not is_number(texts[0]):
            raise UsageError(f"{table.at(0)} looks like a header. Call its {texts[0]!r} column `label`.")
        return [texts[row] for row in rows.tolist()]

    def annotate(self, part: Part, split: str | None) -> Part:
        """`split` is for a table without a column that gives it."""
        table, layout = self.table, self.layout
        part.labels, part.splits, part.layout = (
            self.labels if self.labelled else None,
            [split] * len(table.cells),
            layout,
        )
        if self.split is not None:
            texts, rows = table.column(self.split).distinct
            if odd := [number for number, text in enumerate(texts) if not split_named(text)]:
                place = table.at(int((rows == odd[0]).argmax()), self.split)
                raise UsageError(f"{place}: {texts[odd[0]]!r} is not train, val or test.")
            part.splits = np.array([split_named(text) for text in texts], object)[rows].tolist()
        if layout["group"] is not None:
            column = table.column(layout["group"])
            part.groups = np.where(column.filled, column.codes(), -1).astype(np.int64)
        if layout["identifier"] is not None and not self.labelled:
            part.identifiers = table.cells.column(layout["identifier"]).to_pylist()
        if table.skipped:
            part.notes.append(f"Skipped as a title or units in {table.path.name}: line {some(table.skipped)}.")
        if self.options.layout is None:
            part.notes += self._decisions()
        return part

    def _decisions(self) -> Iterator[str]:
        table, layout = self.table, self.layout
        if labels := self.one_hot or [index for index in [layout["label"]] if index is not None]:
            yield f"The label in {table.path.name} is column {some([*map(table.name, labels)], 8)}."
        for kind, is_text in (("Numbers", False), ("Categories", True)) if layout["text"] else ():
            if names := [
                table.name(i) for i, text in zip(layout["inputs"], layout["text"] or [], strict=True) if text == is_text
            ]:
                yield f"{kind} as inputs: {some(names, 12)}."
        if layout["text"] is None:
            yield (
                f"The inputs are the images of column {table.name(self.image)}."
                if self.image is not None
                else f"The {len(layout['inputs']):,} numbers of a row are one sample."
            )
        for reason in dict.fromkeys(self.left_out.values()):
            names = [table.name(index) for index in self.left_out if self.left_out[index] == reason]
            yield f"Left out, as {reason}: {some(names, 8)}."
        if layout["group"] is not None:
            yield f"Rows with the same {table.name(layout['group'])} stay in one split."

    def part(self, split: str | None) -> Part:
        part = Part(
            self.table.path,
            self._features if self.layout["text"] else self._samples,
            None,
            [],
            self.table.at,
            self.table.places,
        )
        for index, is_text in zip(self.layout["inputs"], self.layout["text"] or [], strict=False):
            part.words.update(map(category, self.table.column(index).distinct[0]) if is_text else ())
        return self.annotate(part, split)

    def _features(self) -> Iterator[Array]:
        """In float64, with gaps and with categories as codes. They are encoded once the training rows are known."""
        columns = [self.table.column(index) for index in self.layout["inputs"]]
        values = [
            one.codes() if text else one.numbers() for one, text in zip(columns, self.layout["text"] or [], strict=True)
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
