"""A researcher's own model, module and data."""

import pytest
import torch

from eralab import UsageError

from helpers import weights
from toys import LAYOUTS


def test_any_nn_module_trains_even_with_a_lone_last_sample(train):
    run = train(
        "model._target_=toys.Plain",
        "~model.layers",
        "+model.width=32",
        "+data.train=97",
        "+data.noise=0.2",
        "optimizer=sgd",
    )
    assert run.evaluate()["acc"] == run.summary["test/acc"] > 0.9
    assert run.summary["parameters"] == 65 * 32 + 64 + 33 * 3


def test_a_subclass_keeps_everything_working_and_its_logged_values_are_recorded(train):
    run = train("module._target_=toys.Chatty", "module.max_norm=0.5", "module.ema=0.5")
    assert [row["train/scale"] for row in run.metrics] == [1, 1]
    assert run.summary["test/loss"] == train("module.max_norm=0.5", "module.ema=0.5").summary["test/loss"]
    with pytest.raises(UsageError, match="Did you mean max_norm"):
        train("module._target_=toys.Chatty", "+module.maxnorm=1")


def test_a_lightning_datamodule_has_the_same_splits_whatever_the_seed(train):
    first, second = (train("data._target_=toys.Loaders", f"seed={seed}") for seed in (0, 1))
    assert first.summary["data"] == second.summary["data"]
    assert first.evaluate()["acc"] == first.summary["test/acc"] > 0.9
    assert first.model().spec.classes == ["a", "b", "c"]
    with pytest.raises(UsageError, match="does its own augment"):
        train("data._target_=toys.Loaders", "data.augment.shift=1")


def test_an_own_convolution_learns_the_same_in_either_layout(train):
    own = ["~model.layers", "model._target_=toys.Convolving", "optimizer=sgd"]
    usual = train(*own)
    assert {9} == LAYOUTS
    fast = train(*own, "+module.channels_last=true")
    assert {9, 1} == LAYOUTS
    torch.testing.assert_close(weights(fast), weights(usual), atol=1e-4, rtol=1e-4)
