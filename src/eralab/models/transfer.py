"""Reaching into any network by its layers' names: to find one, to watch it, or to give it another's weights."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from eralab.errors import UsageError, suggest
from eralab.models.geometry import show
from eralab.models.network import Network


class Wrapped(nn.Module):
    """A network as the code around it calls it, such as a Classifier's own `forward`."""

    def __init__(self, network: nn.Module, call: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.network, self.call, self.training = network, call, network.training

    def forward(self, x: Tensor) -> Any:
        return self.call(x)


def unwrapped(network: nn.Module) -> nn.Module:
    return network.network if isinstance(network, Wrapped) else network


def layers_of(network: nn.Module) -> dict[str, nn.Module]:
    """A graph's layers by id, or any other module's children."""
    network = unwrapped(network)
    return dict((network.layers if isinstance(network, Network) else network).named_children())


def find_layer(network: nn.Module, name: str) -> nn.Module:
    """A layer, or with dots a part of one, such as body.layer3."""
    root = network.layers if isinstance(network, Network) else network
    parts: dict[str, nn.Module] = {key: module for key, module in root.named_modules() if key}
    if name not in parts:
        near = [key for key in parts if key.count(".") == name.count(".")] or layers_of(network)
        raise UsageError(f"The model has no layer {name}. {suggest(name, near)}")
    return parts[name]


@contextmanager
def recording(layers: Mapping[str, nn.Module]) -> Iterator[dict[str, Tensor]]:
    """Each layer's output in the latest forward pass, in the order that they ran."""
    outputs: dict[str, Tensor] = {}

    def keep(name: str, module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor):
            outputs[name] = output.clone()  # a later layer may work in place

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        yield outputs


def take_weights(network: nn.Module, source: Mapping[str, Tensor], new_head: bool) -> list[str]:
    """Copy `source` by name. The head is the last module with weights. Return the names that stay as they were."""
    own = network.state_dict()
    weighted = [name for name, weight in network.named_parameters() if weight.ndim > 1]
    head = weighted[-1].rpartition(".")[0].removesuffix(".operation") + "." if new_head and weighted else None
    taken = {name: source[name] for name in own if name in source and not (head and f".{name}".startswith(f".{head}"))}
    for name, tensor in taken.items():
        if tensor.shape != own[name].shape:
            raise ValueError(f"{name} is {show(tensor.shape)} there, but {show(own[name].shape)} here.")
    if not taken:
        raise ValueError("the two models share no layer.")
    network.load_state_dict(taken, strict=False)
    return [name for name in own if name not in taken]
