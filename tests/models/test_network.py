import pytest
import torch

from eralab import UsageError
from eralab.models import Network

CONV = {"type": "conv", "filters": 4, "kernel": 3}
OUT = {"type": "classifier"}


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            {"c": CONV | {"kernel": 9}},
            r"layers.c: a 9x9 window does not fit the 8x8 input: floor\(\(8 - 9 \+ 0\) / 1\) \+ 1 = 0",
        ),
        ({"c": CONV | {"dilation": 4}}, "layers.c: a 9x9 window"),
        ({"c": CONV | {"pool": 7}}, "layers.c: a 7x7 window does not fit the 6x6"),
        ({"a": CONV | {"origin": "b"}, "b": CONV}, "cycle: a -> b -> a"),
        ({"conv1": CONV, "b": CONV | {"origin": "conv2"}}, "layers.b.origin names conv2.*Did you mean conv1"),
        ({"a": CONV, "m": {"type": "merge", "origin": ["input", "a"]}}, "layers.m: cannot add 1x8x8 and 4x6x6"),
        (
            {"a": CONV, "m": {"type": "merge", "mode": "concatenate", "origin": ["input", "a"]}},
            "differ only in channels",
        ),
        ({"c": CONV | {"activation": "maxout", "maxout": 3}}, "layers.c: maxout 3 does not divide 4 channels: 1 left"),
        ({"c": CONV | {"groups": 2}}, "layers.c: 2 groups do not divide 1 input channels"),
        ({"c": CONV | {"border": 8, "fill": "reflect"}}, "layers.c: a border of 8 .* the most is 7"),
        ({"c": CONV | {"kernel": [3, 3, 3]}}, "layers.c: kernel .* has 3 axes"),
        ({"d": {"type": "dense", "units": 4}, "c": CONV}, "layers.c: .* spatial axes, but its input is 4"),
        ({"a": CONV, "b": CONV | {"origin": "input"}}, "2 feed no other: a, b"),
        ({"a": CONV, "b": CONV | {"origin": ["input", "a"]}}, "layers.b has 2 origins"),
        ({"c": CONV | {"dropot": 0.1}}, "layers.c.dropot. Did you mean dropout"),
        ({"c": CONV | {"dropout": True}}, "layers.c.dropout=True is not valid"),
        ({"c": CONV | {"filters": 0}}, "layers.c.filters=0 is not valid"),
        ({"c": {"type": "conv", "kernel": 3}}, "layers.c.filters is required"),
        ({"c": {"type": "cnov"}}, "Did you mean conv"),
        ({"input": CONV}, "cannot be a layer's id"),
    ],
)
def test_an_impossible_network_is_refused_with_the_layer_and_the_arithmetic(layers, message):
    with pytest.raises(UsageError, match=message):
        Network(layers, (1, 8, 8), 3)


def test_a_graph_computes_what_it_draws_whatever_the_order_written():
    same = CONV | {"border": "same"}
    layers = {
        "sum": {"type": "merge", "origin": ["a", "b"], "activation": "relu"},
        "out": OUT,
        "a": same | {"origin": "input"},
        "b": same,
    }
    network, x = Network(layers, (1, 8, 8), 3), torch.randn(2, 1, 8, 8)
    a = network.layers.a(x)
    torch.testing.assert_close(network(x), network.layers.out((a + network.layers.b(a)).relu()))


def test_global_pooling_takes_any_size():
    network = Network({"c": CONV | {"pool": 2}, "mean": {"type": "global_pool"}, "out": OUT}, (1, 8, 8), 3)
    assert [network(torch.randn(2, 1, *size)).shape for size in [(4, 4), (31, 17)]] == [(2, 3)] * 2


def test_a_layers_own_init_overrides_the_networks():
    layers = {"a": {"type": "dense", "units": 400}, "b": {"type": "dense", "units": 400, "init": "kaiming"}}
    a, b = (layer.operation for layer in Network(layers, (100,), 3, init=0.01).layers.values())
    assert a.weight.std().item() == pytest.approx(0.01, rel=0.02)
    assert b.weight.std().item() == pytest.approx((2 / 400) ** 0.5, rel=0.02)
    assert not a.bias.any()


@pytest.mark.parametrize("layer", [CONV | {"border": "same"}, {"type": "dense", "units": 200}])
def test_identity_passes_the_input_on_and_leaves_further_units_random(layer):
    x = torch.randn(5, 3, 8, 8)
    y = Network({"a": layer | {"init": "identity"}}, (3, 8, 8), 2)(x).flatten(1)
    torch.testing.assert_close(y[:, :192], x.flatten(1))
    assert y[:, 192:].std() > 0.1


def test_pool_first_lets_batch_norm_see_the_pooled_values():
    layer, x = CONV | {"pool": 2, "batch_norm": True}, torch.randn(50, 1, 8, 8)
    early, late = (Network({"a": layer | {"pool_first": first}}, (1, 8, 8), 2)(x) for first in (True, False))
    assert early.shape == late.shape
    assert early.mean().abs() < 1e-5 < 0.5 < late.mean()
