"""Which code and which libraries made a run."""

import platform
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parents[1]


@cache  # the code that a process has loaded does not change under it
def code() -> tuple[dict[str, Any], bytes]:
    """Entries for the summary, and the uncommitted changes to tracked files."""
    # A checkout of eralab is the researcher's project. An installed eralab serves the project that it is run in.
    project = PACKAGE if PACKAGE.parent.name == "src" else Path.cwd()
    commit = _git(project, "rev-parse", "--verify", "HEAD").decode().strip()
    diff = _git(project, "diff", "--no-ext-diff", "--no-color", "HEAD") if commit else b""
    versions = {"python": platform.python_version()}
    for name in ("eralab", "torch", "lightning", "torchmetrics", "hydra-core", "numpy"):
        versions[name] = next((found.version for found in metadata.distributions(name=name)), "not installed")
    return {"git_commit": commit or None, "versions": versions}, diff


def _git(folder: Path, *arguments: str) -> bytes:
    try:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True).stdout
    except OSError, subprocess.CalledProcessError:  # no git, or no repository
        return b""
