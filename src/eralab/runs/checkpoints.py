"""Reading a run's checkpoints as data, and checking that they belong together."""

import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eralab.config.identity import differences
from eralab.config.schema import Config
from eralab.errors import UsageError
from eralab.runs.files import check_size, reading
from eralab.runs.folder import RunFolder, check_format
from eralab.runs.migrations import migrate_checkpoint

Checkpoint = dict[str, Any]
WITHIN_EPOCH = "within_epoch"  # a key that only a checkpoint from between two steps has

# Numbers from NumPy slip into many a state. Arrays of objects stay out, as their dtype's class is not here.
NUMPY: list[Any] = [np.ndarray, np.dtype, np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
NUMPY += {type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}


def read_checkpoint(path: Path, weights: bool = True) -> Checkpoint:
    """Without `weights`, the tensors are neither verified nor read until they are used."""
    with reading(path, most_bytes=math.inf):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
                    raise ValueError("it is compressed, and torch.save never is")
                if weights and archive.testzip():  # torch.load skips the checksums
                    raise ValueError("a checksum does not match")
            with torch.serialization.safe_globals(NUMPY):
                checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=not weights)
        except PermissionError:
            raise
        except pickle.UnpicklingError:
            raise ValueError("it holds Python objects, which could run code, so it was not opened.") from None
        except Exception as error:  # damage surfaces as almost any type, depending on the bytes it hit
            raise ValueError(f"{error}.") from None
        own = checkpoint.get("eralab") if isinstance(checkpoint, dict) else None
        check_size(own)
    check_format(own.get("format") if isinstance(own, dict) else None, path)
    with reading(path, most_bytes=math.inf):
        return migrate_checkpoint(dict(checkpoint))


def read_last(folder: RunFolder) -> Checkpoint:
    last = read_checkpoint(folder.last)
    _check_settings(folder, last, folder.last)
    return last


def read_best(folder: RunFolder) -> Checkpoint:
    """The best epoch's checkpoint. A copy made during training can hold another, and only last.ckpt can tell."""
    if not folder.last.exists():
        return read_checkpoint(folder.best)
    best = read_checkpoint(folder.best) if folder.best.exists() else None
    last = read_checkpoint(folder.last, weights=False)
    rows, epoch = _history(last)
    if epoch is not None and best and _history(best)[0] == rows[: epoch + 1]:
        _check_settings(folder, best, folder.best)
        return best
    if epoch == len(rows) - 1 and WITHIN_EPOCH not in last:  # best.ckpt is a copy of last.ckpt, and may be yet to come
        return read_last(folder)
    if not best:
        raise UsageError(f"{folder.best} is missing.")
    raise UsageError(
        f"{folder.best} is not this run's best epoch, which last.ckpt says is {epoch}. It is from another epoch or "
        "run. If the folder was copied during training, copy it again."
    )


def _history(checkpoint: Checkpoint) -> tuple[list[str], int | None]:
    """The epochs' scores, in a form in which NaN equals itself, and the best epoch."""
    state = checkpoint["callbacks"]["History"]
    check_size(state)
    return [repr(row | {"seconds": 0}) for row in state["rows"]], state["best_epoch"]


def _check_settings(folder: RunFolder, checkpoint: Checkpoint, path: Path) -> None:
    if not folder.config_file.exists():
        return
    changes = differences(folder.config(), Config.parse(checkpoint["eralab"]["config"]))
    if keys := [key for key in changes if key != "trainer.max_epochs"]:
        raise UsageError(f"{path} is from another run: its {keys[0]} is not that of {folder.config_file}.")


def scored_weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The weight average, if the run kept one."""
    state = checkpoint["state_dict"]
    if checkpoint["eralab"]["config"]["module"] is None:
        return dict(state)
    prefix = "average." if any(key.startswith("average.") for key in state) else "network."
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
