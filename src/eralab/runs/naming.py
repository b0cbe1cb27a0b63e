"""The folder of a run or sweep that the user did not name."""

import hashlib
import itertools
import os
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

CLAIM = ".slurm-restart-"


def requeued() -> bool:
    return int(os.getenv("SLURM_RESTART_COUNT") or 0) > 0


def new_path(name: str, identity: object) -> Path:
    """A folder that no other command gets. Only a requeued SLURM job gets the ones that it had before.

    All commands of a script share the job's id, and may be alike. So in each attempt at the job, the nth command
    with this `identity` claims the nth folder.
    """
    job = os.getenv("SLURM_JOB_ID")
    if not job:
        return Path("runs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}_{secrets.token_hex(3)}")
    stem = f"slurm-{job}_{name}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:6]}"
    paths = (Path("runs", stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    return next(path for path in paths if _claim(path))


def _claim(path: Path) -> bool:
    with suppress(FileExistsError):
        path.mkdir(parents=True, exist_ok=requeued())
        (path / f"{CLAIM}{os.getenv('SLURM_RESTART_COUNT') or 0}").touch(exist_ok=False)
        return True
    return False


def job_name(swept: Sequence[str]) -> str:
    """Such as `model-mlp_seed-0`. If the name had to lose anything, a hash keeps it apart from the others."""
    exact = "_".join(text.lstrip("+").replace("=", "-", 1) for text in swept) or "run"
    name = re.sub(r"[^\w.+-]+", "-", exact, flags=re.ASCII).strip("-")[:120]
    return name if name == exact else f"{name}_{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
