"""The gate between a stored configuration and anything that is built from it.

A `_target_` is code to run, and a logger's folder is a place to write. So a run may name only what this
installation's conf/ names, unless the user vouches for more.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from eralab.config.compose import CONF
from eralab.errors import UsageError


@dataclass(frozen=True)
class Trust:
    everything: bool = False  # --trust, which only the user can give
    own: Mapping[str, Any] = field(default_factory=dict)  # a configuration that the user has just composed

    @property
    def downloads(self) -> bool:
        return self.everything or bool(self.own)

    def check(self, config: Mapping[str, Any], source: Path) -> None:
        if self.everything:
            return
        unknown = set(targets(config)) - set(targets(self.own))
        if unknown:
            unknown -= {name for file in CONF.rglob("*.yaml") for name in targets(yaml.safe_load(file.read_bytes()))}
        if unknown:
            raise UsageError(
                f"{source} would run code that conf/ does not name: {', '.join(sorted(unknown))}.\n"
                "If you trust where the run came from, add --trust (in Python, trust=True)."
            )


def targets(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        if "_target_" in value:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from targets(item)
