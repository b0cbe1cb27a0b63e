"""The gate between a stored configuration and anything that is built from it.

A `_target_` is code to run, and a logger's folder is a place to write. So a run may name only what this
installation's conf/ names, unless the user vouches for more.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from eralab.config.compose import CONF
from eralab.config.schema import RUN_DIR
from eralab.errors import UsageError

DOWNLOADING = ("eralab.data.", "eralab.models.timm.")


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
        code = set(targets(config)) - set(targets(self.own))
        outside = {place for key in ("logger", "callbacks", "trainer") for place in places(config.get(key))}
        outside -= set(places(self.own))
        if code or outside:
            files = [yaml.safe_load(file.read_bytes()) for file in CONF.rglob("*.yaml")]
            code, outside = code - set(targets(files)), outside - set(places(files))
        # These download as they are built, so they stay where eralab can tell them not to.
        inner = [{**config[key], "_target_": None} if key in ("data", "model") else config[key] for key in config]
        code |= {name for name in targets(inner) if name.startswith(DOWNLOADING)} - set(targets(self.own))
        advice = "If you trust where the run came from, add --trust (in Python, trust=True)."
        if code:
            raise UsageError(f"{source} would run code that conf/ does not name: {', '.join(sorted(code))}.\n{advice}")
        if outside:
            raise UsageError(f"{source} names a place outside its folder: {min(outside)!r}.\n{advice}")


def targets(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        if "_target_" in value:
            yield str(value["_target_"])
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from targets(item)


def places(value: object, key: str = "") -> Iterator[str]:
    """The texts that are, or may be, a folder, file or address outside the run."""
    if isinstance(value, bytes) or (key == "settings" and value) or (key in ("save_dir", "dir") and value is None):
        yield f"{key}: {value!r}"  # W&B's settings name many places; without a folder, it takes the current one
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from places(item, str(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from places(item, key)
    elif isinstance(value, str):
        named = re.search(r"(dir|path|file|folder|root|location|ur[il]|host|_args_)$", key)
        leads_out = re.search(r"(^|[/\\])\.\.([/\\]|$)|://|^[/~\\]|^[A-Za-z]:|^\$\{run_dir\}[^/]", value)
        if leads_out or RUN_DIR in value[1:] or (named and not value.startswith(RUN_DIR)):
            yield value
