"""A run's messages, on the terminal and in train.log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from eralab.console import terminal
from eralab.runs.files import writing


class RunLog:
    """Ranks other than the first are `quiet`."""

    def __init__(self, quiet: bool = False, in_sweep: bool = False) -> None:
        self.console = terminal(stderr=True, quiet=quiet)
        self.results = terminal(stderr=in_sweep, quiet=quiet)  # a sweep's result is its table
        self.file: Path | None = None

    @contextmanager
    def copied_to(self, file: Path) -> Iterator[None]:
        """The file also gets what goes through Python's logging, as it does under Hydra."""
        self.file, handler = file, logging.FileHandler(file, encoding="utf-8", delay=True)
        handler.setFormatter(logging.Formatter("[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"))
        if logging.root.handlers:  # or this one would silence the warnings that Python prints by default
            logging.root.addHandler(handler)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)
            handler.close()
            self.file = None

    def say(self, message: RenderableType, style: str | None = None) -> None:
        self.console.print(message, style=style, soft_wrap=isinstance(message, str | Text))
        self.record(message)

    def result(self, message: str, style: str | None = "bold") -> None:
        self.results.print(message, style=style, soft_wrap=True)
        self.record(message)

    def record(self, message: RenderableType) -> None:
        if self.file:
            with writing(self.file), self.file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                terminal(file=file, force_terminal=False, force_jupyter=False).print(message)
