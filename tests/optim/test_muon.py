from copy import deepcopy

import pytest
import torch
from torch import nn

from eralab.optim import Muon, muon

from helpers import assert_same_run, callback
from toys import Watch


@pytest.mark.parametrize(("native", "tolerance"), [(True, 1e-4), (False, 1e-3)])
def test_filters_and_hidden_weights_take_torchs_muon_step_and_the_rest_adamws(monkeypatch, native, tolerance):
    monkeypatch.setattr(muon, "has_bf16", lambda device: native)  # torch's always rounds to bf16
    ours = nn.ParameterList(torch.randn(shape) for shape in [(6, 2, 3, 3), (20, 7), (20,), (3, 20)])
    theirs = nn.ParameterList(deepcopy(p.data).flatten(1) if p.ndim > 1 else deepcopy(p.data) for p in ours)
    optimizers = [
        Muon(ours.parameters(), 0.01, (0.8, 0.99), 0.1),
        torch.optim.Muon(list(theirs)[:2], 0.01, 0.1, 0.8, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(list(theirs)[2:], 0.01, (0.8, 0.99), weight_decay=0.1),
    ]
    for _ in range(5):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.view_as(b).clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a.view_as(b), b, atol=tolerance, rtol=0)


def test_a_muon_run_resumes_across_a_rollback(train):
    options = ["optimizer=muon", "model=tiny_cnn", "schedule.epochs=[2,2]"]
    assert_same_run(train(*options, "trainer.max_epochs=3").resume(["trainer.max_epochs=null"]), train(*options))


@pytest.mark.parametrize("layer", ["conv1", "conv2"])
def test_an_unshared_bias_takes_adamws_step(train, layer):
    # AdamW's first step moves every number by the rate, and an orthogonalised step does not.
    options = ["optimizer.weight_decay=0", "schedule.epochs=1", "trainer.limit_train_batches=1", callback("Watch")]
    train("optimizer=muon", "model=tiny_cnn", f"+model.layers.{layer}.bias=unshared", *options)
    name = f"network.layers.{layer}.operation.bias"
    step = (Watch.latest.ends[0][0][name] - Watch.latest.starts[0][0][name]).abs()
    assert step[step > 0].median() == pytest.approx(0.005, rel=0.01)


def test_a_norms_scale_of_several_axes_is_neither_hidden_nor_the_head():
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.LayerNorm((2, 6, 6)), nn.Conv2d(2, 2, 6), nn.LayerNorm((2, 1, 1)))
    assert [weight.shape for weight in Muon(network.parameters(), 0.1, network=network).hidden] == [(2, 1, 3, 3)]
