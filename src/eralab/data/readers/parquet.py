"""A Parquet file as a table of text, with any images that it embeds as Hugging Face does."""

import io
import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import pyarrow as pa
from pyarrow import compute, parquet

from eralab.data.readers.table import Table
from eralab.errors import UsageError


class Embedded(io.BytesIO):
    """An image's bytes, which an error names by their place."""

    def __init__(self, content: bytes | None, place: str) -> None:
        super().__init__(content or b"")
        self.place = place

    def __str__(self) -> str:
        return self.place


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        try:
            stored = parquet.read_table(path)
        except (pa.ArrowException, OSError) as error:
            raise UsageError(f"Cannot read {path}: {error}") from None
        self.path, self.separator, self.skipped = path, ",", []
        self.header, self.width = stored.column_names, stored.num_columns
        features = (
            json.loads((stored.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        )
        self.images: list[Embedded] = []
        columns = []
        for name, column in zip(self.header, stored.columns, strict=True):
            if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
                column = compute.struct_field(column, "bytes")
            if (pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)) and not self.images:
                self.images = list(map(Embedded, column.to_pylist(), self.places(), strict=False))
                column = pa.nulls(len(column))
            elif pa.types.is_nested(column.type):
                raise UsageError(
                    f"{path}, column {name} holds lists. Each cell needs one value, and each row one label."
                )
            elif classes := features.get(name, {}).get("names"):  # in which -1 stands for no label
                column = pa.array([classes[one] if one in range(len(classes)) else "" for one in column.to_pylist()])
            columns.append(compute.utf8_trim_whitespace(column.cast(pa.string()).fill_null("")))
        self.cells = pa.table(columns, names=list(map(str, range(self.width))))
        self.head = [list(row.values()) for row in self.cells.slice(0, 60).to_pylist()]
        if not self.head:
            raise UsageError(f"{path} holds no rows.")

    def places(self) -> Iterator[str]:
        return (f"{self.path}, row {row}" for row in count())
