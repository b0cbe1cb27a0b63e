import json
import os
import signal
import statistics
from pathlib import Path

import pytest

import eralab
from eralab import Run, UsageError
from eralab.cli import main
from eralab.config.schema import TrainerConfig
from eralab.sweeps.launchers import places

from helpers import BUSY, TOY, alive, assert_same_run, callback, checkpoint, contents, finish, interrupt, wait_for

GRID = [*TOY, "hydra.sweep.dir=grid"]
LAUNCHERS = {
    "basic": [],
    "joblib": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
    "submitit": ["hydra/launcher=submitit_local"],
}


def statuses():
    return {path.parent.name: json.loads(path.read_text())["status"] for path in Path("grid").glob("*/summary.json")}


def test_each_job_has_a_readable_folder_and_the_result_it_would_have_alone(train, capsys, kept_trainers):
    assert main(["train", "-m", *GRID, *BUSY, "data._target_=toys.counted", "optimizer=sgd,adam", "seed=0,1"]) == 0
    assert set(statuses()) == {f"optimizer-{name}_seed-{seed}" for name in ("sgd", "adam") for seed in (0, 1)}
    assert len(Path("loads").read_text().split()) == 1
    assert not kept_trainers()
    heading, _, *rows = capsys.readouterr().out.splitlines()
    assert heading.split()[:3] == ["folder", "optimizer", "n"]
    assert {tuple(row.split()[1:3]) for row in rows[:2]} == {("sgd", "2"), ("adam", "2")}
    assert_same_run(Run("grid/optimizer-adam_seed-1"), train(*BUSY, "optimizer=adam", "seed=1"))


@pytest.mark.parametrize("launcher", ["basic", "joblib", pytest.param("submitit", marks=pytest.mark.system)])
def test_a_failure_is_shown_the_rest_go_on_and_the_same_command_finishes_the_sweep(launcher, train, capsys):
    command = ["train", "-m", *GRID, "seed=0,1", callback("Trip", epoch=1, only="seed-0"), *LAUNCHERS[launcher]]
    assert main(command) == 1
    err = capsys.readouterr().err
    assert "seed-0 failed" in err
    assert launcher != "basic" or err.index("a bug in the researcher's code") < err.index("Job 2 of 2")
    assert statuses() == {"seed-0": "failed", "seed-1": "finished"}

    before = contents("grid/seed-1")
    assert main(command) == 0
    assert contents("grid/seed-1") == before
    assert_same_run(Run("grid/seed-0"), train())


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
@pytest.mark.system
def test_ctrl_c_stops_the_whole_sweep(launcher, start):
    process = start(
        "train", "-m", *GRID, "seed=range(5)", callback("Trip", epoch=1, action="wait"), *LAUNCHERS[launcher]
    )
    wait_for(Path("grid/seed-0/tripped").exists, process)
    interrupt(process)
    Path("grid/seed-0/released").touch()
    assert finish(process).code == 130
    assert set(statuses().values()) == {"interrupted"}
    assert len(statuses()) <= 2


@pytest.mark.system
def test_a_pre_empted_submitit_job_is_requeued_and_continues(start, train):
    trip = callback("Trip", epoch=2, action="await_signal")
    process = start("train", "-m", *GRID, *BUSY, trip, *LAUNCHERS["submitit"])
    wait_for(Path("grid/run/tripped").exists, process)
    for number in (signal.SIGTERM, signal.SIGUSR2):  # as SLURM sends them
        os.kill(int(Path("grid/run/tripped").read_text()), number)
    assert finish(process).code == 0
    assert "Continuing in epoch 2" in Path("grid/run/train.log").read_text()
    assert_same_run(Run("grid/run"), train(*BUSY))


