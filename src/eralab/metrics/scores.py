"""What is kept of a classifier's answers, batch by batch, so that memory does not grow with samples times classes."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from eralab.data.splits import Joiner

if TYPE_CHECKING:
    from torchmetrics import Metric

MOST_CLASSES = 1000  # beyond it, a sample keeps only its five likeliest
TOP = 5


class Scores(NamedTuple):
    """One row for each sample."""

    labels: Tensor
    losses: Tensor
    top: Tensor  # the likeliest classes, in order
    top_chances: Tensor
    logits: Tensor  # with no columns beyond MOST_CLASSES
    norms: Tensor  # the logarithm of the softmax's denominator

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor) -> Scores:
        logits, labels = logits.detach().float().cpu(), labels.long().cpu()
        exact = logits.double()  # in float32, confident answers would all tie at 1
        logs = exact.log_softmax(1)
        norms, losses = exact.amax(1) - logs.amax(1), functional.nll_loss(logs, labels, reduction="none")
        # Of equal scores, topk might put any first, but a prediction is the argmax.
        top = logits.scatter(1, logits.argmax(1, True), math.inf).topk(min(TOP, logits.shape[1])).indices
        kept = logits if logits.shape[1] <= MOST_CLASSES else logits[:, :0]
        return cls(labels, losses, top, (exact.gather(1, top) - norms[:, None]).exp(), kept, norms)

    @property
    def guesses(self) -> Tensor:
        return self.top[:, 0]

    @property
    def right(self) -> Tensor:
        return self.guesses == self.labels

    @property
    def confidence(self) -> Tensor:
        return self.top_chances[:, 0]

    @property
    def loss(self) -> float:
        """Summed in cross_entropy's order, so that a stored run's score is repeated to the last bit."""
        return float(functional.nll_loss(-self.losses[:, None], torch.zeros_like(self.labels)))

    def chances(self, label: int) -> Tensor:
        """Each sample's probability of one class."""
        return (self.logits[:, label].double() - self.norms).exp()

    def subset(self, rows: Tensor | slice) -> Scores:
        return Scores(*(column[rows] for column in self))


class Scorer:
    """Collects a split's Scores, and feeds the researcher's own torchmetrics, which get probabilities."""

    def __init__(self, own: Mapping[str, Metric] | None = None) -> None:
        self.own = {name: metric.clone() for name, metric in (own or {}).items()}
        self.joiner, self.sizes = Joiner(), list[int]()

    def add(self, logits: Tensor, labels: Tensor) -> None:
        if (labels < 0).any():  # -100 is torch's mark of a sample to pass over
            logits, labels = logits[labels >= 0], labels[labels >= 0]
        self.joiner.add(Scores.of(logits, labels))
        self.sizes.append(len(labels))
        for metric in self.own.values() if len(labels) else ():
            chances = logits.float().softmax(1)
            binary = any(kind.__name__.startswith("Binary") for kind in type(metric).__mro__)
            metric.to(logits.device).update(chances[:, 1] if binary else chances, labels)

    def scores(self) -> Scores:
        return Scores(*self.joiner.joined())

    def own_values(self) -> dict[str, float]:
        return {name: float(metric.compute()) for name, metric in self.own.items()}


def merged(parts: Sequence[tuple[Scores, list[int]]]) -> Scores:
    """Several ranks' Scores, each with the sizes of its batches, in the order of the undivided batches."""
    batches = [torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)) for _, sizes in parts]
    whole = Scores(*map(torch.cat, zip(*(scores for scores, _ in parts), strict=True)))
    return whole.subset(torch.cat(batches).argsort(stable=True))
