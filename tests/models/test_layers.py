import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional

from eralab.models import BatchNorm, Dropout, GlobalPool, Maxout, Merge, Network, Pool


def sample(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("size", [1, 2, 3, 6])
@pytest.mark.parametrize("shape", [(6,), (6, 3), (6, 2, 3)])
def test_maxout_takes_the_largest_of_adjacent_channels(shape, size):
    layer, x = Maxout(shape, size), sample(2, *shape)
    assert torch.equal(layer(x), torch.stack([x[:, i : i + size].amax(1) for i in range(0, 6, size)], 1))
    assert torch.autograd.gradcheck(layer, x)


@pytest.mark.parametrize("mode", ["max", "average"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_pooling_matches_a_naive_loop(axes, mode):
    x = sample(1, 2, *[5] * axes)
    layer = Pool(x.shape[1:], kernel=3, stride=2, border=1, mode=mode)
    y = layer(x)
    assert y.shape == (1, 2, *[3] * axes)
    for place in itertools.product(range(3), repeat=axes):
        window = x[0, :, *(slice(max(2 * i - 1, 0), 2 * i + 2) for i in place)].flatten(1)
        torch.testing.assert_close(y[0, :, *place], window.amax(1) if mode == "max" else window.sum(1) / 3**axes)
    assert torch.autograd.gradcheck(layer, x, fast_mode=True)
    everything = x.flatten(2)
    torch.testing.assert_close(
        GlobalPool(x.shape[1:], mode)(x), everything.amax(2) if mode == "max" else everything.mean(2)
    )


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("add", [4, 3]), ("multiply", [3, -10]), ("max", [3, 5]), ("concatenate", [1, 5, 3, -2])],
)
def test_merges(mode, expected):
    layer = Merge([(2,), (2,)], mode)
    assert layer(torch.tensor([[1, 5]]), torch.tensor([[3, -2]])).tolist() == [expected]
    assert torch.autograd.gradcheck(layer, (sample(2, 2), sample(2, 2)))


def test_dropout_drops_with_its_probability_and_keeps_the_mean():
    layer, x = Dropout(0.2), torch.ones(100_000)
    assert (layer(x) == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert layer(x).unique().tolist() == [0, 1.25]
    assert torch.equal(layer.eval()(x), x)


def test_batch_norm_is_torchs_and_also_trains_on_one_sample():
    x = torch.randn(4, 3, 5, 5)
    torch.testing.assert_close(BatchNorm((3, 5, 5))(x), nn.BatchNorm2d(3)(x))
    one = torch.randn(1, 3)
    torch.testing.assert_close(BatchNorm((3,))(one), one, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["max", "average"])
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "leaky_relu", "elu", "gelu", "maxout"])
def test_a_layer_activates_and_then_pools_whichever_it_computes_first(activation, mode):
    layer = {"type": "activation", "activation": activation, "pool": 2, "pool_mode": mode}
    x = torch.randn(8, 4, 6, 6) - 1
    activated = torch.maximum(x[:, ::2], x[:, 1::2]) if activation == "maxout" else getattr(functional, activation)(x)
    pool = functional.max_pool2d if mode == "max" else functional.avg_pool2d
    torch.testing.assert_close(Network({"a": layer}, (4, 6, 6), 2)(x), pool(activated, 2))


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_every_layer_trains_under_bf16(axes):
    extras = {"filters": 4, "kernel": 2, "border": "same", "batch_norm": True, "dropout": 0.1}
    layers = {
        "conv": {"type": "conv", "fill": "reflect", "pool": 2, "pool_mode": "average", **extras},
        "tiled": {"type": "tiled", "fill": "wrap", **extras},
        "local": {"type": "local", **extras},
        "join": {"type": "merge", "origin": ["conv", "local"], "pool": 2, "activation": "maxout"},
        "mean": {"type": "global_pool"},
        "out": {"type": "classifier"},
    }
    network = Network(layers, (1, *[4] * axes), 3)
    with torch.autocast("cpu", torch.bfloat16):
        network(torch.randn(3, 1, *[4] * axes)).float().square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