@pytest.mark.system
def test_with_several_ranks_each_job_trains_and_tests_once_in_one_folder(train, capfd):
    eralab.sweep([*GRID, "trainer=ddp", "optimizer=sgd", "optimizer.lr=0.01,0.1"])
    assert capfd.readouterr().err.count("Test accuracy") == 2
    assert statuses() == {"optimizer.lr-0.01": "finished", "optimizer.lr-0.1": "finished"}
    for rate in (0.01, 0.1):
        run, alone = Run(f"grid/optimizer.lr-{rate}"), train("optimizer=sgd", f"optimizer.lr={rate}")
        assert run.summary["hardware"].startswith("2 x ")
        assert run.summary["test/loss"] == pytest.approx(alone.summary["test/loss"], rel=1e-4)


@pytest.mark.parametrize(
    ("devices", "n_jobs", "expected"),
    [
        (1, -1, ["3", "5", "6", "7"]),
        (1, 5, ["3", "5", "6", "7", "3"]),
        (2, -1, ["3,5", "6,7"]),
        ("auto", -1, ["3,5,6,7"]),
    ],
)
def test_parallel_workers_each_get_their_own_gpus(devices, n_jobs, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,6,7")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    assert [env["CUDA_VISIBLE_DEVICES"] for env in places(TrainerConfig(devices=devices), n_jobs, 9)] == expected


@pytest.mark.system
@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_worker_costs_one_job(start, workers):
    trip = callback("Trip", epoch=1, action="SIGKILL", only="seed-1")
    launcher = ["hydra/launcher=joblib", f"hydra.launcher.n_jobs={workers}"]
    done = finish(start("train", "-m", *GRID, "seed=range(6)", trip, *launcher))
    assert statuses() == {f"seed-{seed}": "failed" if seed == 1 else "finished" for seed in range(6)}
    assert done.code == 1
    assert "seed-1 failed: Its process was killed" in done.err


@pytest.mark.system
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_workers_end_with_the_sweep_and_save_if_they_can(start, number):
    trip = callback("Trip", epoch=1, action="await_signal")
    process = start("train", "-m", *GRID, "seed=range(3)", trip, *LAUNCHERS["joblib"])
    wait_for(lambda: len(list(Path("grid").glob("*/tripped"))) == 2, process)
    process.send_signal(number)
    finish(process)
    wait_for(lambda: not any(alive(file.read_text()) for file in Path("grid").glob("*/tripped")), seconds=10)
    assert checkpoint("grid/seed-0")["global_step"] == (9 if number == signal.SIGTERM else 6)
    assert not Path("grid/seed-2").exists()


@pytest.mark.system
def test_parallel_jobs_may_each_have_several_ranks():
    eralab.sweep([*GRID, "trainer=ddp", "seed=0,1", *LAUNCHERS["joblib"]])
    assert [Run(f"grid/seed-{seed}").summary["hardware"][:3] for seed in (0, 1)] == ["2 x"] * 2
    assert set(statuses().values()) == {"finished"}


def test_cross_validation_never_scores_the_test_set_and_reports_a_standard_deviation():
    sweep = eralab.sweep([*GRID, "data.folds=3", "data.fold=0,1,2"])
    runs = [Run(outcome.path, trust=True) for outcome in sweep.outcomes]
    assert [run.summary["test/acc"] for run in runs] == [None] * 3
    assert sum(run.evaluate("val")["n"] for run in runs) == 96 + 101
    (row,) = eralab.compare(["grid"]).rows
    assert (row["n"], row["test/acc"]) == (3, None)
    assert row["val/acc"]["sd"] == pytest.approx(statistics.stdev(run.summary["val/acc"] for run in runs))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lr=0.1,abc", "abc"),
        ("model=mlp,lenet", "Did you mean lenet5"),
        ("sed=0,1", "Did you mean seed"),
        ("optimizer.lr=interval(0,1)", "eralab search"),
        ("seed=range(10000000000)", "limit"),
    ],
)
def test_a_mistake_in_any_job_is_refused_before_the_first(override, message):
    with pytest.raises(UsageError, match=message):
        eralab.sweep([*GRID, override])
    assert not Path("grid").exists()


def test_values_that_look_alike_get_different_folders():
    sweep = eralab.sweep([*GRID, "schedule.epochs=[1,1],[1]", "+data.noise=0.5"])
    assert len({outcome.path for outcome in sweep.outcomes}) == 2
    assert not sweep.failures
