"""A trained network's answer to one image of the user's own, and the report's figures of it."""

import os

from torch import Tensor
from torch.nn import functional

from eralab.errors import UsageError
from eralab.hardware import exact
from eralab.inference.checkpoint import Trained
from eralab.inference.inputs import batches
from eralab.models.views import shifted
from eralab.reports.drawing import Figure
from eralab.reports.inside import Inside

FIGURES = ("inputs", "activations", "saliency")


class Glimpse(Inside):
    """The image is prepared as `predict` does it, and then moved `right` and `down` by that many pixels."""

    def __init__(
        self, model: Trained, image: str | os.PathLike[str], raw: bool = False, right: int = 0, down: int = 0
    ) -> None:
        check_takes_images(model)
        if not isinstance(image, str | os.PathLike):
            raise UsageError(f"Give the path of an image file, not a {type(image).__name__}.")
        super().__init__(model.inspected, model.spec)
        samples, values = next(batches(model, [image], raw))
        if len(samples) > 1:
            raise UsageError(f"{image} holds several samples. Give one image.")
        if values is None:
            raise UsageError(samples[0].problem or "The image is blank.")
        if model.spec.form:  # a character may touch the edge, and repeating that would draw a tail
            self.values = functional.pad(values, (right, -right, down, -down))
        else:
            self.values = shifted(shifted(values, right, -1), down, -2)
        with exact():
            chances = model(self.values.to(model.move_to_device())).softmax(1)[0].tolist()
        self.probabilities = dict(zip(model.spec.classes, chances, strict=True))

    def examples(self, count: int) -> tuple[Tensor, list[str]]:
        return self.spec.normalized(self.values), [max(self.probabilities, key=self.probabilities.__getitem__)]

    def figure(self, name: str) -> Figure:
        if name not in FIGURES:
            raise UsageError(f"The figure {name} is not of one image. Choose from: {', '.join(FIGURES)}.")
        drawn: Figure = getattr(self, name)()
        return drawn


def check_takes_images(model: Trained) -> None:
    model.require_classifier("Looking at an image")
    if len(model.spec.shape) != 3 or model.spec.peak is None:
        raise UsageError("This needs a run that was trained on images which eralab read.")
