"""A folder's files belong to one run, one seed and one epoch."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import eralab
from eralab import UsageError
from eralab.runs.files import replace_file, replacing

from files import as_folders, samples
from helpers import TOY, assert_same_run, callback

LATE_SLUMP = ["schedule.epochs=3", callback("Spoil", epochs=[2])]


def test_each_command_of_a_slurm_script_has_its_own_folder_and_a_requeue_finds_it_again(monkeypatch):
    for number in (1, 2):
        as_folders(f"set{number}", *samples(seed=number))
    commands = [[*TOY, "seed=null"]] * 2 + [[*TOY[1:], "data=local", f"data.path=set{number}"] for number in (1, 2)]
    monkeypatch.setenv("SLURM_JOB_ID", "4242")
    runs = [eralab.train(command) for command in commands]
    assert len({run.summary["test/loss"] for run in runs}) == 4
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert [eralab.train(command).path for command in commands] == [run.path for run in runs]


def test_each_sweep_of_a_slurm_script_has_its_own_folder(monkeypatch):
    pytest.importorskip("eralab.sweeps")
    monkeypatch.setenv("SLURM_JOB_ID", "4242")
    first, second = (eralab.Run(eralab.sweep([*TOY, "seed=null"]).outcomes[0].path) for _ in range(2))
    assert first.summary["seed"] != second.summary["seed"]


@pytest.mark.parametrize("origin", [["schedule.epochs=3", "trainer.max_epochs=1"], ["seed=1"]], ids=["epoch", "run"])
def test_a_best_checkpoint_from_elsewhere_is_neither_tested_nor_stored(train, origin):
    run = train(*LATE_SLUMP)
    shutil.copy(train(*LATE_SLUMP, *origin).checkpoint, run.checkpoint)
    (run.path / "summary.json").unlink()
    for action in (run.resume, run.evaluate, run.model):
        with pytest.raises(UsageError, match=r"not this run's best epoch, which last\.ckpt says is 1"):
            action()
    assert not run.summary


def test_a_best_checkpoint_that_lags_behind_the_last_is_passed_over(train):
    run = train()
    assert run.summary["best_epoch"] == 1
    shutil.copy(train("trainer.max_epochs=1").checkpoint, run.checkpoint)
    assert run.evaluate()["loss"] == run.summary["test/loss"]


def test_a_last_checkpoint_from_another_run_is_refused(train):
    run = train()
    shutil.copytree(train("seed=1").checkpoint.parent, run.checkpoint.parent, dirs_exist_ok=True)
    for action in (run.evaluate, lambda: run.resume(["trainer.max_epochs=3"])):
        with pytest.raises(UsageError, match="from another run: its seed"):
            action()


def test_without_its_summary_a_run_still_knows_its_data(train, monkeypatch):
    run = train()
    (run.path / "summary.json").unlink()
    with monkeypatch.context() as patch:
        patch.setenv("TOY_DATA_VERSION", "5")
        with pytest.raises(UsageError, match=r"data .*has changed"):
            run.resume()
    assert_same_run(run.resume(), train())


@pytest.mark.parametrize("more", [[], ["trainer.max_epochs=3"]], ids=["finished", "extended"])
def test_a_run_is_pointed_at_its_moved_data_once(more):
    as_folders("set", *samples())
    run = eralab.train([*TOY[1:], "data=local", "data.path=set", callback("Spoil", epochs=[2])])
    Path("set").rename("moved")
    with pytest.raises(UsageError, match=r"data .*has changed"):
        run.resume([f"data.path={as_folders('other', *samples(seed=2))}"])
    run.resume(["data.path=moved", *more])
    assert run.evaluate()["acc"] == eralab.Run(run.checkpoint, trust=True).evaluate()["acc"] == run.summary["test/acc"]
    pytest.importorskip("eralab.reports")
    assert 'id="confusion"' in run.report().read_text()


def test_two_writers_of_one_file_each_write_it_whole():
    with replacing(Path("file")) as slow:
        slow.write(b"slow")
        with ThreadPoolExecutor(1) as other:
            other.submit(replace_file, Path("file"), "quick").result()
        assert Path("file").read_text() == "quick"
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("file", "slow")]


def test_a_checkpoint_at_the_root_of_the_file_system_is_a_checkpoint(monkeypatch):
    for check in ("is_file", "exists"):  # a test may not write there
        monkeypatch.setattr(Path, check, lambda path: path == Path("/model.ckpt"))
    assert eralab.Run("/model.ckpt").checkpoint == Path("/model.ckpt")
