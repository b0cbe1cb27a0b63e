"""The types of the keys that eralab itself reads. Their meanings are in conf/, and any other key is kept."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from eralab.arguments import Count, Fraction, NonNegative, Positive, Whole, explain
from eralab.errors import UsageError, nearest, suggest

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Part = Annotated[float, Field(gt=0, le=1)]

Precision = Literal[
    "auto", "32-true", "bf16-mixed", "16-mixed", "bf16-true", "16-true", "64-true", "bf16", "16", "32", "64", 16, 32, 64
]

# A stored configuration holds these in place of what differs between two repeats of one experiment.
RUN_DIR, SEED = "${run_dir}", "${seed}"
ENVIRONMENT = r"\$\{oc\.env:(\w+)(,[^}]*)?\}"  # which is what it holds of a secret

LOWER_IS_BETTER = r"loss|err(or)?|r?mse|msle|mae|mape|nll|ece|ppl|perplexity|wer|cer|fid|kld?|bpd|brier"
HIGHER_IS_BETTER = r"acc(uracy)?|auroc|auc|auprc|f1|m?ap|mcc|top\d+|precision|recall|r2|m?iou|dice|psnr|ssim|bleu|kappa"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True, serialize_by_alias=True)


class Target(Section):
    """A class or function to call. Keys beyond the fixed ones are its arguments."""

    model_config = ConfigDict(extra="allow")
    target: str = Field(alias="_target_")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Statistics(Section):
    mean: list[float]
    std: list[Positive]


class DataConfig(Target):
    """A LightningDataModule may give these names its own meaning, so `Serving` checks them where eralab serves."""

    batch_size: Count | Literal["auto"] = 250
    shuffle: Any = True
    normalize: Any = "standard"
    split_seed: Seed = 0
    fraction: Any = 1.0
    val_fraction: Any = None
    test_fraction: Any = None
    folds: Any = None
    fold: Any = None
    augment: Any = Field(default_factory=dict)
    chosen: list[str] | None = None  # the keys above that the user set to their very defaults

    def check_serving(self) -> None:
        validate(_Served, {"data": self.model_dump(include=set(Serving.model_fields))})


class Serving(Section):
    shuffle: bool
    normalize: Literal["standard", "unit", "none"] | Statistics
    fraction: Part
    val_fraction: Fraction | None
    test_fraction: Fraction | None
    folds: Annotated[int, Field(ge=2)] | None
    fold: Whole | None
    augment: dict[str, Any]

    @model_validator(mode="after")
    def fold_is_one_of_the_folds(self) -> Self:
        if (self.folds is None) != (self.fold is None) or (self.fold or 0) >= (self.folds or 1):
            raise ValueError("Set both data.folds=K and data.fold, from 0 to K - 1.")
        if self.folds and self.val_fraction == 0:
            raise ValueError("data.folds holds a fold out for validation, so data.val_fraction cannot be 0.")
        if (self.val_fraction or 0) + (self.test_fraction or 0) >= 1:
            raise ValueError("data.val_fraction and data.test_fraction leave nothing to train on.")
        return self


class _Served(Section):
    data: Serving


class Ramp(Section):
    start: Fraction
    end: Fraction
    epochs: Count

    def at(self, epoch: int) -> float:
        return self.start + (self.end - self.start) * min(epoch / self.epochs, 1)


class OptimizerConfig(Target):
    lr: Positive | None = None
    momentum: Fraction | Ramp | None = None


class Freeze(Section):
    layers: list[str] = Field(default_factory=list)
    until_era: Count | None = None


class ParamGroups(Section):
    factors: dict[str, Positive] | None = None
    layer_decay: Part | None = None
    decay_weights_only: bool | None = None

    @field_validator("factors", mode="before")
    @classmethod
    def dots_are_part_of_a_name(cls, value: Any) -> Any:
        return flatten(value) if isinstance(value, dict) else value

    @property
    def used(self) -> bool:
        return bool(self.factors or self.layer_decay or self.decay_weights_only)


class Tta(Section):
    shift: Whole = 0
    flip: bool = False

    @property
    def used(self) -> bool:
        return bool(self.shift or self.flip)


class TrainerConfig(Section):
    """Keys beyond these are checked against the Trainer's signature."""

    model_config = ConfigDict(extra="allow")
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: Count | Annotated[list[Whole], Field(min_length=1)] | Literal["auto", -1] = 1
    num_nodes: Count | None = None
    precision: Precision = "auto"
    max_epochs: Count | Literal[-1] | None = None
    check_val_every_n_epoch: Count | None = 1
    accumulate_grad_batches: Count = 1
    gradient_clip_val: NonNegative | None = None
    gradient_clip_algorithm: Literal["norm", "value"] | None = "norm"
    limit_train_batches: Count | Part | None = None
    limit_val_batches: Whole | Part | None = None
    num_sanity_val_steps: Annotated[int, Field(ge=-1)] = 0
    log_every_n_steps: Count = 50
    deterministic: bool | Literal["warn"] = False
    detect_anomaly: bool = False
    find_unused_parameters: bool = False
    profiler: Literal["simple", "advanced", "pytorch"] | Target | None = None

    def get(self, key: str) -> Any:
        return (self.model_extra or {}).get(key)


