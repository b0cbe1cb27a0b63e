"""From sections of the configuration to data and networks, for training and for inference alike."""

from dataclasses import replace
from typing import Any

from torch import nn

from eralab.arguments import call
from eralab.config.schema import Config, Target
from eralab.config.targets import build, locate
from eralab.data.augment import Augment
from eralab.data.batches import Data, Spec
from eralab.data.foreign import ForeignData
from eralab.data.splits import Dataset
from eralab.errors import UsageError
from eralab.models.block import output_shape
from eralab.models.geometry import show

_sources: dict[str, Dataset] = {}
_prepared: dict[str, Data] = {}


def load_data(run: Config, shared: bool = False, download: bool = True) -> Data | ForeignData:
    """With `shared`, what is loaded stays for the sweep's other jobs."""
    config, sizer = run.data, getattr(locate(run.model.target, "model"), "input_size", None)
    model_size = call(sizer, "model", run.model.arguments) if callable(sizer) else None
    asked = call(Augment, "data.augment", config.augment)
    augment = None if asked == Augment(elastic_sigma=asked.elastic_sigma) else asked
    sources, prepared = (_sources, _prepared) if shared else ({}, {})
    origin = repr((config.target, config.arguments, model_size))
    if "download" in config.arguments and not download:
        config = config.model_copy(update={"download": False})
    offered: dict[str, Any] = {"batch_size": config.batch_size, "model_size": model_size, "download": download}
    source = sources.get(origin) or build(config, "data", **offered)
    if isinstance(source, Dataset):
        division = config.model_dump(include={"normalize", "split_seed", "folds", "fold", "fraction"})
        key = repr((origin, division))
        _remember(sources, origin, source)
        _remember(prepared, key, prepared.get(key) or Data.prepare(source, config.batch_size, **division))
        return replace(prepared[key], batch_size=config.batch_size, shuffle=config.shuffle, augment=augment)
    if not hasattr(source, "train_dataloader"):
        raise UsageError(f"data._target_={config.target} must give an eralab.data.Dataset or a LightningDataModule.")
    if augment or config.folds or config.fraction < 1 or not config.shuffle or config.normalize != "standard":
        raise UsageError("A LightningDataModule does its own augment, folds, fraction, shuffle and normalize.")
    return ForeignData(source, config.split_seed)


def forget_shared_data() -> None:
    _sources.clear()
    _prepared.clear()


def _remember(store: dict[str, Any], key: str, value: object) -> None:
    store[key] = value
    if len(store) > 8:  # so that a sweep over the data's own settings does not fill the memory
        del store[next(iter(store))]


def build_network(config: Target, spec: Spec, pretrained: bool = False) -> nn.Module:
    """Without `pretrained`, no weights are fetched, since they would not be used."""
    arguments: dict[str, Any] = {"pretrained": False} if "pretrained" in config.arguments and not pretrained else {}
    if isinstance(layers := config.arguments.get("layers"), dict):
        # A layer is built by its network, which alone knows the input's shape. So its `_target_` becomes its type.
        arguments["layers"] = {str(name): _typed(name, layer) for name, layer in layers.items() if layer is not None}
    classes = len(spec.classes)
    sizes = {"input_shape": spec.shape, "in_channels": spec.shape[0], "num_classes": classes}
    network = build(config, "model", arguments, **sizes, mean=spec.mean, std=spec.std, peak=spec.peak or 1.0)
    if not isinstance(network, nn.Module):
        raise UsageError(f"model._target_={config.target} must give a torch.nn.Module.")
    try:
        scores = output_shape(network, spec.shape)
    except RuntimeError as error:
        raise UsageError(f"The model cannot take {show(spec.shape)} inputs: {error}") from None
    if scores != (classes,):
        raise UsageError(f"The model gives {show(scores)} scores for each sample, but the data has {classes} classes.")
    return network


def _typed(name: str, layer: object) -> object:
    if not isinstance(layer, dict) or "_target_" not in layer:
        return layer
    options = {key: value for key, value in layer.items() if key != "_target_"}
    return options | {"type": locate(layer["_target_"], f"model.layers.{name}")}
