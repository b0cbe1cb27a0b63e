"""The numbers behind the figures."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional import classification

from eralab.metrics.scores import Scores
from eralab.models import Network
from eralab.reports import probes


def network(**layers):
    return Network(layers | {"out": {"type": "classifier"}}, (1, 12, 12), 3).eval()


@given(st.integers(2, 6), st.integers(1, 200), st.integers(0, 99))
def test_the_matrix_sums_to_n_and_the_scores_equal_torchmetrics(classes, n, seed):
    torch.manual_seed(seed)
    logits, labels = 3 * torch.randn(n, classes), torch.randint(classes, (n,))
    scores = Scores.of(logits, labels)
    matrix = probes.confusion(scores, classes)
    assert matrix.sum() == n
    assert torch.equal(matrix, classification.multiclass_confusion_matrix(logits, labels, classes))
    confidence, accuracy, counts = probes.calibration(scores)
    error = classification.multiclass_calibration_error(logits.softmax(1), labels, classes)
    assert float((confidence - accuracy).abs() @ counts.double() / n) == pytest.approx(float(error), abs=1e-5)


def test_saliency_equals_autograds():
    model, inputs = (
        network(conv={"type": "conv", "filters": 2, "kernel": 3, "activation": "tanh"}),
        torch.randn(4, 1, 12, 12),
    )
    expected = [torch.autograd.functional.jacobian(lambda x: model(x[None]).max(), one) for one in inputs]
    torch.testing.assert_close(probes.saliency(model, inputs), torch.stack(expected))
    assert all(weight.grad is None for weight in model.parameters())


def test_the_survey_keeps_the_most_confident_mistakes():
    model, inputs, labels = network(), torch.randn(200, 1, 12, 12), torch.randint(3, (200,))
    found = probes.survey(model, zip(inputs.split(30), labels.split(30), strict=True), 200, 20)
    confidence, guesses = model(inputs).softmax(1).max(1)
    assert found.mistakes.tolist() == (confidence * (guesses != labels)).topk(18).indices.tolist()
    assert torch.equal(found.mistaken_inputs, inputs[found.mistakes])
    assert torch.equal(found.inputs, inputs[::10])


def test_a_filters_best_patch_is_the_one_planted_for_it():
    model = network(conv={"type": "conv", "filters": 2, "kernel": 3, "stride": 2, "border": 1})
    inputs, kernels = 0.01 * torch.randn(9, 1, 12, 12), probes.first_filters(model)
    inputs[4, :, 3:6, 7:10], inputs[7, :, 5:8, 1:4] = 9 * kernels
    torch.testing.assert_close(probes.exciting_patches(model, inputs, "conv", [3, 3], 2, 3)[:, 0], 9 * kernels)


def test_a_shift_costs_a_dense_network_what_it_does_not_cost_a_pooled_one():
    inputs = torch.zeros(30, 1, 12, 12)
    inputs[:, :, 4:8, 4:8] = 9 * torch.randn(30, 1, 4, 4)
    pooled = network(
        conv={"type": "conv", "filters": 8, "kernel": 3, "activation": "relu"}, all={"type": "global_pool"}
    )
    for model, steady in ((pooled, True), (network(), False)):
        left, middle, right = probes.shifted_accuracy(model, inputs, model(inputs).argmax(1), [-2, 0, 2], -1)
        assert (middle, left == right == 1) == (1, steady)
