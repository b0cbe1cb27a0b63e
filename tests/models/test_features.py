from copy import deepcopy

import pytest
import torch
from torch import nn

from eralab.models import Whiten, features
from eralab.models.features import FeatureCache


class Counted(nn.Linear):
    samples = 0

    def forward(self, x):
        self.samples += int(x.isfinite().all(1).sum())
        return super().forward(x)


def frozen(*layers):
    return nn.Sequential(*layers).requires_grad_(False)


def chain(*between):
    return nn.Sequential(frozen(Counted(4, 8), nn.ReLU()), *between, frozen(nn.Linear(8, 8)), nn.Linear(8, 3))


class Bypassed(nn.Module):
    """The input also reaches the head, through a gate that is closed at first."""

    def __init__(self):
        super().__init__()
        self.body, self.head, self.gate = frozen(nn.Linear(4, 3)), nn.Linear(3, 3), nn.Linear(4, 3)
        nn.init.zeros_(self.gate.weight)

    def forward(self, x):
        return self.head(self.body(x)) + self.gate(x)


class Twice(Bypassed):
    def forward(self, x):
        return self.head(self.body(x) + 0 * self.body(-x))


@pytest.fixture(autouse=True)
def _nothing_is_known():
    features._features.clear()


def test_each_sample_is_computed_once_in_any_order_with_the_same_scores_and_gradients():
    network, x = chain(), torch.randn(12, 4)
    expected = network(x)
    gradient = torch.autograd.grad(expected.square().sum(), network[-1].weight)
    cache = FeatureCache.of(network, x[:6])
    network[0][0].samples = 0
    with cache.serving():
        network(x[:6]), network(x[6:])
        scores = network(x.flip(0)).flip(0)
    assert network[0][0].samples == 12
    torch.testing.assert_close(scores, expected)
    torch.testing.assert_close(torch.autograd.grad(scores.square().sum(), network[-1].weight), gradient)


def test_an_input_that_differs_in_its_last_bit_is_new():
    network, x = chain(), torch.randn(1, 4)
    with FeatureCache.of(network, x).serving():
        network(x)
        before = network[0][0].samples
        x[0, 2] = x[0, 2].nextafter(torch.tensor(9.0))
        network(x)
    assert network[0][0].samples == before + 1


@pytest.mark.parametrize("layer", [nn.Dropout(1e-9), nn.BatchNorm1d(8, affine=False), nn.Linear(8, 8)])
def test_the_beginning_ends_at_a_layer_that_draws_mixes_or_trains(layer):
    network, state = chain(layer), torch.get_rng_state()
    assert FeatureCache.of(network, torch.ones(5, 4)).last is network[0]
    assert torch.get_rng_state().equal(state)
    assert getattr(layer, "num_batches_tracked", 0) == 0


@pytest.mark.parametrize("network", [Bypassed(), Twice(), nn.Sequential(nn.Flatten(), nn.Linear(4, 3))])
def test_a_network_that_no_frozen_layer_divides_is_left_alone(network):
    assert FeatureCache.of(network, torch.randn(5, 4)) is None


def test_features_are_shared_by_equal_beginnings_and_never_by_others():
    x, first, same, rewired = torch.randn(5, 4), chain(), chain(), chain()
    rewired[0][1] = nn.Tanh()
    computed = []
    for network in (first, same, rewired):
        network[:2].load_state_dict(first[:2].state_dict())
        expected, cache = network(x), FeatureCache.of(network, x)
        network[0][0].samples = 0
        with cache.serving():
            torch.testing.assert_close(network(x), expected)
        computed.append(network[0][0].samples)
    assert computed == [5, 0, 5]


@pytest.mark.parametrize("change", [lambda weight: weight.mul_(2), lambda weight: weight.requires_grad_()])
def test_a_changed_or_thawed_weight_ends_the_cache(change):
    network = chain()
    cache = FeatureCache.of(network, torch.randn(5, 4))
    assert cache.valid
    change(network[0][0].weight)
    assert not cache.valid


def test_a_hook_on_a_frozen_layer_sees_the_real_batch():
    network, x, seen = chain(), torch.randn(5, 4), []
    with FeatureCache.of(network, x).serving():
        network(x)
        network[0].register_forward_hook(lambda *arguments: seen.append(arguments[2]))
        network(x)
    assert [(len(output), bool(output.isfinite().all())) for output in seen] == [(5, True)]


def test_past_the_memory_limit_samples_are_computed_again(monkeypatch):
    monkeypatch.setattr(features, "MOST_BYTES", 5 * (8 * 4 + features.ENTRY_BYTES))
    network, x = chain(), torch.randn(10, 4)
    expected, cache = network(x), FeatureCache.of(network, x[:5])
    with cache.serving():
        network(x[:5]), network(x[5:])
        torch.testing.assert_close(network(x), expected)
    assert len(cache.known) == 5


class Moody(nn.Module):
    def forward(self, x):
        return x * (2 if self.training else 1)


def test_a_layer_that_differs_in_validation_is_not_cached():
    network = chain(Moody())
    assert FeatureCache.of(network, torch.randn(5, 4)).last is network[0]


def test_a_copy_made_during_a_step_uses_its_own_weights():
    network, x = chain(), torch.randn(5, 4)
    with FeatureCache.of(network, x).serving():
        copy = deepcopy(network)
    nn.init.zeros_(copy[-1].weight)
    assert copy(x).equal(copy[-1].bias.expand(5, 3))


def test_whitening_is_set_by_the_whole_first_batch_also_before_frozen_layers():
    x, alone = torch.randn(9, 1, 3), Whiten((1, 3))
    network = nn.Sequential(Whiten((1, 3)), nn.Flatten(), frozen(nn.Linear(8, 8)), nn.Linear(8, 3))
    assert FeatureCache.of(network, x)
    assert alone(x).equal(network[0](x))
