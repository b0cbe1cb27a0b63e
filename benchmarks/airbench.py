"""The recipe that holds the record for 94% on CIFAR-10 (KellerJordan/cifar10-airbench, arXiv 2404.00498).

python benchmarks/airbench.py FOLDER --seeds 3

FOLDER has train/ and test/, each with a folder of images for each class. Like eralab, this runs channels-last, on a GPU
if there is one, and in bf16 where that is native. It is tested with mirrors, and not with the record's shifts as well.
"""

import argparse
import json
import time

import torch
from torch import nn
from torch.nn import functional

from eralab.data import local
from eralab.hardware import choose_device, has_bf16, keep_freed_memory
from eralab.models.cpu import shorten_convolutions
from eralab.optim.muon import orthogonalized

BATCH, SHIFT = 2000, 2
WEIGHT_DECAY = 2e-6 * BATCH


def convolution(inputs, outputs):
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def norm(channels):
    layer = nn.BatchNorm2d(channels, eps=1e-12, momentum=0.4)
    layer.weight.requires_grad_(False)
    return layer


def block(inputs, width):
    return nn.Sequential(
        *(convolution(inputs, width), nn.MaxPool2d(2), norm(width), nn.GELU()),
        *(convolution(width, width), norm(width), nn.GELU()),
    )


def whitening(images):
    patches = functional.unfold(images, 2).mT.flatten(0, 1)
    variances, components = torch.linalg.eigh(patches.T @ patches / len(patches))
    filters = (components / (variances + 5e-4).sqrt()).T.view(-1, 3, 2, 2)
    layer = nn.Conv2d(3, 24, 2)
    layer.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
    return layer


class NormalisedMuon(torch.optim.Optimizer):
    """Before each step, a layer's filters are scaled to a mean squared norm of 1."""

    def __init__(self, weights):
        super().__init__(weights, {"lr": 0.24})

    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
            ahead = weight.grad + 0.6 * velocity.mul_(0.6).add_(weight.grad)
            weight *= len(weight) ** 0.5 / weight.norm()
            weight -= self.param_groups[0]["lr"] * orthogonalized(ahead.flatten(1), 3).view(weight.shape)


def batches(images, labels, mirrored):
    padded = functional.pad(images, (SHIFT,) * 4, "reflect")
    crops = padded.unfold(2, 32, 1).unfold(3, 32, 1)  # a view of every shift
    for rows in torch.randperm(len(labels), device=labels.device).split(BATCH)[: len(labels) // BATCH]:
        down, across = torch.randint(2 * SHIFT + 1, (2, BATCH), device=labels.device)
        inputs = crops[rows, :, down, across]
        yield torch.where(mirrored[rows, None, None, None], inputs.flip(-1), inputs), labels[rows]


def run(seed, train, test, epochs=8, winograd=False):
    """The test accuracy, and the seconds from building the model to the end of training."""
    torch.manual_seed(seed)
    device, began = train[1].device, time.perf_counter()
    first, head = whitening(train[0][:5000]), nn.Linear(256, 10, bias=False)
    head.weight.data /= head.weight.data.std()
    blocks = nn.Sequential(block(24, 64), block(64, 256), block(256, 256))
    network = nn.Sequential(first, nn.GELU(), blocks, nn.MaxPool2d(3), nn.Flatten(), head)
    network.to(device, memory_format=torch.channels_last)
    if winograd:
        shorten_convolutions(network)

    def scores(inputs):
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16(device)):
            return network(inputs.contiguous(memory_format=torch.channels_last)).float() / 256

    shifts = [part.bias for part in blocks.modules() if isinstance(part, nn.BatchNorm2d)]
    rates = [([first.bias], 0.053), (shifts, 0.053), ([head.weight], 0.67)]
    groups = [{"params": weights, "lr": rate, "weight_decay": WEIGHT_DECAY / rate} for weights, rate in rates]
    sgd = torch.optim.SGD(groups, momentum=0.85, nesterov=True, fused=True)
    muon = NormalisedMuon([weight for weight in blocks.parameters() if weight.ndim == 4])
    # Each rate falls in a line to 0: that of the whitening layer's bias within three epochs.
    steps = len(train[1]) // BATCH
    falls = [lambda step, end=end * steps: max(1 - step / end, 0) for end in (3, epochs, epochs)]
    schedules = [torch.optim.lr_scheduler.LambdaLR(sgd, falls), torch.optim.lr_scheduler.LambdaLR(muon, falls[1])]

    mirrored = torch.rand(len(train[1]), device=device) < 0.5
    for epoch in range(epochs):
        first.bias.requires_grad_(epoch < 3)
        mirrored = ~mirrored
        for inputs, labels in batches(*train, mirrored):
            functional.cross_entropy(scores(inputs), labels, label_smoothing=0.2, reduction="sum").backward()
            for part in (sgd, muon, *schedules):
                part.step()
            network.zero_grad()
    head.weight.sum().item()  # waits for a GPU
    seconds = time.perf_counter() - began

    network.eval()
    with torch.no_grad():
        answers = torch.cat([(scores(inputs) + scores(inputs.flip(-1))).argmax(1) for inputs in test[0].split(BATCH)])
    return (answers == test[1]).float().mean().item(), seconds


def normalised(inputs, labels, device):
    mean, std = torch.tensor([[125.3, 123.0, 113.9], [63.0, 62.1, 66.7]]).view(2, 3, 1, 1)
    return ((inputs - mean) / std).to(device), labels.to(device)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--winograd", action="store_true", help="lend it eralab's convolutions, in float32 on a CPU")
    arguments = parser.parse_args()
    keep_freed_memory()
    photos = local(arguments.folder)
    data = [normalised(*split.gather(slice(None)), choose_device()) for split in (photos.train, photos.test)]
    print(json.dumps([run(seed, *data, arguments.epochs, arguments.winograd) for seed in range(arguments.seeds)]))
