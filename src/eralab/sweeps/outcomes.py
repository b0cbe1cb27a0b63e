"""How one of many jobs ended."""

import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from eralab.errors import RunError, UsageError


class Outcome(NamedTuple):
    path: Path
    error: str | None = None

    @property
    def status(self) -> str:
        """A job that its scheduler gave up on has not failed: the same command continues it."""
        return "interrupted" if str(self.error).startswith("UncompletedJobError") else "failed"

    def name_in(self, folder: Path) -> str:
        return os.path.relpath(self.path, folder) if self.path != folder else folder.name


def describe_error(error: BaseException, in_full: bool = False) -> str:
    """An error that eralab did not foresee has its type or, `in_full`, its traceback."""
    if isinstance(error, UsageError | RunError):
        return str(error)
    return "".join(traceback.format_exception(error)).rstrip() if in_full else f"{type(error).__name__}: {error}"


def list_failures(failures: Sequence[Outcome], folder: Path) -> str:
    lines = (f"\n  {failure.name_in(folder)}: {str(failure.error).partition('\n')[0]}" for failure in failures)
    return f"{len(failures)} {' or '.join(sorted({failure.status for failure in failures}))}:{''.join(lines)}"


@contextmanager
def sharing_data() -> Iterator[None]:
    """A sweep's jobs share the data that they load. It may have changed by the next sweep, so it is dropped."""
    try:
        yield
    finally:
        if loaded := sys.modules.get("eralab.factory.data"):
            loaded.forget_shared_data()
