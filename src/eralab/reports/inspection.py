"""Figures of a network on validation data. Each gives None where it does not apply.

The report, the visualizer and `Run.figure` all draw through this class.
"""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from eralab.console import shortened
from eralab.data.external import ExternalData
from eralab.data.loader import Data
from eralab.metrics.measures import area, by_class, curve_classes
from eralab.metrics.scores import MOST_CLASSES
from eralab.models.description import describe
from eralab.reports import charts, probes
from eralab.reports.drawing import Array, Figure, gallery, in_rows, literal, stretched

WORK = 4e9  # multiply-adds that one pass over the kept samples may take
MOST_ROWS = 50  # of the table by class
MOST_CURVES = 7


class Inspection:
    def __init__(self, network: nn.Module, data: Data | ExternalData) -> None:
        self.network, self.data, self.spec = network, data, data.spec
        self.images = len(self.spec.shape) == 3

    @cached_property
    def description(self) -> dict[str, Any]:
        return describe(self.network, self.spec.shape)

    @cached_property
    def survey(self) -> probes.Survey:
        batches = self.data.batches("val")
        count = len(self.data.splits["val"]) if isinstance(self.data, Data) else 0
        most = min(WORK / max(self.description["multiply_adds"], 1), 2**23 / math.prod(self.spec.shape), 600)
        return probes.survey(self.network, batches, count, max(int(most), 16))

    @cached_property
    def labels(self) -> Tensor:
        """Of the kept samples."""
        return self.survey.scores.labels[self.survey.kept]

    def examples(self, count: int) -> tuple[Tensor, list[str]]:
        """Kept samples, of as many classes as there is room for, and their classes' names."""
        firsts = {label: index for index, label in reversed(list(enumerate(self.labels.tolist())))}
        chosen = list(dict.fromkeys([*(firsts[label] for label in sorted(firsts)), *range(len(self.labels))]))[:count]
        return self.survey.inputs[chosen], [self.spec.classes[label] for label in self.labels[chosen]]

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

    def confusion(self) -> Figure | None:
        if len(self.spec.classes) > MOST_CLASSES:
            return None
        return charts.confusion(probes.confusion(self.survey.scores, len(self.spec.classes)).numpy(), self.spec.classes)

    def classes(self) -> Figure:
        each = by_class(self.survey.scores, len(self.spec.classes))
        return charts.by_class(each.precision.numpy(), each.recall.numpy(), self.spec.classes)

    @cached_property
    def areas(self) -> dict[str, dict[int, float]]:
        scores = self.survey.scores
        labels = curve_classes(scores, len(self.spec.classes))
        return {name: {label: area(name, scores, label) for label in labels} for name in ("auroc", "ap")}

    def roc(self) -> Figure | None:
        return self._curves("auroc")

    def precision_recall(self) -> Figure | None:
        return self._curves("ap")

    def _curves(self, kind: str) -> Figure | None:
        """Of many classes, those with the least area."""
        areas, named = self.areas[kind], {}
        for label in sorted(sorted(areas, key=areas.__getitem__)[:MOST_CURVES]):
            name = f"{shortened(self.spec.classes[label], 16)}: {kind} {areas[label]:.4f}"
            named[name] = [part.numpy() for part in probes.curve(kind, self.survey.scores, label)]
        return charts.class_curves(named, roc=kind == "auroc") if named else None

    def class_table(self) -> tuple[list[list[str]], int, str]:
        """Its cells, how many columns are text, and a note."""
        names = self.spec.classes
        each, areas = by_class(self.survey.scores, len(names)), {name: one for name, one in self.areas.items() if one}
        cells = [["class", "samples", "precision", "recall", "f1", *areas]]
        for label in each.f1.nan_to_num(2).argsort(stable=True)[:MOST_ROWS].sort().values.tolist():
            values = [float(column[label]) for column in each[1:]] + [
                one.get(label, math.nan) for one in areas.values()
            ]
            figures = ["" if math.isnan(value) else f"{value:.4f}" for value in values]
            cells.append([names[label], f"{int(each.samples[label]):,}", *figures])
        which = f"The {MOST_ROWS} classes with the lowest f1" if len(names) > MOST_ROWS else "Each class"
        return cells, 1, f"{which}, against the rest, on validation data."

    def calibration(self) -> Figure:
        return charts.calibration(*(part.numpy() for part in probes.calibration(self.survey.scores)))

    def mistake_rows(self) -> list[dict[str, Any]]:
        scores, names = self.survey.scores, self.spec.classes
        return [
            {
                "sample": at,
                "true": names[scores.labels[at]],
                "predicted": names[scores.guesses[at]],
                "confidence": float(scores.confidence[at]),
            }
            for at in self.survey.mistakes.tolist()
        ]

    def mistakes(self) -> Figure | None:
        if not (self.images and len(self.survey.mistakes)):
            return None
        captions = [
            f"{literal(row['predicted'], 7)}, {row['confidence']:.0%}\nis {literal(row['true'], 9)}"
            for row in self.mistake_rows()
        ]
        return gallery(in_rows(list(self.pictures(self.survey.mistaken_inputs)), 6), under=in_rows(captions, 6))

    def filters(self) -> Figure | None:
        kernels = probes.first_filters(self.network)
        if kernels is None or kernels.ndim > 4 or kernels[0, 0].numel() == 1:
            return None
        if kernels.ndim == 3:
            named = {f"filter {number}": kernel[0].tolist() for number, kernel in enumerate(kernels[:7])}
            return charts.lines(range(kernels.shape[-1]), named, "position", "weight")
        kernels = kernels[:60, : 3 if kernels.shape[1] == 3 else 1]
        rows = in_rows(
            list((0.5 + kernels / kernels.abs().amax((1, 2, 3), True).clamp(min=1e-12) / 2).numpy()),
            7 if len(kernels) < 36 else 10,
        )
        return gallery(rows, colours=["RdBu_r"] * len(rows))

    def activations(self) -> Figure | None:
        """For each layer and each of three samples: a few of its channels, or all its units in a square."""
        if not self.images:
            return None
        inputs, _ = self.examples(3)
        shown = {"input": self.pictures(inputs)}
        for name, output in list(probes.activations(self.network, inputs).items())[:24]:
            if output.ndim == 4:
                shown[name] = _side_by_side(output[:, :9].numpy())
            else:
                shown[name] = _side_by_side(output.flatten(1)[:, :4096, None, None].numpy())
        colours = ["gray"] + ["viridis"] * (len(shown) - 1)
        return gallery([list(row) for row in shown.values()], list(shown), colours=colours)

    def features(self) -> Figure | None:
        if len(self.labels) < 3:
            return None
        points = probes.hidden_features(self.network, self.survey.inputs)
        return charts.embedding(points.numpy(), self.labels.numpy(), self.spec.classes)

    def saliency(self) -> Figure | None:
        if not self.images:
            return None
        inputs, _ = self.examples(10)
        maps = stretched(probes.saliency(self.network, inputs).abs().amax(1, True).numpy(), (1, 2, 3))
        pairs = zip(in_rows(list(self.pictures(inputs)), 5), in_rows(list(maps), 5), strict=True)
        rows = [row for pair in pairs for row in pair]
        return gallery(rows, ["input", "gradient"] * 2, colours=["gray", "magma"] * 2)

    def patches(self) -> Figure | None:
        """Of the deepest layer that still sees only a part of the input."""
        partial = [
            layer
            for layer in self.description["layers"]
            if self.images
            and len(layer["shape"]) == 3
            and layer["receptive_field"] not in (None, list(self.spec.shape[1:]))
        ]
        if not partial:
            return None
        name, field = partial[-1]["id"], partial[-1]["receptive_field"]
        patches = self.pictures(probes.exciting_patches(self.network, self.survey.inputs, name, field, 8, 9))
        return gallery([list(row) for row in patches], [f"{name[:8]} {number}" for number in range(len(patches))])

    def shifts(self) -> Figure | None:
        if len(self.spec.shape) not in (2, 3):
            return None
        step = max(round(min(self.spec.shape[1:]) / 14), 1)
        offsets = range(-3 * step, 4 * step, step)
        named = {
            name: [
                100 * one
                for one in probes.shifted_accuracy(self.network, self.survey.inputs, self.labels, offsets, axis)
            ]
            for name, axis in list({"sideways": -1, "up and down": -2}.items())[: len(self.spec.shape) - 1]
        }
        return charts.lines(offsets, named, "shift", f"accuracy on {len(self.labels)} samples, %")


def _side_by_side(maps: Array) -> Array:
    """(samples, maps, height, width) as one square picture for each sample."""
    samples, count, height, width = maps.shape
    across = math.ceil(math.sqrt(count))
    whole = torch.full((samples, across * math.ceil(count / across), height, width), math.nan).numpy()
    whole[:, :count] = stretched(maps, (1, 2, 3))
    return whole.reshape(samples, -1, across, height, width).swapaxes(2, 3).reshape(samples, 1, -1, across * width)
