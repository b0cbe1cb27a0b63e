"""Signals, kills, locks and full disks, with real processes."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

import eralab
from eralab import UsageError

import kill
from helpers import BUSY, TOY, assert_same_run, callback, contents, finish, interrupt, wait_for


def waiting(start, epoch=1):
    """A process that has stopped in the middle of an epoch, until `release`."""
    process = start("train", *TOY, *BUSY, callback("Trip", epoch=epoch, action="wait"), "hydra.run.dir=run")
    wait_for(Path("run/tripped").exists, process)
    return process, eralab.Run("run", trust=True)


def release():
    Path("run/released").touch()


@pytest.mark.parametrize(("epoch", "scored"), [(0, "the current weights"), (1, "the best epoch so far, 0")])
def test_ctrl_c_prints_a_score_stores_none_and_can_be_resumed(start, train, epoch, scored):
    process, run = waiting(start, epoch)
    interrupt(process)
    release()
    done = finish(process)
    assert done.code == 130
    assert scored in done.out
    assert not epoch or f"{run.evaluate()['acc']:.2%}" in done.out
    assert "eralab resume run" in done.err
    assert "Traceback" not in done.err
    assert (run.summary["status"], run.summary["test/acc"]) == ("interrupted", None)
    assert_same_run(run.resume(), train(*BUSY))


def test_sigterm_exits_143_and_can_be_resumed(start, train):
    done = finish(start("train", *TOY, *BUSY, callback("Trip", epoch=2, action="SIGTERM"), "hydra.run.dir=run"))
    run = eralab.Run("run", trust=True)
    assert (done.code, done.out, run.summary["status"], run.summary["epochs"]) == (143, "", "interrupted", 2)
    assert_same_run(run.resume(), train(*BUSY))


def test_a_live_run_locks_its_folder_and_a_second_ctrl_c_exits_at_once(start, train):
    process, run = waiting(start)
    before = contents("run")
    with pytest.raises(UsageError, match="Another process"):
        run.resume()
    assert contents("run") == before

    interrupt(process)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)  # it is stuck in a batch
    interrupt(process)
    assert process.wait(60) == 130
    assert_same_run(run.resume(), train(*BUSY))


def test_in_python_ctrl_c_is_a_keyboard_interrupt_and_the_handlers_are_put_back(train):
    before = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        train(callback("Trip", epoch=1, action="SIGINT"))
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == before


def test_sigkill_at_random_moments_changes_nothing(tmp_path):
    outcomes = kill.trial(3, tmp_path)
    assert [outcome.identical for outcome in outcomes] == [True] * 3


def test_a_full_disk_gives_a_clear_error_and_leaves_the_last_checkpoint(start, train):
    run = train(*BUSY, "trainer.max_epochs=1")
    before = contents(run.path / "checkpoints")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = finish(start("resume", run.path, "--trust", "trainer.max_epochs=4", preexec_fn=fill_the_disk, env=env))
    assert done.code == 1
    assert "Cannot write run0/checkpoints/" in done.err
    assert "Traceback" not in done.err
    assert run.summary["status"] == "failed"
    assert contents(run.path / "checkpoints") == before
    assert_same_run(run.resume(), train(*BUSY))


def test_an_unwritable_folder_is_named(train):
    Path("file").touch()  # permissions would not stop a test that runs as root
    with pytest.raises(UsageError, match="Cannot write to file/run"):
        train(folder="file/run")
