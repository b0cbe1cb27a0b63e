import numpy as np
import pytest
import torch

from eralab import optim
from eralab.config.compose import compose
from eralab.data.loader import Spec
from eralab.factory.module import build_classifier

GRADIENTS = np.random.default_rng(0).normal(size=(12, 37)) * np.logspace(-6, 0, 37)  # small ones expose epsilon


def descend(make, rates=None, momenta=None):
    weight = torch.nn.Parameter(torch.ones(37, dtype=torch.float64))
    optimizer = make([weight])
    for step, gradient in enumerate(GRADIENTS):
        if rates is not None:
            optimizer.param_groups[0].update(lr=rates[step], momentum=momenta[step])
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        assert np.array_equal(weight.grad, gradient)
    return weight.detach().numpy()


@pytest.mark.parametrize("damped", [False, True])
@pytest.mark.parametrize("nesterov", [False, True])
@pytest.mark.parametrize(
    "momenta", [np.zeros(12), np.full(12, 0.9), np.linspace(0.5, 0.97, 12)], ids=["no", "constant", "ramp"]
)
@pytest.mark.parametrize("rule", ["SGD", "Adagrad", "RMSProp", "Adadelta"])
def test_each_rule_follows_its_equations(rule, momenta, nesterov, damped):
    rates = (0.1 * 0.9 ** np.arange(12)).tolist()
    w, v, a, d = 1.0, 0.0, 0.0, 0.0
    for g, lr, mu in zip(GRADIENTS, rates, momenta, strict=True):
        a = a + g**2 if rule == "Adagrad" else 0.9 * a + 0.1 * g**2
        delta = g * np.sqrt(d + 1e-6) / np.sqrt(a + 1e-6)
        d = 0.9 * d + 0.1 * delta**2
        s = (
            -lr
            * {"SGD": g, "Adagrad": g / (np.sqrt(a) + 1e-10), "RMSProp": g / np.sqrt(a + 1e-8), "Adadelta": delta}[rule]
        )
        s = (1 - mu) * s if damped else s
        v = mu * v + s
        w = w + (s + mu * v if nesterov else v)
    ours = descend(lambda p: getattr(optim, rule)(p, lr=1, nesterov=nesterov, damped=damped), rates, momenta.tolist())
    np.testing.assert_allclose(ours, w, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adagrad", {}),
        ("Adadelta", {}),
    ],
)
def test_a_rule_equals_torchs_where_the_mathematics_is_the_same(rule, options):
    ours, theirs = (descend(lambda p, m=m: getattr(m, rule)(p, lr=0.1, **options)) for m in (optim, torch.optim))
    np.testing.assert_allclose(ours, theirs, rtol=1e-12)


@pytest.mark.parametrize(("name", "decay"), [("adam", 0), ("adamw", 0.01)])
def test_adam_as_configured_follows_its_equations(name, decay):
    w, m, v = 1.0, 0.0, 0.0
    for step, g in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        w = w * (1 - 1e-3 * decay) - 1e-3 * m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
    module = build_classifier(compose([f"optimizer={name}"]), torch.nn.Linear(1, 2), Spec((1,), ["a", "b"], [], [], {}))
    np.testing.assert_allclose(descend(module.make_optimizer), w, rtol=1e-12)
