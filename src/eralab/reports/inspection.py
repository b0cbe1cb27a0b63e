"""Figures of a network on validation data. Each gives None where it does not apply.

The report, the visualizer and `Run.figure` all draw through this class.
"""

import math
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from eralab.console import shortened
from eralab.data.external import ExternalData
from eralab.data.loader import Data
from eralab.metrics.measures import area, by_class, curve_classes
from eralab.metrics.scores import MOST_CLASSES
from eralab.models.description import describe
from eralab.models.transfer import unwrapped
from eralab.reports import charts, probes
from eralab.reports.drawing import Figure, gallery, in_rows, literal
from eralab.reports.inside import Inside

WORK = 4e9  # multiply-adds that one pass over the kept samples may take
MOST_ROWS = 50  # of the table by class
MOST_CURVES = 7


class Inspection(Inside):
    def __init__(self, network: nn.Module, data: Data | ExternalData) -> None:
        super().__init__(network, data.spec)
        self.data = data

    @cached_property
    def description(self) -> dict[str, Any]:
        return describe(unwrapped(self.network), self.spec.shape)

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

    def features(self) -> Figure | None:
        if len(self.labels) < 3:
            return None
        points = probes.hidden_features(self.network, self.survey.inputs)
        return charts.embedding(points.numpy(), self.labels.numpy(), self.spec.classes)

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
