import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import eralab
from eralab.config.compose import compose
from eralab.models import Network
from eralab.models.description import describe

from helpers import shipped
from stock_networks import LAYERS


def described(model, shape=(1, 28, 28), classes=10):
    network = Network(**compose([f"model={model}"]).model.arguments, input_shape=shape, num_classes=classes)
    return network, describe(network, shape)


def column(description, key):
    return [layer[key] for layer in description["layers"]]


@pytest.mark.parametrize(
    ("model", "parameters"), [("lenet5", 3_832_580), ("mlp", 1_276_810), ("logreg", 7_850), ("lenet5_classic", 61_706)]
)
def test_published_parameter_counts(model, parameters):
    assert described(model)[1]["parameters"] == parameters


def test_published_shapes_weights_and_signals():
    lenet5 = eralab.describe(["model=lenet5"])
    assert column(lenet5, "shape") == [[10, 8, 8], [50, 6, 6], [1250], [1250], [10]]
    assert column(lenet5, "multiply_adds")[:2] == [20 * 24 * 24 * 25, 50 * 6 * 6 * 90]
    assert column(described("lenet5_classic")[1], "parameters")[2:4] == [48_120, 10_164]
    cnn, mlp = described("tiny_cnn")[1], described("tiny_mlp")[1]
    assert (column(cnn, "weights"), cnn["weights"]) == ([225, 3_600, 7_840], 11_665)
    assert (column(mlp, "weights"), mlp["weights"]) == ([176_400, 32_400, 1_440], 210_240)
    assert (cnn["input"], column(cnn, "signal")[:2]) == ([1, 28, 28], [7_056, 3_136])
    assert column(mlp, "signal")[:2] == [225, 144]


@pytest.mark.parametrize("model", LAYERS)
def test_the_benchmarks_baseline_is_the_same_function(model):
    ours, theirs, x = (
        described(model)[0].eval(),
        torch.nn.Sequential(*LAYERS[model]()).eval(),
        torch.randn(3, 1, 28, 28),
    )
    written = compose([f"model={model}"]).model.arguments["layers"]
    parameters = [parameter for name in written for parameter in ours.layers[name].parameters()]
    for mine, other in zip(parameters, theirs.parameters(), strict=True):
        other.data.copy_(mine.view_as(other))
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("model", [name for name in shipped("model") if name != "timm"])
@pytest.mark.parametrize("shape", [(3, 40, 33), (2, 64)])
def test_every_model_adapts_to_the_data(model, shape):
    assert described(model, shape, 7)[0](torch.randn(2, *shape)).shape == (2, 7)


def test_two_stacked_three_wide_convolutions_see_five_inputs():
    conv = {"type": "conv", "filters": 1, "kernel": 3}
    assert column(describe(Network({"a": conv, "b": conv}, (1, 20), 2), (1, 20)), "receptive_field") == [[3], [5]]


@st.composite
def graphs(draw):
    """Stages that are one sliding layer, or two branches and a merge."""

    def slide(origin, **fixed):
        options = {
            "kernel": draw(st.integers(1, 3)),
            "origin": origin,
            "border": draw(st.sampled_from(["valid", "same", "full"])),
        }
        if fixed or draw(st.booleans()):
            kind = draw(st.sampled_from(["conv", "conv", "tiled"]))
            return options | {"type": kind, "filters": 1, "dilation": draw(st.integers(1, 2))} | fixed
        return options | {"type": "pool", "mode": "average", "stride": draw(st.integers(1, 2))}

    layers, last = {}, "input"
    for stage in range(draw(st.integers(1, 3))):
        if draw(st.booleans()):
            layers[f"s{stage}"] = slide(last)
        else:
            stride, mode = draw(st.integers(1, 2)), draw(st.sampled_from(["add", "concatenate"]))
            layers |= {f"{side}{stage}": slide(last, border="same", stride=stride) for side in "ab"}
            layers[f"s{stage}"] = {"type": "merge", "mode": mode, "origin": [f"a{stage}", f"b{stage}"]}
        if stage == 0 and draw(st.booleans()):
            layers["s0"] |= {"pool": 2, "pool_mode": "average"}
        last = f"s{stage}"
    return layers, (1, *(draw(st.integers(120, 130)) for _ in range(draw(st.integers(1, 2)))))


@given(graphs())
def test_described_shapes_and_receptive_fields_are_the_measured_ones(graph):
    layers, shape = graph
    network, outputs = Network(layers, shape, 2), {}
    for parameter in network.parameters():
        parameter.data.fill_(1)
    for name, layer in network.layers.items():
        layer.register_forward_hook(lambda _, __, output, name=name: outputs.update({name: output}))
    description = describe(network, shape)
    x = torch.ones(1, *shape, requires_grad=True)
    network(x)
    for row in description["layers"]:
        output = outputs[row["id"]][0]
        assert row["shape"] == list(output.shape)
        if window := getattr(network.layers[row["id"]].operation, "window", None):
            assert network.layers[row["id"]].signal[1:] == window.output
        centre = output[:, *(size // 2 for size in output.shape[1:])].sum()
        seen = torch.autograd.grad(centre, x, retain_graph=True)[0][0, 0].nonzero()
        assert row["receptive_field"] == (seen.amax(0) - seen.amin(0) + 1).tolist()
