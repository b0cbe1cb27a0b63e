"""Data sets as compact arrays, served in whole batches."""

from eralab.data.files import local
from eralab.data.sources import cifar10, emnist, fashion_mnist, kmnist, mnist
from eralab.data.splits import Dataset, Split

__all__ = ["Dataset", "Split", "cifar10", "emnist", "fashion_mnist", "kmnist", "local", "mnist"]
