"""What each layer of a network holds, costs and sees."""

import math
from collections import Counter
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from eralab.models.block import Block, device_of, evaluating, weights
from eralab.models.geometry import Shape
from eralab.models.layers import BatchNorm, Dropout, Merge
from eralab.models.network import INPUT, Network
from eralab.models.transfer import layers_of

POINTWISE = (Merge, BatchNorm, Dropout, nn.Identity)


def describe(network: nn.Module, shape: Shape) -> dict[str, Any]:
    """Totals and one row a layer, from one forward pass. Any module will do; its children are the layers."""
    outputs: dict[nn.Module, Shape] = {}
    products: Counter[nn.Module] = Counter()

    def measure(module: nn.Module, _: object, output: object) -> None:
        if isinstance(output, Tensor):
            outputs[module] = tuple(output.shape[1:])
            weight = getattr(module, "weight", None)
            if isinstance(weight, Tensor) and weight.ndim > 1:  # one multiply-add for each unit's incoming weight
                products[module] += output.numel() * weight[0].numel()

    with ExitStack() as hooks, evaluating(network):
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(measure))
        network(torch.zeros(1, *shape, device=device_of(network)))

    def totals(module: nn.Module) -> dict[str, int]:
        return {
            "parameters": sum(p.numel() for p in module.parameters()),
            "weights": sum(p.numel() for p in weights(module)),
            "multiply_adds": sum(products[part] for part in module.modules()),
        }

    graph = network if isinstance(network, Network) else None
    layers = [
        {
            "id": name,
            "type": graph.types[name] if graph else type(layer).__name__,
            "origin": graph.origins[name] if graph else None,
            "shape": list(outputs[layer]),
            "signal": math.prod(layer.signal if isinstance(layer, Block) else outputs[layer]),
            **totals(layer),
            "receptive_field": receptive_field(graph, name) if graph else None,
        }
        for name, layer in layers_of(network).items()
        if layer in outputs
    ]
    return {"input": list(shape), **totals(network), "layers": layers}


def receptive_field(network: Network, layer: str) -> list[int] | None:
    """How many input positions the layer's central unit spans on each axis, up to the input's size."""
    widths = [_width(network, layer, axis) for axis in range(len(network.input_shape) - 1)]
    return None if None in widths else [width for width in widths if width]


def _width(network: Network, layer: str, axis: int) -> int | None:
    whole = network.input_shape[1 + axis]
    if len(network.shapes[layer]) == 1:
        return whole
    centre = network.shapes[layer][1 + axis] // 2
    ranges = {layer: (centre, centre)}
    for name, block in reversed(list(network.layers.items())):
        if name not in ranges:
            continue
        assert isinstance(block, Block)
        if not (hasattr(block.operation, "window") or isinstance(block.operation, POINTWISE)):
            return None  # a user's layer that does not say what it looks at
        first, last = ranges[name]
        for part in reversed([block.operation, *block.steps]):
            if window := getattr(part, "window", None):
                first, last = window.source(axis, first, last)
        for origin in network.origins[name]:
            low, high = ranges.get(origin, (first, last))
            ranges[origin] = min(low, first), max(high, last)
    first, last = ranges[INPUT]
    return min(last - first + 1, whole)


def count_parameters(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters() if not isinstance(weight, nn.UninitializedParameter))
