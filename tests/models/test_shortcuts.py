"""Each faster way to compute a layer computes the same function."""

import pytest
import torch
from torch.nn import functional

from eralab.models import Dense, GlobalPool, Pool, cpu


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
