"""Schedules, eras and the other training rules, as the real Trainer carries them out."""

import math
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import eralab
from eralab import RunError, UsageError
from eralab.optim import Cosine, OneCycle

from helpers import BUSY, callback, same, weights
from toys import Watch, blobs

WATCH = callback("Watch")
PLAIN_SGD = ["optimizer=sgd", "optimizer.momentum=0", "optimizer.lr=1"]
ONE_STEP = [*PLAIN_SGD, "schedule.epochs=1", "trainer.limit_train_batches=1", WATCH]


def change():
    """What the latest watched run did to each weight."""
    before, after = Watch.latest.starts[0][0], Watch.latest.ends[-1][0]
    return {key: after[key] - before[key] for key in before}


@pytest.mark.parametrize(("accumulate", "steps"), [(1, 12), (4, 4)])
@pytest.mark.parametrize(("name", "schedule"), [("one_cycle", OneCycle(2)), ("cosine", Cosine(2))])
def test_a_curve_moves_on_every_optimizer_step(train, name, schedule, accumulate, steps):
    train(f"schedule={name}", f"trainer.accumulate_grad_batches={accumulate}", WATCH)
    assert Watch.latest.rates == pytest.approx([3e-4 * schedule.curve(step, steps) for step in range(steps)])


def test_cosine_gives_each_era_a_curve_of_its_own(train):
    train("schedule=cosine", "schedule.epochs=[1,2]", WATCH)
    curves = [Cosine(1).curve(step, steps) for steps in (6, 12) for step in range(steps)]
    assert Watch.latest.rates == pytest.approx([3e-4 * factor for factor in curves])


def test_eras_move_the_rate_once_an_epoch(train):
    run = train("schedule.epochs=[2,2]", "trainer.accumulate_grad_batches=3", WATCH)
    rates = [3e-4, 2.85e-4, 3e-5, 2.85e-5]
    assert Watch.latest.rates == pytest.approx([rate for rate in rates for _ in range(2)])
    assert [row["lr"] for row in run.metrics] == pytest.approx(rates)


def test_a_rollback_restores_weights_statistics_moments_and_average_but_not_the_momentum(train):
    run = train(*BUSY, callback("Spoil", epochs=[1]), WATCH)
    (best, best_moments), (restored, moments) = Watch.latest.ends[0], Watch.latest.starts[2]
    assert any(key.startswith("average.") and "running_mean" in key for key in best)
    assert same(best, restored)
    assert all(same(best_moments[index], moments[index]) for index in best_moments)
    assert run.metrics[2]["momentum"] == pytest.approx(0.65 + 0.32 * 2 / 30)


def test_patience_ends_an_era_and_then_the_run(train):
    run = train(
        "schedule.epochs=[9,9]", "callbacks.early_stopping.patience=2", callback("Spoil", epochs=list(range(1, 9)))
    )
    assert [row["era"] for row in run.metrics] == [0, 0, 0, 1, 1]
    assert run.summary["stopped_early"]


def test_validation_comes_every_n_epochs_and_at_each_eras_end(train):
    run = train("schedule.epochs=[3,4]", "trainer.check_val_every_n_epoch=2")
    assert [row["epoch"] for row in run.metrics if row["val/acc"] is not None] == [1, 2, 3, 5, 6]


@pytest.mark.parametrize("epoch", [0, 1])
def test_a_run_recovers_from_divergence(train, epoch):
    run = train("schedule=constant", "schedule.epochs=3", callback("Spoil", epochs=[epoch], factor="spoilt"), WATCH)
    assert math.isnan(run.metrics[epoch]["val/loss"])
    assert same(Watch.latest.starts[epoch + 1][0], Watch.latest.starts[epoch][0])
    assert run.metrics[-1]["lr"] == pytest.approx(3e-5)
    assert (run.summary["status"], run.summary["diverged_epochs"]) == ("finished", [epoch])
    assert all(weight.isfinite().all() for weight in weights(run, "best").values())


@pytest.mark.parametrize(("epochs", "spent"), [(2, 2), (9, 4)])
def test_a_run_that_keeps_diverging_fails_with_no_best(train, epochs, spent):
    with pytest.raises(RunError, match="diverged"):
        train("optimizer=sgd", "optimizer.lr=1e30", f"schedule.epochs={epochs}", folder="run")
    summary = eralab.Run("run").summary
    assert (summary["status"], summary["epochs"], summary["test/acc"]) == ("failed", spent, None)
    assert not Path("run/checkpoints/best.ckpt").exists()


