"""The errors that the command line reports in a few lines, without a traceback."""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec


class UsageError(ValueError):
    """The request cannot work as given. Exit code 2."""


class RunError(RuntimeError):
    """A run failed for a known reason, such as divergence or a full disk. Exit code 1."""


class DivergedError(RunError):
    """Raised on all ranks together."""


class PrunedError(RunError):
    """A search ended this trial."""


def require(module: str, extra: str) -> None:
    if not find_spec(module):
        raise UsageError(
            f'This needs {module}, which is not installed. In a checkout, run: pip install -e ".[{extra}]"\n'
            f"Elsewhere, install eralab again as eralab[{extra}], from the same wheel or URL."
        )


def require_part(name: str) -> None:
    if not find_spec(f"eralab.{name}"):
        raise UsageError(f"This needs src/eralab/{name}/, which has been removed from this project.")


def nearest(name: object, choices: Iterable[str]) -> str | None:
    """The choice that a slip of the fingers could have turned into `name`."""
    return next(iter(difflib.get_close_matches(str(name), choices, n=1, cutoff=0.66)), None)


def suggest(name: object, choices: Iterable[str]) -> str:
    """Offer the valid name nearest to a wrong one or, if none is near, all of a few."""
    choices = list(choices)
    if near := nearest(name, choices):
        return f"Did you mean {near}?"
    if len(choices) > 25:
        return ""
    return f"Choose from: {', '.join(choices)}." if choices else "There is nothing to set there."
