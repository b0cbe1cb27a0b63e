"""Measurements of what a network has learned: tensors in, tensors out. The network is in evaluation mode."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics.functional import classification

from eralab.data.loader import Batch
from eralab.data.splits import joined
from eralab.metrics.measures import BINS
from eralab.metrics.scores import Scorer, Scores
from eralab.models.block import device_of, weights
from eralab.models.convolution import Conv
from eralab.models.network import Network
from eralab.models.timm import Timm
from eralab.models.transfer import layers_of, recording, unwrapped
from eralab.models.views import shifted

MISTAKES = 18


@dataclass(frozen=True)
class Survey:
    """One pass over a split. Of the inputs, only some evenly spaced ones and the worst mistakes are kept."""

    scores: Scores
    kept: Tensor  # positions
    inputs: Tensor
    mistakes: Tensor  # positions, the most confident first
    mistaken_inputs: Tensor


@torch.no_grad()
def survey(network: nn.Module, batches: Iterable[Batch], count: int, keep: int) -> Survey:
    """`count` is about how many samples the batches hold."""
    device, step = device_of(network), max(count // keep, 1)
    scorer = Scorer()
    worst: list[Tensor] = []  # the confidences, positions and inputs of the worst mistakes so far

    def pieces(done: int = 0) -> Iterator[list[Tensor]]:
        for batch, truth in batches:
            scores, truth, batch = network(batch.to(device)).cpu(), truth.cpu(), batch.cpu()
            places, done = torch.arange(done, done + len(truth)), done + len(truth)
            confidence, guess = scores.double().log_softmax(1).max(1)
            wrong = [part[guess != truth] for part in (confidence, places, batch)]
            wrong = [torch.cat(pair) for pair in zip(worst, wrong, strict=True)] if worst else wrong
            worst[:] = [part[wrong[0].argsort(descending=True, stable=True)[:MISTAKES]] for part in wrong]
            chosen = (places % step == 0) & (places < step * keep)
            scorer.add(scores, truth)
            yield [places[chosen], batch[chosen]]

    kept, inputs = joined(pieces())
    return Survey(scorer.scores(), kept, inputs, *worst[1:])


def confusion(scores: Scores, classes: int) -> Tensor:
    """Rows are the true classes, and columns the predicted ones."""
    return (scores.labels * classes + scores.guesses).bincount(minlength=classes**2).view(classes, classes)


def curve(kind: str, scores: Scores, label: int) -> tuple[Tensor, Tensor]:
    """One class's ROC curve, or its precision against its recall, thinned to what a figure can show."""
    chances, truth = scores.chances(label), (scores.labels == label).long()
    if kind == "auroc":
        across, up, _ = classification.binary_roc(chances, truth, validate_args=False)
    else:
        up, across, _ = classification.binary_precision_recall_curve(chances, truth, validate_args=False)
    moved = (torch.stack([across, up]) * 1000).round().diff().any(0)
    shown = functional.pad(moved, (1, 0), value=True) | functional.pad(moved, (0, 1), value=True)
    return across[shown], up[shown]


def calibration(scores: Scores) -> tuple[Tensor, Tensor, Tensor]:
    """For each bin of confidence that holds samples: their mean confidence, their accuracy and their number."""
    confidence = scores.confidence
    index = (confidence * BINS).long().clamp(max=BINS - 1)
    counts = index.bincount()
    means = [(index.bincount(values) / counts)[counts > 0] for values in (confidence, scores.right.double())]
    return means[0], means[1], counts[counts > 0]


def first_filters(network: nn.Module) -> Tensor | None:
    """The first convolution's kernels, as (filters, channels, *kernel)."""
    first = next((part for part in network.modules() if isinstance(part, Conv | nn.modules.conv._ConvNd)), None)
    return None if first is None else first.weight.detach().cpu()


