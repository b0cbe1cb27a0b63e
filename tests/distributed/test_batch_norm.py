from copy import deepcopy

import pytest
import timm
import torch
from torch import nn

from eralab.distributed.batch_norm import SyncBatchNorm
from eralab.models import BatchNorm


class Rectified(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda: timm.create_model("test_efficientnet"), 0),
        (lambda: nn.Sequential(nn.BatchNorm2d(3), BatchNorm((3, 32, 32)), Rectified(3)), 1),
    ],
)
def test_synchronising_leaves_the_function_and_the_weights_names_alone(build, left):
    network, inputs = build().eval(), torch.randn(2, 3, 32, 32)
    converted = SyncBatchNorm().apply(deepcopy(network))
    norms = [part for part in converted.modules() if isinstance(part, nn.modules.batchnorm._BatchNorm)]
    assert sum(not isinstance(part, nn.SyncBatchNorm) for part in norms) == left < len(norms)
    assert converted.state_dict().keys() == network.state_dict().keys()
    assert torch.equal(converted(inputs), network(inputs))
    assert torch.equal(SyncBatchNorm().revert(converted)(inputs), network(inputs))
