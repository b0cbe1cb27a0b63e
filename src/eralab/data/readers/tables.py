"""Reading a table, whether it holds the samples or names their images."""

import os
import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from eralab.data.readers.base import TABLE_FOLDERS, Options, Part, Reading, is_number, some, split_within, words_of
from eralab.data.readers.columns import Columns
from eralab.data.readers.images import files_under, image_part, is_image
from eralab.data.readers.table import Table
from eralab.errors import UsageError

FILE_WORDS = {"file", "filename", "filepath", "path", "image", "imageid", "img", "photo", "scan"}
MOST_SEARCHED = 20_000  # files, to learn whether a column without suffixes names images


class Source:
    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.image = path, None
        self.files: list[Any] = []  # of the images
        self.root = path.parent.parent if path.parent.name.lower() in TABLE_FOLDERS else path.parent
        if path.suffix.lower() == ".parquet":
            from eralab.data.readers.parquet import ParquetTable

            self.table: Table = (parquet := ParquetTable(path))
            if parquet.images:
                self.files = parquet.images
                self.image = next(index for index in range(parquet.width) if not parquet.column(index).kinds)
                return
        else:
            self.table = Table(path)
        if not (options.columns or (options.layout and options.layout["inputs"])):
            self.image = self._image_column(options)

    def reading(self, options: Options, split: str | None) -> Reading:
        named = self._paths() if self.image is not None and not self.files else []
        self.files = self.files or named
        return Reading([str(self.path), *named], lambda: [self.part(options, split)])

    def part(self, options: Options, split: str | None, labelled: bool = True) -> Part:
        columns = Columns(self.table, options, self.image, labelled)
        if self.image is None:
            return columns.part(split)
        self.files = self.files or self._paths()
        part = columns.annotate(image_part(self.path, self.files, None, [], options), split)
        labels: dict[Any, str] = {}
        for row, (file, label) in enumerate(zip(self.files, part.labels or [], strict=False)):
            if labels.setdefault(file, label) != label:
                raise UsageError(f"{self.table.at(row)}: {file} has several labels, but a sample needs exactly one.")
        return part

    def _image_column(self, options: Options) -> int | None:
        table, ignored = self.table, {str(name).casefold() for name in options.ignore}
        columns = [index for index in range(table.width) if table.name(index).casefold() not in ignored]
        for index in columns:
            if is_image(table.head[0][index]):
                return index
        named = [index for index in columns if table.header and self._could_name_files(index)]
        if not named:
            return None
        stems = set()
        with suppress(UsageError):  # a folder beside it that cannot be listed
            nearby = islice(files_under(self.root), MOST_SEARCHED)
            stems = {_key(Path(path).stem) for path in nearby if is_image(path)}
        found = {index: sum(_key(row[index].rpartition("/")[2]) in stems for row in table.head) for index in named}
        # Numbers may match by chance, so most must. A name needs only one match, as not all files were looked at.
        enough = [i for i in named if found[i] > (len(table.head) / 2 if table.head[0][i].isdecimal() else 0)]
        return max(enough, key=lambda index: (not table.head[0][index].isdecimal(), found[index]), default=None)

    def _could_name_files(self, index: int) -> bool:
        cells, words = [row[index] for row in self.table.head], {*words_of(self.table.header[index])}
        if words & FILE_WORDS:
            return True
        if not any(map(is_number, cells)):
            return len(set(cells)) == len(cells) > 5 or bool(words & {"id", "name"})
        # A table of features has numbered rows too, and numbered images may lie near it.
        return "id" in words and len(set(cells)) == len(cells) and self.table.width <= 5

    def _paths(self) -> list[str]:
        """A name is taken from the table's folder. Failing that, it is sought below it, with or without a suffix."""
        assert self.image is not None
        root = self.root

        @cache
        def index() -> dict[str, list[str]]:
            found = defaultdict(list)
            for path in filter(is_image, files_under(root)):
                for key in {_key(path.rpartition(os.sep)[2]), _key(Path(path).stem)}:
                    found[key].append(path)
            return found

        paths = []
        for row, cell in enumerate(self.table.cells.column(self.image).to_pylist()):
            name = cell.replace("\\", "/")
            found = [str(self.path.parent / name)]
            if not os.path.isfile(found[0]):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                found = index().get(_key(name.rpartition("/")[2]), [])
                for hint in (name.rpartition("/")[0].rpartition("/")[2], self.path.stem):  # test.csv, test_images/
                    hinted = [path for path in found if hint and _key(Path(path).parent.name).startswith(_key(hint))]
                    found = hinted or found
                if len(found) > 1 and (split := split_within(self.path.stem)):  # trainLabels.csv, train/
                    found = [path for path in found if split_within(os.path.relpath(path, root)) == split] or found
            if len(found) != 1:
                cause = f"could be {some(found)}" if found else f"is not an image in or below {root}"
                raise UsageError(f"{self.table.at(row, self.image)}: {name!r} {cause}.")
            paths.append(found[0])
        return paths


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