@torch.no_grad()
def activations(network: nn.Module, inputs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """Each layer's, and the class scores."""
    with recording(_stages(unwrapped(network))) as outputs:
        scores = network(inputs.to(device_of(network)))
    return {name: output.float().cpu() for name, output in outputs.items()}, scores.float().cpu()


def _stages(network: nn.Module) -> dict[str, nn.Module]:
    """The layers worth showing. A container that holds most of the network's weights is opened."""
    if isinstance(network, Network):
        return layers_of(network)
    outer = layers_of(network.body) | {"head": network.head} if isinstance(network, Timm) else layers_of(network)
    layers: dict[str, nn.Module] = {}
    for name, layer in outer.items():
        if isinstance(layer, nn.Sequential | nn.ModuleList) and len(weights(layer)) > len(weights(network)) / 2:
            layers |= {f"{name}.{inner}": part for inner, part in layer.named_children()}
        else:
            layers[name] = layer
    return {name: layer for name, layer in layers.items() if not isinstance(layer, nn.Identity | nn.Dropout)}


@torch.no_grad()
def hidden_features(network: nn.Module, inputs: Tensor) -> Tensor:
    """What the last layer with weights is given, on its two principal components."""
    last, seen = [part for part in network.modules() if weights(part)][-1], []
    with last.register_forward_pre_hook(lambda _, given: seen.append(given[0].flatten(1).cpu())):
        for batch in inputs.split(100):
            network(batch.to(device_of(network)))
    features = torch.cat(seen or [inputs.flatten(1)]).float()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        directions = torch.pca_lowrank(features, min(8, *features.shape), niter=4)[2][:, :2]
    return functional.pad((features - features.mean(0)) @ directions, (0, 2 - directions.shape[1]))


@torch.enable_grad()
def saliency(network: nn.Module, inputs: Tensor) -> Tensor:
    """The gradient of each sample's top score with respect to its input."""
    inputs = inputs.to(device_of(network)).detach().requires_grad_()
    return torch.autograd.grad(network(inputs).max(1).values.sum(), inputs)[0].cpu()


def exciting_patches(
    network: nn.Module, inputs: Tensor, layer: str, field: list[int], filters: int, top: int
) -> Tensor:
    """(filters, top, channels, *field): for each of a layer's first channels, the patches that it answers most.

    A patch is centred on the pixels that the unit's gradient reaches, which holds for any stride, border or graph.
    """
    device, watched = device_of(network), {layer: layers_of(network)[layer]}
    peaks = []
    for batch in inputs.split(100):
        with torch.no_grad(), recording(watched) as outputs:
            network(batch.to(device))
        peaks.append(outputs[layer][:, :filters].flatten(2).amax(2).cpu())
    best = torch.cat(peaks).topk(min(top, len(inputs)), 0).indices.T
    chosen = inputs[best.flatten()].to(device).requires_grad_()
    with torch.enable_grad(), recording(watched) as outputs:
        network(chosen)
        own = outputs[layer][torch.arange(len(chosen)), torch.arange(len(best)).repeat_interleave(best.shape[1])]
        reached = torch.autograd.grad(own.flatten(1).max(1).values.sum(), chosen)[0].ne(0).any(1).cpu()

    patches = []
    for image, mask in zip(chosen.detach().cpu(), reached, strict=True):
        for axis, size in enumerate(field):
            places = mask.any(1 - axis).nonzero() if mask.any() else torch.tensor([0, mask.shape[axis] - 1])
            start = (int(places.min() + places.max()) + 1 - size) // 2
            image = image.narrow(1 + axis, min(max(start, 0), mask.shape[axis] - size), size)
        patches.append(image)
    return torch.stack(patches).view(*best.shape, *patches[0].shape)


@torch.no_grad()
def shifted_accuracy(
    network: nn.Module, inputs: Tensor, labels: Tensor, shifts: Iterable[int], axis: int
) -> list[float]:
    device, scores = device_of(network), []
    for shift in shifts:
        guesses = [network(shifted(batch, shift, axis).to(device)).argmax(1) for batch in inputs.split(250)]
        scores.append(float((torch.cat(guesses).cpu() == labels).double().mean()))
    return scores
