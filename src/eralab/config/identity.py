"""When two configurations are the same run, and which overrides a stored run can take."""

from collections.abc import Sequence
from typing import Any

from eralab.config.compose import compose, groups, parse, with_absolute_paths
from eralab.config.schema import Config, flatten, has_key, suggest_key, usual_mode
from eralab.errors import UsageError

# Where a run happens, who watches it, and whether it is scored yet.
CIRCUMSTANCES = (
    "groups",
    "logger",
    "report",
    "test",
    "checkpoint_minutes",
    "callbacks.norms",
    "callbacks.progress",
    "callbacks.report",
    "callbacks.tracking",
    "callbacks.visualizer",
    "data.path",
    "data.skip_unreadable",  # the fingerprint tells which images there were
    "trainer.accelerator",
    "trainer.devices",
    "trainer.num_nodes",
    "trainer.log_every_n_steps",
    "trainer.detect_anomaly",
    "trainer.find_unused_parameters",
    "trainer.profiler",
    "trainer.strategy",
    "trainer.enable_progress_bar",
    "trainer.enable_model_summary",
)


def settings(config: Config) -> dict[str, Any]:
    """All that decides the result, by dotted key."""
    flat = flatten(config.model_dump())
    if isinstance(layers := config.model.arguments.get("layers"), dict):
        flat["model.layers"] = [name for name in layers if layers[name] is not None]  # their order wires them
    if config.mode == usual_mode(config.monitor or "") or not config.monitor:
        del flat["monitor_mode"]
    flat = {key: value for key, value in flat.items() if not str(value).startswith("eralab.callbacks.")}  # every run's
    if config.data.target == "eralab.data.local":  # where null is a choice, and auto the default
        group = flat.pop("data.group", "auto")
        flat |= {} if group == "auto" else {"data.group": "off" if group is None else group}
    outside = tuple(f"{key}." for key in CIRCUMSTANCES)
    return {key: value for key, value in flat.items() if value is not None and not f"{key}.".startswith(outside)}


def differences(stored: Config, wanted: Config) -> dict[str, tuple[Any, Any]]:
    old, new = settings(stored), settings(wanted)
    return {key: (old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)}


def list_differences(changes: dict[str, tuple[Any, Any]]) -> str:
    lines = [f"\n  {key} is {old} there, {new} here" for key, (old, new) in changes.items()]
    return "".join(lines[:4]) + (f"\n  and {len(lines) - 4} more" if len(lines) > 4 else "")


def with_recorded_values(wanted: Config, stored: Config) -> Config:
    """`seed=null` and `precision=auto` mean, in a folder that holds a run, whatever that run drew."""
    changes: dict[str, Any] = {}
    if wanted.seed is None:
        changes["seed"] = stored.seed
    if wanted.trainer.precision == "auto":
        changes["trainer.precision"] = stored.trainer.precision
    if wanted.data.batch_size == "auto" and stored.data.batch_size == 250:  # the default of format 1
        changes["data.batch_size"] = 250
    return wanted.replace(changes)


def overridden(stored: Config, overrides: Sequence[str]) -> Config:
    """A stored configuration under new overrides. It never meets OmegaConf, so nothing in it is interpolated."""
    sections: dict[str, Any] = {}
    values: dict[str, Any] = {}
    names: dict[str, Any] = dict(stored.groups)
    for override in sorted(parse(overrides), key=lambda override: override.key_or_group not in groups()):
        key, text = override.key_or_group, str(override.input_line)
        if override.is_sweep_override() or override.is_delete() or key.startswith(("hydra", "experiment", "debug")):
            raise UsageError(f"{text} cannot be applied to a stored run.")
        if key not in groups():
            values[key] = override.value()
            known = stored.replace(sections).model_dump()
            is_slip = key.partition(".")[0] not in stored.model_dump()  # nothing can refer to it any more
            if is_slip or not (text.startswith("+") or has_key(known, key)):
                raise UsageError(f"Unknown key {key}. {suggest_key(key, stored.model_dump())}")
        elif key == "trainer":  # only its choice of hardware
            trainer = compose([text]).trainer
            sections |= {"trainer.accelerator": trainer.accelerator, "trainer.devices": trainer.devices}
        else:
            sections[key] = None if override.value() is None else compose([text]).model_dump()[key]
        if key in groups():
            names[key] = override.value()
    sections["groups"] = {key: str(name) for key, name in names.items() if name is not None}
    if "monitor" in values and values["monitor"] != stored.monitor:
        values.setdefault("monitor_mode", "auto")
    return with_absolute_paths(stored.replace(sections | values, adding=True))