class Config(Section):
    model_config = ConfigDict(extra="allow")
    data: DataConfig
    model: Target
    module: Target | None = None  # None if the model is a LightningModule
    optimizer: OptimizerConfig | None = None
    schedule: Target | None = None
    callbacks: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    trainer: TrainerConfig = TrainerConfig()
    logger: dict[str, Any] | None = None
    seed: Seed | None = 0
    monitor: str | None = "val/acc"
    monitor_mode: Literal["min", "max", "auto"] = "auto"
    test: bool | Literal["auto"] = "auto"
    checkpoint_minutes: Positive | None = 10
    init_from: str | None = None
    freeze: Freeze = Freeze()
    param_groups: ParamGroups = ParamGroups()
    tta: Tta = Tta()
    report: bool | Literal["auto"] = "auto"
    groups: dict[str, str]  # which file each group came from: names for people, with no effect on the result

    @field_validator("callbacks", mode="before")
    @classmethod
    def null_is_no_callback(cls, value: Any) -> Any:
        return value or {}

    @model_validator(mode="after")
    def keys_agree(self) -> Self:
        if self.data.folds and self.test is True:
            raise ValueError("Cross-validation never scores the test set. Leave test=true out.")
        if self.monitor and self.monitor.startswith("test"):
            raise ValueError(f"monitor={self.monitor} would choose the best epoch by the test set.")
        if self.monitor and self.monitor_mode == "auto" and not usual_mode(self.monitor):
            raise ValueError(f"Is a lower or a higher {self.monitor} better? Set monitor_mode=min or monitor_mode=max.")
        if self.data.target.startswith("eralab."):
            self.data.check_serving()
        return self

    @property
    def mode(self) -> str:
        """Whether the monitored score should be low or high."""
        return (usual_mode(self.monitor or "") or "max") if self.monitor_mode == "auto" else self.monitor_mode

    def mode_of(self, metric: str) -> str | None:
        return self.mode if metric == self.monitor else usual_mode(metric)

    def ranked_by(self, summary: Mapping[str, Any]) -> str | None:
        """The monitor. A classifier that picks its epoch by loss, or keeps its last, is still ranked by accuracy."""
        names = [self.monitor] if self.monitor and self.monitor != "val/loss" else []
        names += ["val/acc", "val/loss", *(name for name in summary if name.startswith("val") and usual_mode(name))]
        return next((name for name in names if summary.get(name) is not None), None)

    def located(self, folder: Path, secrets: bool = False) -> Self:
        """With the run's folder and its seed filled in. Only a trusted run gets `secrets` from the environment."""

        def fill(text: str) -> Any:
            if secrets and (variable := re.fullmatch(ENVIRONMENT, text)):
                return os.getenv(variable[1])
            return self.seed if text == SEED else text.replace(RUN_DIR, str(folder.absolute()))

        return self.parse(map_strings(self.model_dump(), fill))

    @property
    def tests(self) -> bool:
        return not self.data.folds if self.test == "auto" else self.test

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        return validate(cls, values)

    def replace(self, changes: Mapping[str, Any], adding: bool = False) -> Self:
        """A checked copy with new values at dotted keys. With `adding`, the sections above them may be new."""
        values = self.model_dump()
        for key, value in changes.items():
            *path, last = key.split(".")
            section = values
            for name in path:
                if adding and section.get(name) is None:
                    section[name] = {}
                if not isinstance(section.get(name), dict):
                    raise UsageError(f"Unknown key {key}. {suggest_key(key, values)}")
                section = section[name]
            section[last] = value
        return self.parse(values)


