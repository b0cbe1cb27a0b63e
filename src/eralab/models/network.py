"""A directed acyclic graph of layers, with every size inferred from the input's."""

from collections.abc import Callable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from torch import Tensor, nn

from eralab.arguments import call, parameters
from eralab.errors import UsageError, suggest
from eralab.models.block import Block, Init
from eralab.models.convolution import Conv, LocallyConnected, TiledConv
from eralab.models.geometry import Shape
from eralab.models.layers import BatchNorm, Dense, Dropout, GlobalPool, Merge, Pool
from eralab.models.whitening import Whiten

INPUT = "input"


def classifier(shape: Shape, num_classes: int, bias: bool = True) -> Dense:
    return Dense(shape, num_classes, bias)


LAYERS: dict[str, Callable[..., nn.Module]] = {
    "conv": Conv,
    "tiled": TiledConv,
    "local": LocallyConnected,
    "whiten": Whiten,
    "pool": Pool,
    "global_pool": GlobalPool,
    "dense": Dense,
    "classifier": classifier,
    "merge": Merge,
    "batch_norm": BatchNorm,
    "dropout": Dropout,
    "activation": lambda: nn.Identity(),  # the `activation` option, which any layer has, does the work
}


class Network(nn.Module):
    """`layers` maps each id to its `type` (a name in LAYERS, or a class), its options and its `origin`.

    The origin is the layer written before, unless it names others or "input". `init` serves layers that name none.
    """

    def __init__(
        self, layers: Mapping[str, Mapping[str, Any]], input_shape: Shape, num_classes: int, init: Init | None = None
    ) -> None:
        super().__init__()
        self.input_shape = tuple(input_shape)
        self.origins = _sorted_origins(layers)
        self.types: dict[str, str] = {}
        self.shapes = {INPUT: self.input_shape}
        self.layers = nn.ModuleDict()
        for name, origins in self.origins.items():
            options = {"init": init} | {key: value for key, value in layers[name].items() if key != "origin"}
            kind: Any = options.pop("type", None)
            block = _build(f"layers.{name}", kind, options, [self.shapes[origin] for origin in origins], num_classes)
            self.layers[name], self.shapes[name] = block, block.shape
            self.types[name] = kind if isinstance(kind, str) else kind.__name__

    def forward(self, x: Tensor) -> Tensor:
        outputs = {INPUT: x}
        for name, layer in self.layers.items():
            x = outputs[name] = layer(*(outputs[origin] for origin in self.origins[name]))
        return x


def _build(where: str, kind: Any, options: dict[str, Any], shapes: list[Shape], num_classes: int) -> Block:
    factory = LAYERS.get(kind) if isinstance(kind, str) else kind
    if not callable(factory):
        raise UsageError(f"{where}.type={kind} is not a layer type. {suggest(kind, LAYERS)}")
    own, common = parameters(factory)[0], parameters(Block)[0].keys() - {"operation", "shapes"}
    if len(shapes) > 1 and "shapes" not in own:
        raise UsageError(f"{where} has {len(shapes)} origins. Join them with a layer of type merge first.")
    shared = {key: options.pop(key) for key in list(options) if key in common and key not in own}
    offered = {"shape": shapes[0], "shapes": shapes, "num_classes": num_classes}
    operation = call(factory, where, options, offered, siblings=[*sorted(common), "origin"])
    return call(Block, where, shared, {"operation": operation, "shapes": shapes})


def _sorted_origins(layers: Mapping[str, Mapping[str, Any]]) -> dict[str, list[str]]:
    """Each layer's origins, ordered so that a layer follows all of its own."""
    origins = {}
    for previous, (name, options) in zip([INPUT, *layers], layers.items(), strict=False):
        if name == INPUT or not name or "." in name or hasattr(nn.ModuleDict(), name):
            raise UsageError(f"{name!r} cannot be a layer's id: it is reserved, empty or holds a dot.")
        origin = options.get("origin") or previous
        origins[name] = [str(one) for one in (origin if isinstance(origin, list | tuple) else [origin])]
        for one in origins[name]:
            if one != INPUT and one not in layers:
                raise UsageError(
                    f"layers.{name}.origin names {one}, which is no layer. {suggest(one, [INPUT, *layers])}"
                )
    try:
        order = [name for name in TopologicalSorter(origins).static_order() if name in origins]
    except CycleError as error:
        raise UsageError(f"the layers form a cycle: {' -> '.join(error.args[1])}.") from None
    used = {one for several in origins.values() for one in several}
    if len(ends := [name for name in order if name not in used]) != 1:
        raise UsageError(f"exactly one layer must be the output, but {len(ends)} feed no other: {', '.join(ends)}.")
    return {name: origins[name] for name in order}
