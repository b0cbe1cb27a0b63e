"""A network's parameters in groups, each with its own rate and weight decay, for any optimizer."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from eralab.errors import UsageError
from eralab.models.block import weights
from eralab.models.transfer import find_layer, layers_of


def parameter_groups(
    network: nn.Module,
    parameters: Sequence[nn.Parameter],
    lr: float,
    factors: Mapping[str, float],
    layer_decay: float | None = None,
    decay_weights_only: bool = False,
) -> list[dict[str, Any]]:
    """The group that keeps `lr` leads, since the first group's rate is the one that is logged."""
    named: dict[nn.Parameter, float] = {}
    for name in sorted(factors, key=lambda name: name.count(".")):  # so that body.layer4 wins over body
        if not (own := list(find_layer(network, name).parameters())):
            raise UsageError(f"param_groups.factors names {name}, which has no parameters.")
        named |= dict.fromkeys(own, factors[name])
    stages = reversed(_stages(network)) if layer_decay else ()
    by_depth = {one: (layer_decay or 1) ** depth for depth, stage in enumerate(stages) for one in stage}
    spared = set(network.parameters()) - _decayed(network) if decay_weights_only else set()

    groups = defaultdict(list)
    for one in parameters:
        groups[named.get(one, 1.0) * by_depth.get(one, 1.0), one in spared].append(one)
    return [
        {"params": groups[factor, is_spared], "lr": lr * factor} | ({"weight_decay": 0.0} if is_spared else {})
        for factor, is_spared in sorted(groups, key=lambda key: (key[0] != 1, -key[0], key[1]))
    ]


def _stages(network: nn.Module) -> list[list[nn.Parameter]]:
    """From the input to the head. A model may say itself what its stages are."""
    if hasattr(network, "parameter_stages"):
        return list(network.parameter_stages())  # type: ignore[operator]
    return [own for layer in layers_of(network).values() if (own := list(layer.parameters()))]


def _decayed(network: nn.Module) -> set[nn.Parameter]:
    """The connection weights, but for those that a timm model lists, such as its position embedding."""
    decayed = set(weights(network))
    for part in network.modules():
        listed = part.no_weight_decay() if hasattr(part, "no_weight_decay") else ()  # type: ignore[operator]
        decayed -= {one for name, one in part.named_parameters() if name in listed} if listed else set()
    return decayed
