"""Running one of many jobs, so that its failure is shown at once and costs the others nothing."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from eralab.console import terminal
from eralab.distributed.launch import is_first, is_rank
from eralab.errors import DivergedError, PrunedError, RunError, UsageError
from eralab.job import Job


class Outcome(NamedTuple):
    path: Path
    error: str | None = None


def tell(message: str, style: str | None = None) -> None:
    terminal(stderr=True, quiet=not is_first()).print(message, style=style, soft_wrap=True)


def attempt(job: Job) -> Outcome:
    try:
        return Outcome(job.run())
    except PrunedError:
        raise
    except Exception as error:
        if is_rank() and not isinstance(error, UsageError | DivergedError):
            raise  # the other ranks may not know of it, and would wait for this one for ever
        expected = isinstance(error, UsageError | RunError)
        if not job.quiet:
            tell(f"{job.path.name} failed: {error if expected else traceback.format_exc().rstrip()}", "red")
        return Outcome(job.path, str(error) if expected else f"{type(error).__name__}: {error}")


@contextmanager
def sharing_data() -> Iterator[None]:
    """A sweep's jobs share the data that they load. It may have changed by the next sweep, so it is dropped."""
    try:
        yield
    finally:
        from eralab.assembly import forget_shared_data  # which imports torch

        forget_shared_data()
