"""Synchronised batch norm that leaves the network's function as it is."""

import sys

from lightning.pytorch.plugins import LayerSync
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from eralab.models.layers import BatchNorm


class SyncBatchNorm(LayerSync):
    """torch's converter replaces every subclass of batch norm, and so drops whatever the subclass adds."""

    def apply(self, model: nn.Module) -> nn.Module:
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if isinstance(child, _BatchNorm):
                    parent.add_module(name, _synchronised(child))
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        return model  # outside training, the synchronised layers compute the same and need no other rank


def _synchronised(layer: _BatchNorm) -> nn.Module:
    """A layer with a `forward` that is unknown here keeps it, and normalises each rank's part of the batch."""
    converted: nn.Module = layer
    timm = sys.modules.get("timm.layers")
    if type(layer).forward in (_BatchNorm.forward, BatchNorm.forward):
        converted = nn.SyncBatchNorm.convert_sync_batchnorm(layer)
    elif timm and type(layer).forward is timm.BatchNormAct2d.forward:
        converted = timm.convert_sync_batchnorm(layer)
    return converted
