"""The one rule for folders, and resuming."""

import json
from pathlib import Path

import pytest

import eralab
from eralab import UsageError

from helpers import BUSY, TOY, assert_same_run, callback, contents
from toys import Watch

PATIENT = ["schedule.epochs=[9,9]", "callbacks.early_stopping.patience=2", callback("Spoil", epochs=list(range(1, 9)))]


def broken(train, *overrides, epoch=1):
    with pytest.raises(ZeroDivisionError):
        train(*overrides, callback("Trip", epoch=epoch), folder="run")
    run = eralab.Run("run", trust=True)
    assert (run.summary["status"], run.summary["epochs"]) == ("failed", epoch)
    return run


@pytest.mark.parametrize(
    ("overrides", "epoch"),
    [
        *((BUSY, epoch) for epoch in range(4)),
        *((PATIENT, epoch) for epoch in (2, 3, 4)),
        *(
            ([*BUSY, "trainer.check_val_every_n_epoch=3", "trainer.accumulate_grad_batches=4"], epoch)
            for epoch in (1, 2)
        ),
        (["schedule=one_cycle", "schedule.epochs=3", "optimizer=adamw", "module=mixup"], 1),
        (["schedule=plateau", "schedule.epochs=5", "optimizer=adadelta", PATIENT[2]], 2),
        (["schedule.epochs=4", callback("Spoil", epochs=[0, 2], factor="spoilt")], 1),
        (["data._target_=toys.Loaders", "schedule.epochs=3"], 1),
    ],
)
def test_a_resumed_run_ends_with_the_same_bits_rates_and_history(train, overrides, epoch):
    assert_same_run(broken(train, *overrides, epoch=epoch).resume(), train(*overrides))


def test_the_same_command_continues_with_the_seed_and_precision_that_were_drawn(train):
    drawn = ["seed=null", "trainer.precision=auto"]
    seed = broken(train, *drawn).summary["seed"]
    continued = train(*drawn, callback("Trip", epoch=1), "trainer.log_every_n_steps=3", folder="run")
    assert_same_run(continued, train(*drawn, f"seed={seed}"))


def test_resuming_repairs_what_follows_from_last_ckpt(train):
    run = broken(train, *BUSY)
    (run.path / "checkpoints/best.ckpt").unlink()
    (run.path / "metrics.csv").write_text("epoch\n")
    assert_same_run(run.resume(), train(*BUSY))


def test_a_run_killed_before_its_test_is_only_tested(train):
    run, reference = train(WATCH := callback("Watch")), train(WATCH)
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"status": "running", "test/acc": None}))
    assert_same_run(run.resume(), reference)
    assert not Watch.latest.rates


@pytest.mark.parametrize("overrides", [[], PATIENT])
def test_a_finished_run_takes_no_step(train, overrides, capsys):
    run = train(*overrides, folder="run")
    before = contents("run")
    train(*overrides, folder="run")
    run.resume()
    assert contents("run") == before
    assert capsys.readouterr().err.count("finished already") == 2


@pytest.mark.parametrize("first", [1, 2, 4])
def test_an_extended_run_equals_one_that_was_that_long_from_the_start(train, first):
    extended = train(*BUSY, f"trainer.max_epochs={first}").resume(["trainer.max_epochs=6"])
    assert_same_run(extended, train(*BUSY, "trainer.max_epochs=6"))
    assert extended.config["trainer"]["max_epochs"] == 6


@pytest.mark.parametrize(
    ("overrides", "override", "message"),
    [
        ([], "optimizer.lr=0.1", "optimizer.lr is 0.0003 there, 0.1 here"),
        ([], "model=lenet5", "other settings"),
        ([], "seed=1", "seed is 0 there"),
        ([], "trainer.max_epoch=9", "Did you mean trainer.max_epochs"),
        ([], "trainer.max_epochs=1", "2 epochs are done"),
        ([], "experiment=alexnet", "cannot be applied"),
        (["schedule=one_cycle"], "trainer.max_epochs=9", "length is fixed"),
        (PATIENT, "trainer.max_epochs=30", "stopped early"),
    ],
)
def test_an_override_that_cannot_be_honoured_is_refused(train, overrides, override, message):
    run = train(*overrides)
    before = contents(run.path)
    with pytest.raises(UsageError, match=message):
        run.resume([override])
    assert contents(run.path) == before


def test_a_folder_that_holds_another_run_is_refused_untouched(train):
    train(folder="run")
    before = contents("run")
    with pytest.raises(UsageError, match="other settings"):
        train("optimizer=sgd", folder="run")
    assert contents("run") == before


@pytest.mark.parametrize("name", ["config.yaml", "metrics.csv", "summary.json", "checkpoints/last.ckpt"])
def test_a_users_own_file_is_never_overwritten(train, name):
    file = Path("mine", name)
    file.parent.mkdir(parents=True)
    file.write_text("precious: true")
    with pytest.raises(UsageError):
        train(folder="mine")
    assert contents("mine") == {file: b"precious: true"}


def test_changed_data_is_refused(train, monkeypatch):
    run = broken(train)
    monkeypatch.setenv("TOY_DATA_VERSION", "5")
    for action in (run.resume, run.evaluate):
        with pytest.raises(UsageError, match=r"data .*has changed"):
            action()


def test_a_requeued_slurm_job_finds_its_folder(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4242")
    overrides = [*TOY, "seed=null", callback("Trip", epoch=1)]
    with pytest.raises(ZeroDivisionError):
        eralab.train(overrides)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    run = eralab.train(overrides)
    assert list(Path("runs").iterdir()) == [run.path]
    assert "Continuing after epoch 0" in (run.path / "train.log").read_text()
    assert eralab.train(TOY).path != run.path
