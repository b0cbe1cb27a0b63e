"""The recipe that holds the record for 99% on MNIST (tuomaso/train_mnist_fast), written from its description.

python benchmarks/record.py --seeds 20
"""

import argparse
import json
import time

import torch
from torch import nn

from eralab.data import mnist


def run(seed, train, test):
    """The test accuracy, and the seconds from building the model to the end of the test."""
    torch.manual_seed(seed)
    began = time.perf_counter()
    network = nn.Sequential(
        *(nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 256), nn.ReLU(), nn.Linear(256, 10)),
    )
    batches = torch.randperm(len(train[1])).split(256)
    optimizer = torch.optim.Adam(network.parameters(), betas=(0.7, 0.9))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, len(batches), cycle_momentum=False)
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(train[0][rows]), train[1][rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        answers = torch.cat([network(inputs).argmax(1) for inputs in test[0].split(256)])
    return (answers == test[1]).float().mean().item(), time.perf_counter() - began


def whole(*splits):
    inputs, labels = map(torch.cat, zip(*(split.gather(slice(None)) for split in splits), strict=True))
    return (inputs / 255 - 0.1307) / 0.3081, labels


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    digits = mnist()
    data = whole(digits.train, digits.val), whole(digits.test)
    print(json.dumps([run(seed, *data) for seed in range(parser.parse_args().seeds)]))