def test_accumulation_equals_a_larger_batch(train):
    common = ["optimizer=sgd", "module.l2=0.01", "module.ema=0.5", "module.class_weights=[1,2,3]"]
    accumulated = train(*common, "trainer.accumulate_grad_batches=2")
    torch.testing.assert_close(weights(accumulated), weights(train(*common, "data.batch_size=32")))


@pytest.mark.parametrize(("algorithm", "norm"), [("norm", 2), ("value", math.inf)])
def test_gradient_clipping(train, algorithm, norm):
    train(*ONE_STEP, "trainer.gradient_clip_val=0.01", f"trainer.gradient_clip_algorithm={algorithm}")
    assert torch.cat([step.flatten() for step in change().values()]).norm(norm) == pytest.approx(0.01, rel=1e-3)


def test_penalties_reach_only_the_weights_of_marked_layers(train):
    train(*ONE_STEP)
    plain = change()
    train(*ONE_STEP, "module.l1=0.01", "module.l2=0.1", "model.layers.fc2.regularize=false")
    for key, step in change().items():
        weight = Watch.latest.starts[0][0][key]
        penalty = 0.01 * weight.sign() + 0.2 * weight if key.endswith("fc1.operation.weight") else 0
        torch.testing.assert_close(step, plain[key] - penalty)


def test_a_penalty_with_nothing_to_act_on_is_refused(train):
    with pytest.raises(UsageError, match="regularize"):
        train("model=logreg", "model.layers.out.regularize=false", "module.l2=0.1")


def test_the_norm_limit_holds_for_every_dense_unit(train):
    norms = [w.norm(dim=1).max().item() for w in weights(train("module.max_norm=0.3")).values() if w.ndim == 2]
    assert norms == pytest.approx([0.3] * 3)


def test_the_averaged_weights_are_the_ones_validated_and_tested(train):
    run = train("module.ema=0.9", "optimizer.lr=0.003")
    stored, tested = weights(run, "best"), run.model().network.state_dict()
    assert same(tested, {key: stored[f"average.{key}"] for key in tested})
    assert not same(tested, {key: stored[f"network.{key}"] for key in tested})
    assert run.evaluate("val")["loss"] == pytest.approx(run.summary["val/loss"], rel=1e-5)


def test_a_frozen_layer_keeps_its_weights_and_statistics(train):
    train("+model.layers.fc1.frozen=true", "+model.layers.fc1.batch_norm=true", "optimizer=adamw", WATCH)
    assert all(bool(step.any()) != ("fc1" in key) for key, step in change().items())


@pytest.mark.parametrize(
    ("option", "loss"),
    [
        ("module.loss=hinge", functional.multi_margin_loss),
        ("module.label_smoothing=0.3", partial(functional.cross_entropy, label_smoothing=0.3)),
    ],
)
def test_other_losses_are_the_ones_trained_on_and_learn(train, option, loss):
    run = train(option, "+data.noise=0.3")
    assert run.summary["test/acc"] > 0.9
    still, split = (
        train(option, "+data.noise=0.3", f"init_from={run.path}", "optimizer.lr=1e-30"),
        blobs(noise=0.3).train,
    )
    assert still.metrics[0]["train/loss"] == pytest.approx(loss(run.model()(split.inputs), split.labels).item(), 1e-4)


@pytest.mark.parametrize(("count", "size"), [(17, 16), (5, 1), (1, 16), (3, 500)])
def test_any_number_of_samples_trains_at_any_batch_size(train, count, size):
    run = train(f"+data.train={count}", "+data.held=2", f"data.batch_size={size}", "+model.layers.fc1.batch_norm=true")
    assert run.summary["status"] == "finished"


def test_xor_needs_a_hidden_layer(train):
    xor = ["data._target_=toys.xor", "optimizer=adam", "optimizer.lr=0.02", "schedule.epochs=10", "callbacks=none"]
    assert train(*xor, "model=logreg").summary["test/acc"] <= 0.75
    assert train(*xor).summary["test/acc"] == 1
