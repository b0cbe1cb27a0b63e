"""Figures of what a few samples do in a network. A subclass says which samples."""

import math

import torch
from torch import Tensor, nn

from eralab.data.loader import Spec
from eralab.reports import charts, probes
from eralab.reports.drawing import Array, Figure, coloured, gallery, in_rows, literal, stretched

MOST_LAYERS = 24
BARS = 5  # of the output layer, for its highest scores


class Inside:
    def __init__(self, network: nn.Module, spec: Spec) -> None:
        self.network, self.spec = network, spec
        self.images = len(spec.shape) == 3

    def examples(self, count: int) -> tuple[Tensor, list[str]]:
        """Up to that many normalised inputs, and their classes' names."""
        raise NotImplementedError

    def pictures(self, inputs: Tensor) -> Array:
        """Normalised inputs as they looked before, from 0 to 1. Of other than three channels, the first."""
        raw = self.spec.raw(inputs).numpy()
        raw = raw if raw.shape[-3] == 3 else raw[..., :1, :, :]
        return raw / self.spec.peak if self.spec.peak and raw.min() > -1e-3 else stretched(raw)

    def inputs(self) -> Figure | None:
        inputs, names = self.examples(16 if self.images else 4)
        if len(self.spec.shape) == 2:
            named = {
                f"{number}: {name}": one[0].tolist()
                for number, (name, one) in enumerate(zip(names, inputs, strict=True))
            }
            return charts.lines(range(inputs.shape[-1]), named, "position", "first channel, normalised")
        captions = [literal(name, 8) for name in names]
        return gallery(in_rows(list(self.pictures(inputs)), 8), under=in_rows(captions, 8)) if self.images else None

    def activations(self) -> Figure | None:
        """For each layer and each of three samples: a few of its channels, or all its units in a square."""
        if not self.images:
            return None
        inputs, _ = self.examples(3)
        shown: dict[str, Array | list[Array]] = {"input": self.pictures(inputs)}
        layers, scores = probes.activations(self.network, inputs)
        *hidden, (last, output) = layers.items() or [("output", scores)]
        if not output.equal(scores):  # they come from code after the last layer
            hidden, last = [*hidden, (last, output)], "output"
        for name, given in hidden[:MOST_LAYERS]:
            output = _as_maps(given)
            if output.ndim != 4:
                shown[name] = _side_by_side(output.flatten(1)[:, :4096, None, None].numpy())
            elif len(inputs) == 1:  # which leaves room for more of its channels
                shown[name] = [_side_by_side(few.numpy())[0] for few in output[:, :16].split(4, 1)]
            else:
                shown[name] = _side_by_side(output[:, :9].numpy())
        top = scores.topk(min(BARS, scores.shape[1]))
        names = [
            [f"{literal(self.spec.classes[label], 9)}: {score:.1f}" for score, label in zip(*pair, strict=True)]
            for pair in zip(top.values.tolist(), top.indices.tolist(), strict=True)
        ]
        rows = [*(list(row) for row in shown.values()), list(_bars(scores.softmax(1).gather(1, top.indices)))]
        return gallery(rows, [*shown, last], colours=["gray", *["viridis"] * (len(shown) - 1), "Blues"], inside=names)

    def saliency(self) -> Figure | None:
        if not self.images:
            return None
        inputs, _ = self.examples(10)
        maps = stretched(probes.saliency(self.network, inputs).abs().amax(1, True).numpy(), (1, 2, 3))
        if len(inputs) == 1:
            pair = [self.pictures(inputs)[0], coloured(maps[0], "magma")]
            return gallery([pair], under=[["input", "gradient"]], largest=2)
        pairs = zip(in_rows(list(self.pictures(inputs)), 5), in_rows(list(maps), 5), strict=True)
        rows = [row for pair in pairs for row in pair]
        return gallery(rows, ["input", "gradient"] * 2, colours=["gray", "magma"] * 2)


def _as_maps(output: Tensor) -> Tensor:
    """A transformer's tokens, or maps with their channels last, as (samples, channels, height, width)."""
    if output.ndim == 3 and (side := math.isqrt(output.shape[1])) > 2 and output.shape[1] - side**2 <= 5:
        return output[:, -(side**2) :].mT.reshape(len(output), -1, side, side)  # without the class token
    is_last = output.ndim == 4 and output.shape[1] == output.shape[2] != output.shape[3]
    return output.movedim(-1, 1) if is_last else output


def _bars(chances: Tensor) -> Array:
    """(samples, bars) as one square picture for each sample."""
    side = 20 * chances.shape[1]
    lengths = chances.repeat_interleave(20, 1)[:, None, :, None] * side
    return torch.where(torch.arange(side) < lengths.round(), 0.4, 0.05).numpy()


def _side_by_side(maps: Array) -> Array:
    """(samples, maps, height, width) as one square picture for each sample."""
    samples, count, height, width = maps.shape
    across = math.ceil(math.sqrt(count))
    whole = torch.full((samples, across * math.ceil(count / across), height, width), math.nan).numpy()
    whole[:, :count] = stretched(maps, (1, 2, 3))
    return whole.reshape(samples, -1, across, height, width).swapaxes(2, 3).reshape(samples, 1, -1, across * width)
