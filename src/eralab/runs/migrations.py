"""Brings what an earlier release stored to today's format, as it is read. No other module knows an old name."""

import hashlib
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

FORMAT = 2

CALLBACKS_OF_FORMAT_2 = {
    "seeding": "eralab.callbacks.seeding.Seeding",
    "signals": "eralab.callbacks.signals.StopOnSignal",
    "validation": "eralab.callbacks.validation.ValidateAtEnd",
    "history": "eralab.callbacks.history.History",
    "eras": "eralab.callbacks.eras.Eras",
    "early_stopping": "eralab.callbacks.early_stopping.EarlyStopping",
    "features": "eralab.callbacks.features.ReuseFeatures",
    "predictions": "eralab.callbacks.predictions.Predictions",
    "checkpoint": "eralab.callbacks.checkpoint.Checkpoint",
    "within_epoch": "eralab.callbacks.within_epoch.SaveWithinEpoch",
    "progress": "eralab.callbacks.progress.Progress",
    "tracking": "eralab.callbacks.tracking.Tracking",
    "norms": "eralab.reports.norms.Norms",
    "visualizer": "eralab.reports.visualizer.Visualizer",
    "report": "eralab.reports.callback.Report",
}


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    config = dict(config)
    callbacks = dict(config.get("callbacks") or {})
    if "monitor_mode" not in config:  # format 1
        config["monitor_mode"] = "auto"
        for name in CALLBACKS_OF_FORMAT_2.keys() & callbacks.keys() - {"early_stopping", "visualizer"}:
            callbacks[f"own_{name}"] = callbacks.pop(name)
        ours = {name: {"_target_": target, **callbacks.pop(name, {})} for name, target in CALLBACKS_OF_FORMAT_2.items()}
        callbacks = ours | callbacks
        if isinstance(data := config.get("data"), dict) and str(data.get("_target_")).startswith("eralab."):
            config["data"] = data | {
                "augment": {**dict.fromkeys(["crop", "jitter", "policy", "fill", "sizes"]), **data.get("augment", {})}
            }
        if logger := config.get("logger"):
            config["logger"] = {
                **logger,
                "_target_": str(logger.get("_target_")).replace("eralab.tracking.", "eralab.loggers."),
            }
    callbacks.setdefault("within_epoch", {"_target_": CALLBACKS_OF_FORMAT_2["within_epoch"]})
    if not find_spec("eralab.reports"):  # a fork may delete it, and keep its runs
        callbacks = {name: entry for name, entry in callbacks.items() if "eralab.reports." not in repr(entry)}
    return config | {"callbacks": callbacks}


def migrate_summary(summary: dict[str, Any]) -> dict[str, Any]:
    if summary["format"] == 1 and "data" in summary:
        summary["data"] = _fingerprint(summary["data"])
    return summary | {"format": FORMAT}


def migrate_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    own, callbacks = checkpoint["eralab"], checkpoint["callbacks"]
    own["config"] = migrate_config(own["config"])
    if own["format"] == 1:
        own["data"]["fingerprint"] = _fingerprint(own["data"]["fingerprint"])
        position = callbacks["Eras"]["position"]
        callbacks["History"] = {
            "rows": callbacks["Eras"]["history"],
            "stopped": position["stopped_early"],
            **{key: position[key] for key in ("best_epoch", "stale", "diverged")},
        }
        callbacks["Eras"] = {"state": position, "active": True, "rates": [], "factor": 0.0}
        callbacks["Checkpoint"] = {"seconds": callbacks.pop("Commit")["seconds"], "metrics": {}}
    own["format"] = FORMAT
    return checkpoint


def _fingerprint(parts: dict[str, str]) -> dict[str, str]:
    """Format 1 hashed a LightningDataModule's validation batches, which is not what `val` holds now."""
    return {"val_batches": parts["val"]} if list(parts) == ["val"] else parts


def comparable_fingerprint(data: Any, recorded: Mapping[str, str]) -> dict[str, str]:
    """The data's fingerprint, with what it takes to compare it to one of format 1."""
    if "val_batches" not in recorded or not hasattr(data, "after_setup"):
        return dict(data.spec.fingerprint)
    import torch

    digest = hashlib.sha256()
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(data.after_setup["fit"])
        for inputs, labels in data.batches("val"):
            digest.update(inputs.float().numpy().tobytes() + labels.numpy().tobytes())
    return {**data.spec.fingerprint, "val_batches": digest.hexdigest()[:16]}
