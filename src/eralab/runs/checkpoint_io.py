"""Writing checkpoints that survive a crash and load without running code."""

import io
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import TorchCheckpointIO
from omegaconf import OmegaConf

from eralab.errors import UsageError
from eralab.runs.checkpoints import NUMPY, read_checkpoint
from eralab.runs.files import replace_file


class AtomicIO(TorchCheckpointIO):
    """Lightning's own writes through the temporary folder, which is not atomic, and hides permission errors."""

    verified = False
    in_hand: dict[str, Any] | None = None  # what the next load gives, because it has been read already

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        content = io.BytesIO()  # torch would turn a full disk's error into one of its own
        torch.save(checkpoint, content)
        if not self.verified:
            content.seek(0)
            with torch.serialization.safe_globals(NUMPY):
                objects = torch.serialization.get_unsafe_globals_in_checkpoint(content)
            if objects:
                raise UsageError(
                    f"The checkpoint would hold objects that cannot be loaded safely: {', '.join(sorted(objects))}.\n"
                    "Give state_dict and on_save_checkpoint only tensors, numbers, text, lists and dictionaries."
                )
            self.verified = True
        replace_file(Path(path), content.getbuffer())

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint, self.in_hand = self.in_hand, None
        return checkpoint or read_checkpoint(Path(path))


def keep_plain_hyperparameters(checkpoint: dict[str, Any]) -> list[str]:
    """Drop those that are objects, such as a network or a partial, and return their names."""
    left_out = []
    for prefix in ("", "datamodule_"):
        checkpoint.pop(f"{prefix}hparams_type", None)
        if (key := f"{prefix}hyper_parameters") in checkpoint:
            values = {
                name: OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
                for name, value in checkpoint[key].items()
            }
            checkpoint[key] = {name: value for name, value in values.items() if _is_plain(value)}
            left_out += [name for name in values if name not in checkpoint[key]]
    return left_out


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, [*value, *value.values()]))
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str, torch.Tensor)
