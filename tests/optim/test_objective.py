import pytest
import torch

from eralab.optim.objective import Loss, add_penalty_gradients, limit_norms, update_average

LOGITS, LABELS = torch.tensor([[2.0, 1.5, -1.0], [0.0, 3.0, 0.5]]), torch.tensor([0, 2])


def test_cross_entropy_with_smoothing_and_class_weights():
    logs = LOGITS.log_softmax(1)
    each = -0.9 * logs[[0, 1], LABELS] - 0.1 * logs.mean(1)
    expected = (2 * each[0] + 0.5 * each[1]) / 2
    torch.testing.assert_close(Loss("cross_entropy", 0.1, [2.0, 1.0, 0.5])(LOGITS, LABELS), expected)


def test_hinge():
    assert Loss("hinge", 0, None)(LOGITS, LABELS).item() == pytest.approx((0.5 / 3 + (0.5 + 3.5) / 3) / 2)


def test_penalty_gradients_are_autograds():
    weight = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(0.3 * weight.abs().sum() + 0.2 * weight.square().sum(), weight)
    weight.grad = torch.ones_like(weight)
    add_penalty_gradients([weight], 0.3, 0.2)
    torch.testing.assert_close(weight.grad, 1 + expected)


def test_only_units_over_the_norm_limit_shrink():
    weight = torch.tensor([[3.0, 4.0], [0.3, 0.4], [0.0, 0.0]])
    limit_norms([weight], 1.0)
    torch.testing.assert_close(weight, torch.tensor([[0.6, 0.8], [0.3, 0.4], [0.0, 0.0]]))


@pytest.mark.parametrize(("updates", "decay"), [(0, 0.1), (10_000, 0.99)])
def test_the_average_warms_up_and_includes_statistics(updates, decay):
    average, network = torch.nn.BatchNorm1d(1), torch.nn.BatchNorm1d(1)
    network.bias.data += 1
    network.running_mean += 1
    update_average(average, network, 0.99, updates)
    assert [average.bias.item(), average.running_mean.item()] == pytest.approx([1 - decay] * 2)
