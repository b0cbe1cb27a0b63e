"""From `data` to eralab's own Data, or to a researcher's LightningDataModule."""

import inspect
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch.utils import data as torch_data

from eralab.arguments import call, parameters
from eralab.config.instantiate import instantiate, locate
from eralab.config.schema import Config, DataConfig
from eralab.data.augment import Augment
from eralab.data.loader import Data, Spec, fitting_batch_size
from eralab.data.splits import Dataset, seeded
from eralab.distributed.launch import cores
from eralab.errors import UsageError

if TYPE_CHECKING:
    from lightning import Trainer

    from eralab.data.external import ExternalData

# The keys that every `data` has.
COMMON = (
    "batch_size",
    "shuffle",
    "normalize",
    "fraction",
    "val_fraction",
    "test_fraction",
    "folds",
    "fold",
    "augment",
)

_sources: dict[str, Dataset] = {}
_prepared: dict[str, Data] = {}


def load_data(
    run: Config,
    trainer: Trainer | None = None,
    shared: bool = False,
    download: bool = True,
    trained: Spec | None = None,
) -> Data | ExternalData:
    """With `shared`, what is loaded stays for the sweep's other jobs."""
    config, model_size, framing = run.data, _model_says(run, "input_size"), _model_says(run, "framing")
    sources, prepared = (_sources, _prepared) if shared else ({}, {})
    if trained and not trained.framing:  # a stored run goes on stretching
        framing = None
    origin = repr((config.target, config.arguments, model_size, framing, bool(trained and not trained.audited)))
    if "download" in config.arguments and not download:
        config = config.model_copy(update={"download": False})
    if (source := sources.get(origin)) is None:
        with seeded(config.split_seed):
            source = _build_source(config, model_size=model_size, framing=framing, download=download, trained=trained)
    if not isinstance(source, Dataset):
        return _external(run, source, trainer, stored=trained is not None)

    config.check_serving()
    asked = call(Augment, "data.augment", _set(config.augment))
    augment = None if asked == Augment(elastic_sigma=asked.elastic_sigma) else asked
    division = config.model_dump(
        include={"normalize", "split_seed", "folds", "fold", "fraction", "val_fraction", "test_fraction"}
    )
    key = repr((origin, division))
    _remember(sources, origin, source)
    _remember(prepared, key, prepared.get(key) or Data.prepare(source, 1, **division))
    size = fitting_batch_size(len(prepared[key].splits["train"])) if config.batch_size == "auto" else config.batch_size
    return replace(prepared[key], batch_size=size, shuffle=config.shuffle, augment=augment)


def _model_says(run: Config, question: str) -> Any:
    method = getattr(locate(run.model.target, "model"), question, None)
    return call(method, "model", run.model.arguments) if method and run.model.target.startswith("eralab.") else None


def forget_shared_data() -> None:
    _sources.clear()
    _prepared.clear()


def _remember(store: dict[str, Any], key: str, value: object) -> None:
    store[key] = value
    if len(store) > 8:  # so that a sweep over the data's own settings does not fill the memory
        del store[next(iter(store))]


def _changed(config: DataConfig) -> dict[str, Any]:
    """The common keys that are not at their defaults."""
    defaults = DataConfig(_target_="")
    changed = {key: getattr(config, key) for key in COMMON if getattr(config, key) not in (getattr(defaults, key), {})}
    if isinstance(config.augment, dict):
        changed["augment"], usual = _set(config.augment), vars(Augment())
        if usual | changed["augment"] == usual:
            del changed["augment"]
    return changed


def _set(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if value is not None}


def _build_source(config: DataConfig, **offered: Any) -> Any:
    function = locate(config.target, "data")
    named, open_ended = parameters(function)
    if inspect.isclass(function) and issubclass(function, torch_data.Dataset) and "num_workers" not in named:
        config = DataConfig(**config.model_dump(exclude={"num_workers"}))  # which is for its loaders
    required = {
        key for key in (*COMMON, "split_seed") if key in named and named[key].default is inspect.Parameter.empty
    }
    offered |= config.model_dump(include={"batch_size", *required})
    # A value that only conf/config.yaml sets must not replace a DataModule's own default.
    chosen = _changed(config) | config.model_dump(include={*(config.chosen or [])})
    if config.split_seed and "split_seed" in named:
        chosen["split_seed"] = config.split_seed
    passed = {key: value for key, value in chosen.items() if key in named or open_ended}
    if hasattr(function, "train_dataloader"):
        return instantiate(config, "data", passed, **offered)
    source = instantiate(config, "data", **offered)
    if hasattr(source, "train_dataloader") and passed.keys() - offered.keys():  # a function that makes one
        return instantiate(config, "data", passed, **offered)
    return source


def _external(run: Config, source: Any, trainer: Trainer | None, stored: bool) -> ExternalData:
    from lightning import LightningDataModule

    from eralab.data.external import ExternalData
    from eralab.data.torch_dataset import TorchDatasetModule
    from eralab.runs.active import idle_trainer

    config = run.data
    if config.batch_size == "auto":
        raise UsageError(f"data.batch_size=auto is for eralab's own data. Give {config.target} a number.")
    named, open_ended = parameters(locate(config.target, "data"))
    ignored = [key for key in _changed(config) if key not in named and not open_ended]
    if (
        isinstance(source, torch_data.Dataset)
        and hasattr(source, "__len__")
        and not isinstance(source, torch_data.IterableDataset)
    ):
        workers = config.arguments.get("num_workers", min(cores(), 8))
        source = TorchDatasetModule(source, config.batch_size, config.shuffle, config.split_seed, workers)
        ignored = [key for key in _changed(config) if key not in ("batch_size", "shuffle")]
    if not isinstance(source, LightningDataModule):
        raise UsageError(
            f"data._target_={config.target} must give an eralab.data.Dataset, a map-style torch Dataset "
            "or a LightningDataModule of the `lightning` package."
        )
    if ignored and not stored:  # a run that has trained must still open
        raise UsageError(
            f"{config.target} does its own {ignored[0]}: it has no such parameter, so that key would be ignored."
        )
    return ExternalData(source, config.split_seed, trainer or idle_trainer(), classifies=run.module is not None)
