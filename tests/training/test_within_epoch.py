"""An epoch can be longer than a time slot."""

import signal
from pathlib import Path

import pytest
import torch

import eralab
from eralab import UsageError

from helpers import BUSY, HAS_REPORTS, assert_same_run, callback, checkpoint, plain, same, weights
from toys import Watch

OFTEN = "checkpoint_minutes=1e-9"
SCHEDULER, TORCH = ["schedule=constant", "~schedule.epochs", "trainer.max_epochs=4"], "torch.optim.lr_scheduler"


def stopped(train, *overrides, epoch=1, action="SIGTERM"):
    """A run that was signalled in its third batch of that epoch."""
    with pytest.raises(SystemExit) as end:
        train(*overrides, callback("Trip", epoch=epoch, action=action), folder="run")
    assert end.value.code == 128 + signal.Signals[action]
    return eralab.Run("run", trust=True)


@pytest.mark.parametrize(("epoch", "action"), [(0, "SIGTERM"), (1, "SIGUSR1"), (2, "SIGTERM")])
def test_a_signal_saves_the_step_and_resuming_repeats_no_batch(train, epoch, action):
    run = stopped(train, *BUSY, callback("Watch"), epoch=epoch, action=action)
    assert (run.summary["status"], run.summary["epochs"]) == ("interrupted", epoch)
    assert checkpoint(run)["global_step"] == 6 * epoch + 3
    run.resume()
    assert len(Watch.latest.batches) == 24 - (6 * epoch + 3)
    whole = train(*BUSY)
    assert_same_run(run, whole)
    if HAS_REPORTS:
        assert checkpoint(run)["callbacks"]["Norms"] == checkpoint(whole)["callbacks"]["Norms"]


@pytest.mark.parametrize(
    "options",
    [
        ["trainer.accumulate_grad_batches=2", "schedule=cosine", "optimizer=muon", "module=mixup"],
        ["+trainer.val_check_interval=3", "data.augment.elastic=1", "monitor=val/loss"],
        ["+trainer.max_steps=16", "trainer.limit_train_batches=5"],
        ["schedule.epochs=[2,1]", "freeze.layers=[fc1]", "freeze.until_era=1"],
        [*SCHEDULER, "+schedule.step_size=4", "+schedule.interval=step", f"schedule._target_={TORCH}.StepLR"],
        [*SCHEDULER, "+schedule.patience=0", "+schedule.threshold=9", f"schedule._target_={TORCH}.ReduceLROnPlateau"],
        ["module._target_=toys.Gathering", "trainer.log_every_n_steps=1"],
        ["data._target_=toys.Resumable"],
    ],
    ids=lambda options: options[-1][-40:],
)
def test_it_ends_with_the_same_bits_and_metrics(train, options):
    run, whole = stopped(train, *options), train(*options)
    assert "within_epoch" in checkpoint(run)
    assert_same_run(run.resume(), whole)
    if (whole.path / "steps.csv").exists():
        assert (run.path / "steps.csv").read_text() == (whole.path / "steps.csv").read_text()


def test_a_crash_loses_only_the_steps_since_the_last_timed_save(train):
    with pytest.raises(ZeroDivisionError):
        train(*BUSY, OFTEN, callback("Trip", epoch=1), folder="run")
    run = eralab.Run("run", trust=True)
    assert checkpoint(run)["global_step"] == 8
    best = weights(run, "best")
    assert run.evaluate("val")["acc"] == run.metrics[0]["val/acc"]
    with pytest.raises(UsageError, match="only trainer"):
        run.resume(["optimizer.lr=1"])
    assert same(best, weights(run, "best"))
    assert_same_run(run.resume(["checkpoint_minutes=null"]), train(*BUSY))


def test_a_lost_best_checkpoint_is_not_replaced_by_later_steps(train):
    run = stopped(train)
    Path("run/checkpoints/best.ckpt").unlink()
    with pytest.raises(UsageError, match=r"best\.ckpt is missing"):
        run.resume()


def test_weights_that_are_not_finite_are_never_saved(train):
    run = stopped(train, "optimizer=sgd", "optimizer.lr=1e30", "schedule.epochs=3", epoch=0)
    assert not (run.path / "checkpoints/last.ckpt").exists() or all(
        map(torch.all, map(torch.isfinite, weights(run).values()))
    )


@pytest.mark.parametrize(
    ("option", "reason"),
    [("data._target_=toys.Loaders", "no state_dict"), (callback("Watch"), "Watch has on_train_epoch_end")],
)
def test_where_it_cannot_be_exact_the_epoch_stays_the_commit(train, option, reason, monkeypatch):
    monkeypatch.delattr(Watch, "epoch_attributes")
    run = stopped(train, option)
    assert checkpoint(run)["global_step"] == 6
    assert_same_run(run.resume(), train(option))
    with pytest.raises(UsageError, match=reason):
        train(option, OFTEN)


def test_a_state_that_could_not_be_loaded_never_replaces_the_last_checkpoint(train, capsys):
    options = ["module._target_=toys.Gathering", "+module.unsafe=true"]
    run = stopped(train, *options)
    assert "cannot be saved within an epoch" in capsys.readouterr().err
    assert_same_run(run.resume(), train(*options))


def test_frozen_features_keep_their_bits_when_only_the_short_last_batch_is_left(train):
    options = ["+data.train=50", "+data.shape=[1,28,28]", "freeze.layers=[fc1]", "schedule.epochs=3"]
    assert_same_run(stopped(train, *options).resume(), train(*options))


def test_under_submitit_sigterm_saves_and_goes_on(train, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    with pytest.raises(ZeroDivisionError):
        train(callback("Trip", epoch=0, action="SIGTERM"), callback("FailInValidation"), folder="run")
    assert checkpoint("run")["global_step"] == 3


def test_a_lightning_module_refuses_it():
    with pytest.raises(UsageError, match="only a Classifier"):
        eralab.train(plain("Regressor", "monitor=null", OFTEN))


@pytest.mark.system
@pytest.mark.parametrize("devices", [2, 1])
def test_ranks_save_together_and_any_number_can_go_on(train, devices):
    options = [*BUSY, "trainer.devices=2"]
    run = stopped(train, *options)
    assert len(checkpoint(run)["within_epoch"]) == 2
    assert run.resume([f"trainer.devices={devices}"]).summary["epochs"] == 4
    if devices == 2:
        assert_same_run(run, train(*options))
