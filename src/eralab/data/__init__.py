"""Data sets as compact arrays, served in whole batches. Only `datamodule` imports Lightning."""

from eralab.data.sources import mnist
from eralab.data.splits import Dataset, Split

__all__ = ["Dataset", "Split", "mnist"]
