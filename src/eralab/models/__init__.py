"""Layers and the graph that joins them, in plain PyTorch."""

from eralab.models.convolution import Conv, LocallyConnected, TiledConv
from eralab.models.layers import BatchNorm, Dense, Dropout, GlobalPool, Maxout, Merge, Pool
from eralab.models.network import Network
from eralab.models.whitening import Whiten

__all__ = [
    "BatchNorm",
    "Conv",
    "Dense",
    "Dropout",
    "GlobalPool",
    "LocallyConnected",
    "Maxout",
    "Merge",
    "Network",
    "Pool",
    "TiledConv",
    "Whiten",
]