def usual_mode(name: str) -> str | None:
    """`min` or `max`, if a metric's name tells."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    lower = any(re.fullmatch(LOWER_IS_BETTER, word) for word in words)
    higher = any(re.fullmatch(HIGHER_IS_BETTER, word) for word in words)
    if lower and (not higher or re.fullmatch(LOWER_IS_BETTER, words[-1])):  # dice_loss is a loss
        return "min"
    return "max" if higher and not lower else None


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def validate[S: Section](schema: type[S], values: Mapping[str, Any]) -> S:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise UsageError(_describe(error, values, schema)) from None


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def has_key(values: Mapping[str, Any], key: str) -> bool:
    """Whether a dotted key names a value or a section."""
    return any(f"{name}.".startswith(f"{key}.") for name in flatten(values))


def suggest_key(wrong: str, values: Mapping[str, Any]) -> str:
    """The key that is near a wrong one, if any is. The wrong one may lack its section, as `lr` does."""
    keys = [key for key in flatten(values) if not f"{key}.".startswith((f"{wrong}.", "groups.", "hydra."))]
    near = next((key for key in keys if key.endswith(f".{wrong}")), None)
    if not near:  # part by part, or a long section's name would make all its keys look alike
        keys, found = [*keys, *Config.model_fields, "experiment", "debug"], list[str]()
        for depth, part in enumerate(wrong.split(".")):
            parts = [key.split(".") for key in keys]
            found.append(nearest(part, [key[depth] for key in parts if key[:depth] == found and key[depth:]]) or "")
        near = ".".join(found) if all(found) else None
    return f"Did you mean {near}?" if near else ""


def _describe(error: ValidationError, values: Mapping[str, Any], schema: type[Section]) -> str:
    """The first fault, by the key that the user would type. Pydantic's paths also name the members of unions."""
    faults: dict[str, list[Any]] = {}
    for fault in error.errors():
        path: list[str] = []
        value: Any = values
        for name in fault["loc"]:
            if isinstance(value, Mapping) and name in value:
                path, value = [*path, str(name)], value[name]
        faults.setdefault(".".join(path), []).append({**fault, "input": value})
    key = max(faults, key=lambda key: key.count("."))
    fault = faults[key][-1]
    if fault["type"] == "extra_forbidden" and schema is not Config:  # a file of its own, whose keys may be left out
        layout = schema.model_json_schema()
        names = [name for part in (layout, *layout.get("$defs", {}).values()) for name in part.get("properties", [])]
        wrong = key.rpartition(".")[2]
        return f"Unknown key {key}. {suggest(wrong, dict.fromkeys(name for name in names if name != wrong))}"
    if fault["type"] == "extra_forbidden":
        return f"Unknown key {key}. {suggest_key(key, values)}"
    if fault["type"] == "missing":
        return f"{key}.{fault['loc'][-1]} is required.".removeprefix(".")
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    return explain(faults[key], key, fault["input"])
