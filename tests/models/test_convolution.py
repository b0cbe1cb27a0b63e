import itertools

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from eralab.models import Conv, LocallyConnected, TiledConv


def naive(x, layer, options, tile):
    """One output unit at a time, straight from the definition."""
    kernel, stride, dilation, groups = (options[key] for key in ("kernel", "stride", "dilation", "groups"))
    sizes, filters, channels = x.shape[2:], options["filters"], x.shape[1] // groups
    spans = [dilation * (k - 1) for k in kernel]
    total = {"valid": [0] * len(spans), "same": spans, "full": [2 * s for s in spans], 1: [2] * len(spans)}[
        options["border"]
    ]
    outputs = [(n + p - s - 1) // stride + 1 for n, p, s in zip(sizes, total, spans, strict=True)]
    periods = [min(tile or size, size) for size in outputs]
    y = torch.zeros(len(x), filters, *outputs, dtype=x.dtype)
    for place in itertools.product(*map(range, outputs)):
        turn = 0
        for index, period in zip(place, periods, strict=True):
            turn = turn * period + index % period
        for offset in itertools.product(*map(range, kernel)):
            source = [i * stride + o * dilation - p // 2 for i, o, p in zip(place, offset, total, strict=True)]
            if options["fill"] == "wrap":
                source = [i % n for i, n in zip(source, sizes, strict=True)]
            elif options["fill"] == "reflect":
                source = [min(abs(i), 2 * (n - 1) - abs(i)) for i, n in zip(source, sizes, strict=True)]
            elif not all(0 <= i < n for i, n in zip(source, sizes, strict=True)):
                continue
            for f in range(filters):
                first = f // (filters // groups) * channels
                y[:, f, *place] += (
                    x[:, first : first + channels, *source] @ layer.weight[turn * filters + f, :, *offset]
                )
    return y if layer.bias is None else y + layer.bias


@st.composite
def cases(draw):
    axes, groups = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    shape = (groups * draw(st.integers(1, 2)), *(draw(st.integers(3, 7 - axes)) for _ in range(axes)))
    return shape, {
        "filters": groups * draw(st.integers(1, 2)),
        "kernel": [draw(st.integers(1, 2 if axes == 3 else 3)) for _ in range(axes)],
        "stride": draw(st.integers(1, 2)),
        "dilation": draw(st.integers(1, 2)),
        "groups": groups,
        "border": draw(st.sampled_from(["valid", "same", "full", 1])),
        "fill": draw(st.sampled_from(["zeros", "wrap", "reflect"])),
        "bias": draw(st.sampled_from([True, False, "unshared"])),
    }


@pytest.mark.parametrize(("kind", "tile"), [(Conv, 1), (TiledConv, 2), (TiledConv, 3), (LocallyConnected, None)])
@given(case=cases())
def test_matches_a_naive_loop_and_its_numerical_gradient(kind, tile, case):
    shape, options = case
    try:
        layer = kind(shape, **options, **({"tile": tile} if kind is TiledConv else {})).double()
    except ValueError:
        assume(False)
    x = torch.randn(2, *shape, dtype=torch.float64, requires_grad=True)
    with torch.no_grad():
        torch.testing.assert_close(layer(x), naive(x, layer, options, tile))

    parameters = dict(layer.named_parameters())

    def function(x, *values):
        return torch.func.functional_call(layer, dict(zip(parameters, values, strict=True)), x)

    assert torch.autograd.gradcheck(function, (x, *parameters.values()), fast_mode=True)


@given(kernel=st.integers(1, 5), dilation=st.integers(1, 2), shift=st.tuples(st.integers(-7, 7), st.integers(-7, 7)))
def test_wrap_around_commutes_with_shifts(kernel, dilation, shift):
    layer = Conv((2, 7, 9), 3, kernel, dilation=dilation, border="same", fill="wrap")
    x = torch.randn(2, 2, 7, 9)
    torch.testing.assert_close(layer(x.roll(shift, (2, 3))), layer(x).roll(shift, (2, 3)))


def test_sharing_decides_the_number_of_parameters():
    def count(layer):
        return layer.weight.numel(), layer.bias.numel()

    options = {"filters": 4, "kernel": 3}  # 6x6 outputs, each from 18 inputs
    assert count(Conv((2, 8, 8), **options)) == (4 * 18, 4)
    assert count(Conv((2, 8, 8), **options, bias="unshared")) == (4 * 18, 4 * 36)
    assert count(TiledConv((2, 8, 8), **options, tile=2)) == (4 * 4 * 18, 4)
    assert count(LocallyConnected((2, 8, 8), **options)) == (36 * 4 * 18, 4 * 36)


def test_starts_from_the_same_weights_as_torch():
    torch.manual_seed(1)
    ours = Conv((3, 8, 8), 5, 3)
    torch.manual_seed(1)
    theirs = torch.nn.Conv2d(3, 5, 3)
    x = torch.randn(2, 3, 8, 8)
    torch.testing.assert_close(ours(x), theirs(x))
