"""One run to carry out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eralab.config.schema import Config
from eralab.runs.trust import Trust


@dataclass(frozen=True)
class Job:
    config: Config
    path: Path
    trust: Trust
    overrides: tuple[str, ...] = ()  # as typed
    inherited: tuple[str, ...] | None = None  # in a rerun, the stored run's overrides
    interpolated: frozenset[str] = frozenset()  # the top-level keys that other keys refer to
    hydra: dict[str, Any] | None = (
        None  # what HydraConfig holds, for ranks and resumed runs, which Hydra does not start
    )
    resuming: bool = False  # by `eralab resume`, which alone may change a run's length
    sweep: str | None = None  # the name of the sweep or search that it is part of
    quiet: bool = False  # print nothing, because other jobs share the terminal
    callbacks: tuple[Callable[[], Any], ...] = ()  # each makes one that is no part of the configuration
    modules: frozenset[str] = frozenset()  # those loaded before it began

    def typed(self, section: str) -> bool:
        """Whether an override sets this section or a key in it."""
        overrides = [*(self.inherited or ()), *self.overrides]
        return any(text.lstrip("+").startswith((f"{section}=", f"{section}.")) for text in overrides)
