"""From `model` to a network, with random, pretrained or an earlier run's weights."""

import re
from pathlib import Path
from typing import Any

from torch import nn

from eralab.config.instantiate import instantiate, locate
from eralab.config.schema import Target
from eralab.data.loader import Spec
from eralab.errors import UsageError
from eralab.models.block import output_shape
from eralab.models.geometry import show
from eralab.models.transfer import take_weights
from eralab.runs.checkpoints import read_best, read_checkpoint, scored_weights
from eralab.runs.folder import RunFolder


def sizes(spec: Spec) -> dict[str, Any]:
    """What a model is told of its data, if it asks."""
    known: dict[str, Any] = {"num_classes": len(spec.classes)} if spec.classes else {}
    if spec.shape:
        known |= {"input_shape": spec.shape, "in_channels": spec.shape[0]}
    return known


def build_network(config: Target, spec: Spec, pretrained: bool = False) -> nn.Module:
    """Without `pretrained`, no weights are fetched, since they would not be used."""
    arguments: dict[str, Any] = {"pretrained": False} if "pretrained" in config.arguments and not pretrained else {}
    if isinstance(layers := config.arguments.get("layers"), dict):
        arguments["_convert_"] = "all"
        # A layer is built by its network, which alone knows the input's shape. So its `_target_` becomes its type.
        arguments["layers"] = {str(name): _typed(name, layer) for name, layer in layers.items() if layer is not None}
    classes = len(spec.classes)
    try:
        network = instantiate(
            config, "model", arguments, **sizes(spec), mean=spec.mean, std=spec.std, peak=spec.peak or 1.0
        )
    except UsageError as error:
        if re.search("does not fit|spatial axes|input has|images", str(error)):
            raise UsageError(f"{error}\n{_suggestion(spec)}") from None
        raise
    if not isinstance(network, nn.Module):
        raise UsageError(f"model._target_={config.target} must give a torch.nn.Module.")
    if not spec.shape:  # only the module knows how to read these batches
        return network
    try:
        scores = output_shape(network, spec.shape)
    except AttributeError:  # it gives more than one tensor, which a Classifier subclass may unpack
        return network
    except RuntimeError as error:
        raise UsageError(f"The model cannot take {show(spec.shape)} inputs: {error}\n{_suggestion(spec)}") from None
    if scores != (classes,):
        raise UsageError(f"The model gives {show(scores)} scores for each sample, but the data has {classes} classes.")
    return network


def _suggestion(spec: Spec) -> str:
    if len(spec.shape) == 1:
        return f"These samples are {spec.shape[0]} features. Try experiment=table, or model=mlp."
    return f"For {show(spec.shape)} samples, try {'model=tiny_cnn or ' if min(spec.shape[1:]) >= 4 else ''}model=mlp."


def _typed(name: str, layer: object) -> object:
    if not isinstance(layer, dict) or "_target_" not in layer:
        return layer
    options = {key: value for key, value in layer.items() if key != "_target_"}
    return options | {"type": locate(layer["_target_"], f"model.layers.{name}")}


def load_first_weights(network: nn.Module, path: Path, spec: Spec) -> str:
    """For `init_from`. Return what to tell the user."""
    checkpoint = read_best(RunFolder(path)) if path.is_dir() else read_checkpoint(path)
    theirs = Spec(**checkpoint["eralab"]["data"])
    try:
        kept = take_weights(network, scored_weights(checkpoint), new_head=theirs.classes != spec.classes)
    except ValueError as error:
        model = checkpoint["eralab"]["config"]["groups"].get("model")
        raise UsageError(
            f"init_from={path} does not fit: {error}\nThat run had model={model} and {show(theirs.shape)} samples."
        ) from None
    new = dict.fromkeys(name.removeprefix("layers.").partition(".")[0] for name in kept)
    return f"Weights from {path}" + (f", with new ones in {', '.join(new)}." if new else ".")
