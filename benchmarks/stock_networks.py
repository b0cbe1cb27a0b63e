"""The networks of conf/model/ for MNIST, in plain torch.nn, for the stock baseline."""

import itertools

import torch
from torch import nn
from torch.nn import functional


class Maxout(nn.Module):
    def forward(self, x):
        return x.unflatten(1, (-1, 2)).max(2).values


class Residual(nn.Module):
    def __init__(self, *body, skip=()):
        super().__init__()
        self.body, self.skip = nn.Sequential(*body), nn.Sequential(*skip)

    def forward(self, x):
        return self.skip(x) + self.body(x)


class Tiled(nn.Module):
    """Cycles through `tile` by `tile` kernels. With a tile as large as the output, it is locally connected."""

    def __init__(self, channels, filters, kernel, side, tile):
        super().__init__()
        self.kernel, self.side, places = kernel, side, torch.arange(side) % tile
        self.register_buffer("turns", (places[:, None] * tile + places).flatten())
        self.weight = nn.Parameter(0.1 * torch.randn(tile**2, filters, channels * kernel**2))
        self.bias = nn.Parameter(torch.zeros(filters, side**2 if tile == side else 1))

    def forward(self, x):
        y = torch.einsum("nkp,pfk->nfp", functional.unfold(x, self.kernel), self.weight[self.turns]) + self.bias
        return y.unflatten(2, (self.side, self.side))


def dense(activation, *sizes):
    hidden = [layer for a, b in itertools.pairwise(sizes) for layer in (nn.Linear(a, b), activation())]
    return [nn.Flatten(), *hidden, nn.Linear(sizes[-1], 10)]


def same(channels, filters, kernel, pool=False):
    return [nn.Conv2d(channels, filters, kernel, padding="same"), nn.ReLU(), *[nn.MaxPool2d(2)] * pool]


def normed(channels, filters, kernel=3, stride=1, padding=1, relu=True):
    convolution = nn.Conv2d(channels, filters, kernel, stride, padding, bias=False)
    return [convolution, nn.BatchNorm2d(filters), *[nn.ReLU()] * relu]


def alexnet():
    *hidden, head = dense(nn.ReLU, 288, 256, 256)
    middle = [*same(32, 48, 3), *same(48, 48, 3), *same(48, 32, 3, True)]
    return [*same(1, 16, 5, True), *same(16, 32, 3, True), *middle, *hidden, nn.Dropout(), head]


LAYERS = {
    "lenet5": lambda: [
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(3), Maxout()),
        *(nn.Conv2d(10, 50, 3), nn.ReLU()),
        *dense(nn.ReLU, 1800, 1250, 1250),
    ],
    "mlp": lambda: dense(nn.ReLU, 784, 800, 800),
    "lenet5_classic": lambda: [
        *(nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2)),
        *dense(nn.Tanh, 400, 120, 84),
    ],
    "logreg": lambda: dense(None, 784),
    "tiny_mlp": lambda: dense(nn.ReLU, 784, 225, 144),
    "tiny_cnn": lambda: [*same(1, 9, 5, True), *same(9, 16, 5, True), *dense(None, 784)],
    "alexnet": alexnet,
    "tiled_cnn": lambda: [
        *(Tiled(1, 12, 5, 24, 2), nn.ReLU(), nn.MaxPool2d(2)),
        *(Tiled(12, 16, 3, 10, 10), nn.ReLU(), nn.MaxPool2d(2)),
        *dense(None, 400),
    ],
    "resnet": lambda: [
        *(*normed(1, 16), nn.MaxPool2d(2)),
        *(Residual(*normed(16, 16), *normed(16, 16, relu=False)), nn.ReLU()),
        Residual(*normed(16, 48, stride=2), *normed(48, 48, relu=False), skip=normed(16, 48, 1, 2, 0, relu=False)),
        *(nn.ReLU(), nn.AdaptiveAvgPool2d(1), *dense(None, 48)),
    ],
    "deep_cnn": lambda: [
        *(*normed(1, 16), *normed(16, 16), nn.MaxPool2d(2), *normed(16, 64), nn.MaxPool2d(2)),
        Residual(*normed(64, 64), *normed(64, 64)),
        *(*normed(64, 96, padding=0), *normed(96, 128, padding=0), *dense(None, 1152)),
    ],
    "quick_cnn": lambda: [
        *(nn.Conv2d(1, 32, 7, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(1152, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, 10)),
    ],
}


class Colour(nn.Module):
    def forward(self, x):
        return x.expand(-1, 3, -1, -1)


def build(name):
    if name == "timm":
        import timm

        return nn.Sequential(Colour(), timm.create_model("resnet18", num_classes=10))
    return nn.Sequential(*LAYERS[name]())
