"""A first layer that decorrelates small patches of its input (Jordan, 2024, arXiv 2404.00498)."""

import math

import torch
from torch import Tensor, distributed, nn

from eralab.arguments import Positive
from eralab.models.cpu import channels_last
from eralab.models.geometry import Shape, Sizes, Window


class Whiten(nn.Module):
    """A convolution that never trains. The first training batch sets its filters, and until then they are 0.

    They are the patches' principal components at unit variance, and their negatives, so that a ReLU loses nothing.
    """

    weight: Tensor

    def __init__(self, shape: Shape, kernel: Sizes = 2, eps: Positive = 5e-4) -> None:
        super().__init__()
        self.window, self.eps = Window.over(shape, kernel, 1, 1, "valid"), eps
        patch = (shape[0], *self.window.kernel)
        self.register_buffer("weight", torch.zeros(2 * math.prod(patch), *patch))
        self.checked = False  # so that a GPU's weights are not read at every step
        self.register_load_state_dict_post_hook(_check_again)  # type: ignore[no-untyped-call]

    def forward(self, x: Tensor) -> Tensor:
        if self.training and not self.checked:
            self.checked = True
            if not self.weight.any():
                self._fit(x.detach())
        return (torch.conv1d, torch.conv2d, torch.conv3d)[x.ndim - 3](channels_last(x), self.weight)

    def _fit(self, x: Tensor) -> None:
        for axis, size in enumerate(self.window.kernel):
            x = x.unfold(2 + axis, size, 1)
        patches = x.movedim(1, -1 - len(self.window.kernel)).reshape(-1, self.weight[0].numel()).cpu().double()
        moments = patches.T @ patches / len(patches)
        if distributed.is_initialized():
            moments = moments.to(x.device)
            distributed.all_reduce(moments.div_(distributed.get_world_size()))
        variances, components = torch.linalg.eigh(moments.cpu())
        filters = (components / (variances + self.eps).sqrt()).T
        self.weight.copy_(torch.cat([filters, -filters]).view_as(self.weight))


def _check_again(layer: Whiten, _: object) -> None:
    layer.checked = False
