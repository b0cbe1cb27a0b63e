"""Made-up data with many classes, to measure what scoring them takes."""

import torch

from eralab.data import Dataset, Split


def points(classes):
    centres = torch.randn(classes, 32)

    def split(count):
        labels = torch.arange(count) % classes
        return Split(centres[labels] + 0.7 * torch.randn(count, 32), labels)

    return Dataset(train=split(20_000), val=split(50_000), test=split(50_000), classes=list(map(str, range(classes))))
