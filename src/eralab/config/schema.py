"""The types of the fixed keys. Their defaults and meanings are in conf/."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from eralab.arguments import Count, Fraction, NonNegative, Positive, Whole, explain
from eralab.errors import UsageError, nearest

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Part = Annotated[float, Field(gt=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, frozen=True, serialize_by_alias=True)


S = TypeVar("S", bound=Section)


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
    batch_size: Count
    shuffle: bool
    normalize: Literal["standard", "unit", "none"] | Statistics
    split_seed: Seed
    fraction: Part
    folds: Annotated[int, Field(ge=2)] | None
    fold: Whole | None
    augment: dict[str, NonNegative | int]

    @model_validator(mode="after")
    def fold_is_one_of_the_folds(self) -> Self:
        if (self.folds is None) != (self.fold is None) or (self.fold or 0) >= (self.folds or 1):
            raise ValueError("Set both data.folds=K and data.fold, from 0 to K - 1.")
        return self


class Ramp(Section):
    start: Fraction
    end: Fraction
    epochs: Count

    def at(self, epoch: int) -> float:
        return self.start + (self.end - self.start) * min(epoch / self.epochs, 1)


class OptimizerConfig(Target):
    lr: Positive
    momentum: Fraction | Ramp | None = None


class EarlyStopping(Section):
    patience: Count | Literal["auto"] | None


class Visualizer(Section):
    every: Count | Literal["auto"] | None = "auto"
    upload_samples: bool = False


class Freeze(Section):
    layers: list[str] = Field(default_factory=list)
    until_era: Count | None = None


class Tta(Section):
    shift: Whole = 0
    flip: bool = False

    @property
    def used(self) -> bool:
        return bool(self.shift or self.flip)


class Callbacks(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Target | None]
    early_stopping: EarlyStopping
    visualizer: Visualizer = Visualizer()


class TrainerConfig(Section):
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: Count | Literal["auto"]
    num_nodes: Count | None
    precision: Literal["auto", "32-true", "bf16-mixed"]
    max_epochs: Count | None
    check_val_every_n_epoch: Count
    accumulate_grad_batches: Count
    gradient_clip_val: Positive | None
    gradient_clip_algorithm: Literal["norm", "value"]
    limit_train_batches: Count | Part | None
    limit_val_batches: Count | Part | None
    num_sanity_val_steps: Whole
    log_every_n_steps: Count
    deterministic: bool
    detect_anomaly: bool
    find_unused_parameters: bool
    profiler: Literal["simple", "advanced", "pytorch"] | None


class Config(Section):
    data: DataConfig
    model: Target
    module: Target
    optimizer: OptimizerConfig
    schedule: Target
    callbacks: Callbacks
    trainer: TrainerConfig
    logger: Target | None = None
    seed: Seed | None
    monitor: Literal["val/acc", "val/loss"]
    test: bool | Literal["auto"]
    # A key that is added to the format needs a default, so that stored runs open without it.
    init_from: str | None = None
    freeze: Freeze = Freeze()
    tta: Tta = Tta()
    report: bool | Literal["auto"] = "auto"
    groups: dict[str, str]  # which file each group came from: names for people, with no effect on the result

    @model_validator(mode="after")
    def folds_leave_the_test_set_alone(self) -> Self:
        if self.data.folds and self.test is True:
            raise ValueError("Cross-validation never scores the test set. Leave test=true out.")
        return self

    @property
    def tests(self) -> bool:
        return not self.data.folds if self.test == "auto" else self.test

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        return validate(cls, values)

    def replace(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy with new values at dotted keys."""
        values = self.model_dump()
        for key, value in changes.items():
            *path, last = key.split(".")
            section = values
            for name in path:
                if not isinstance(section.get(name), dict):
                    raise UsageError(f"Unknown key {key}. {suggest_key(key, values)}")
                section = section[name]
            section[last] = value
        return self.parse(values)


def validate(schema: type[S], values: Mapping[str, Any]) -> S:
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise UsageError(_describe(error, values)) from None


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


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


def _describe(error: ValidationError, values: Mapping[str, Any]) -> str:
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
    if fault["type"] == "extra_forbidden":
        return f"Unknown key {key}. {suggest_key(key, values)}"
    if fault["type"] == "missing":
        return f"{key}.{fault['loc'][-1]} is required.".removeprefix(".")
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    return explain(faults[key], key, fault["input"])
