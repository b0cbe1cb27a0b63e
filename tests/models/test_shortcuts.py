"""Each faster way to compute a layer computes the same function."""

import pickle
from copy import deepcopy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from eralab.models import Dense, GlobalPool, Pool, cpu, winograd


def derivatives(function, x, weight):
    """The value, the gradients, and the gradient of a gradient penalty."""
    y = function(x)
    first = torch.autograd.grad(y.square().mean(), (x, weight), create_graph=True)
    return y, *first, *torch.autograd.grad(first[0].square().sum(), weight)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("bias", [True, False])
def test_a_large_dense_layer_is_torchs_linear_to_the_second_derivative(bias):
    layer, x = Dense((301,), 290, bias), torch.randn(203, 301, requires_grad=True)
    assert cpu.suits(x, layer.weight)
    plain = derivatives(lambda x: functional.linear(x, layer.weight, layer.bias), x, layer.weight)
    for ours, theirs in zip(derivatives(layer, x, layer.weight), plain, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * theirs.abs().max().item())
    torch.testing.assert_close(torch.vmap(layer)(x[None])[0], plain[0])
    assert layer(x).relu_().min() == 0  # a researcher's next layer may work in place


@pytest.mark.parametrize("layout", ["channels last", "transposed"])
def test_a_dense_layer_flattens_channels_first_whatever_the_layout(layout):
    layer, x = Dense((3, 4, 5), 2).double(), torch.randn(6, 3, 4, 5, dtype=torch.float64, requires_grad=True)
    moved = x.to(memory_format=torch.channels_last) if layout == "channels last" else x.mT.contiguous().mT
    torch.testing.assert_close(derivatives(layer, moved, layer.weight), derivatives(layer, x, layer.weight))


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 3), (3, 2), ((2, 3), 1), ((2, 3), (1, 3))])
def test_average_pooling_of_few_bf16_channels_is_the_average(kernel, stride):
    x = torch.randn(4, 6, 9, 9).bfloat16().requires_grad_()
    ours, exact = Pool(x.shape[1:], kernel, stride, mode="average")(x), functional.avg_pool2d(x.float(), kernel, stride)
    push = torch.rand_like(exact)
    torch.testing.assert_close(ours, exact.bfloat16())
    torch.testing.assert_close(*(torch.autograd.grad((y * push).sum(), x) for y in (ours, exact)))


@pytest.mark.parametrize("mode", ["max", "average"])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_global_pooling_is_the_same_in_either_layout(layout, mode):
    x = torch.randn(4, 6, 3, 5).to(memory_format=layout).requires_grad_()
    ours, exact = GlobalPool(x.shape[1:], mode)(x), x.amax((2, 3)) if mode == "max" else x.mean((2, 3))
    torch.testing.assert_close(*((y, *torch.autograd.grad(y.square().sum(), x)) for y in (ours, exact)))


def assert_within(ours, theirs, part):
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() <= part * other.norm()


@given(height=st.integers(1, 33), width=st.integers(1, 33), samples=st.integers(1, 3))
def test_winograds_convolution_is_torchs_to_the_second_derivative(height, width, samples):
    torch.manual_seed(height * width)
    x, weight = torch.randn(samples, 5, height, width).requires_grad_(), torch.randn(7, 5, 3, 3).requires_grad_()
    ours = derivatives(lambda x: winograd.convolve(x, weight), x, weight)
    assert_within(ours, derivatives(lambda x: torch.conv2d(x, weight, padding=1), x, weight), 2e-4)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(
    ("options", "shortened"),
    [
        ({}, True),
        ({"stride": 2}, False),
        ({"groups": 2}, False),
        ({"dilation": 2}, False),
        ({"padding_mode": "reflect"}, False),
    ],
)
def test_a_wide_convolution_trains_in_fewer_operations_and_answers_as_torch_does(options, shortened):
    plain = nn.Conv2d(96, 128, 3, padding=1, **options)
    cpu.shorten_convolutions(ours := deepcopy(plain))
    x = torch.randn(64, 96, 7, 6).to(memory_format=torch.channels_last).requires_grad_()
    operations = []
    for layer in (ours, plain):
        with FlopCounterMode(display=False) as counter:
            layer(x)
        operations.append(counter.get_total_flops())
    assert operations[0] < operations[1] / 3 if shortened else operations[0] == operations[1]
    assert_within(derivatives(ours, x, ours.weight), derivatives(plain, x, plain.weight), 1e-4)
    assert torch.equal(ours.eval()(x), plain(x))


def test_winograds_convolution_keeps_channels_last_both_ways_even_after_inference():
    x = torch.randn(4, 6, 35, 34).to(memory_format=torch.channels_last).requires_grad_()
    with torch.inference_mode():
        winograd.convolve(x, torch.randn(8, 6, 3, 3))
    y = winograd.convolve(x, torch.randn(8, 6, 3, 3, requires_grad=True)).relu_()
    for tensor in (y, *torch.autograd.grad(y.sum(), x)):
        assert tensor.is_contiguous(memory_format=torch.channels_last)


def test_a_convolution_of_one_pixel_is_torchs():
    plain, x = nn.Conv2d(5, 7, 3, padding=1), torch.randn(4, 5, 1, 1, requires_grad=True)
    cpu.shorten_convolutions(ours := deepcopy(plain))
    torch.testing.assert_close(derivatives(ours, x, ours.weight), derivatives(plain, x, plain.weight))


@pytest.mark.parametrize("case", ["frozen", "no gradients", "channels first", "unbatched", "rounded products"])
def test_shortcuts_stand_aside_where_they_would_be_noticed(case, request):
    plain, x = nn.Conv2d(96, 128, 3, padding=1), torch.randn(64, 96, 7, 7)
    x = {"channels first": x, "unbatched": x[0]}.get(case, x.to(memory_format=torch.channels_last))
    if case == "rounded products":
        products = torch.backends.mkldnn.matmul
        request.addfinalizer(partial(setattr, products, "fp32_precision", products.fp32_precision))
        products.fp32_precision = "bf16"
    cpu.shorten_convolutions(ours := deepcopy(plain).requires_grad_(case != "frozen"))
    with torch.set_grad_enabled(case != "no gradients"):
        assert torch.equal(ours(x), plain(x))


def test_a_shortened_network_can_be_copied_traced_and_compiled():
    network, x = nn.Sequential(nn.Conv2d(5, 7, 3, padding=1), nn.ReLU()), torch.randn(4, 5, 1, 1)
    cpu.shorten_convolutions(network)
    for other in (torch.fx.symbolic_trace(network), torch.compile(network, backend="eager", fullgraph=True)):
        torch.testing.assert_close(other(x), network(x))
    for copy in (deepcopy(network), pickle.loads(pickle.dumps(network))):
        torch.testing.assert_close(copy(x), network(x))
