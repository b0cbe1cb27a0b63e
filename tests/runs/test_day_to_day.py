import os
from pathlib import Path

import pytest
from rich.cells import cell_len

import eralab
from eralab.cli import main
from eralab.listing import render
from eralab.runs.folder import RunFolder

from helpers import HAS_SWEEPS, TOY, assert_same_run, callback, contents, plain, same, weights
from toys import Watch

ENDINGS = [
    [],
    ["+trainer.max_steps=8"],
    ["schedule.epochs=9", "callbacks.early_stopping.patience=1", "optimizer.lr=1e-12"],
]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_finished_run_is_tested_later_without_a_step(train, ending):
    options = [*ending, callback("Watch")]
    whole, run = train(*options), train(*options, "test=false", folder="late")
    before = contents("late/checkpoints")
    times = run.summary["train_seconds"], run.metrics
    assert run.summary["test/acc"] is None
    run = train(*options, "test=true", folder="late") if ending else run.resume(["test=true"])
    assert (Watch.latest.batches, Watch.latest.val_batches, contents("late/checkpoints")) == ([], [], before)
    assert_same_run(run, whole)
    assert (run.summary["train_seconds"], run.metrics) == times
    assert (run.path / "predictions/test.parquet").exists()
    assert train(*options, "test=false", folder="late").summary == run.summary


def test_a_test_that_fails_leaves_the_run_finished(train):
    run = train("test=false", callback("FailInTest"))
    with pytest.raises(ZeroDivisionError):
        run.resume(["test=true"])
    assert (run.summary["status"], run.summary["test/acc"], run.config["test"]) == ("finished", None, False)


def test_someones_own_module_is_tested_later_too():
    run = eralab.train([*plain("Regressor", "monitor=val/mae"), "test=false"])
    assert run.resume(["test=true"]).summary["test/mae"] == run.evaluate()["mae"]


@pytest.mark.skipif(not HAS_SWEEPS, reason="needs sweeps/")
@pytest.mark.parametrize(
    "command", [["train", "-m", *TOY, "seed=0,1", "hydra.sweep.dir=grid"], ["resume", "grid", "--trust"]]
)
def test_a_finished_sweep_is_tested_later(command):
    eralab.sweep([*TOY, "seed=0,1", "test=false", "hydra.sweep.dir=grid"])
    assert main([*command, "test=true"]) == 0
    assert [row["test/acc"]["ci95"] is not None for row in eralab.compare(["grid"]).rows] == [True]


def test_a_rerun_is_a_new_run_of_the_stored_configuration(train):
    first = train("optimizer=sgd", "optimizer.lr=0.01")
    before = contents(first.path)
    assert_same_run(first.rerun(), first)
    assert main(["rerun", str(first.path), "seed=3", "optimizer=adam", "hydra.run.dir=again", "--trust"]) == 0
    again = eralab.Run("again")
    assert_same_run(again, train("seed=3", "optimizer=adam"))
    assert again.config["groups"]["optimizer"] == "adam"
    assert contents(first.path) == before


def test_a_rerun_of_a_strangers_run_runs_none_of_its_code(train, capsys):
    assert main(["rerun", str(train().path)]) == 2
    assert "toys.blobs" in capsys.readouterr().err


def test_init_from_brings_its_model_unless_one_is_chosen(train):
    first = train("model.layers.fc1.units=7")
    rest = [*(text for text in TOY if not text.startswith("model")), f"init_from={first.path}", callback("Watch")]
    run = eralab.train(
        [*rest, "model.layers.fc2.dropout=0.1", "+model.layers.fc1.activation=relu", "hydra.run.dir=next"]
    )
    assert same(Watch.latest.starts[0][0], weights(first, "best"))
    assert (run.config["groups"]["model"], run.config["model"]["layers"]["fc2"]["dropout"]) == ("tiny_mlp", 0.1)
    with pytest.raises(eralab.UsageError, match="does not fit"):
        eralab.train([*rest, "model=mlp"])
    assert eralab.describe(rest)["parameters"] == run.summary["parameters"]
    first.path.rename("moved")
    assert eralab.train([*rest, "model.layers.fc2.dropout=0.1", "hydra.run.dir=next"]).summary == run.summary


def test_init_from_reads_no_environment_variable_for_a_stranger(train, monkeypatch):
    folder = RunFolder(train().path)
    folder.write_config(folder.config().replace({"model.layers.fc1.activation": "${oc.env:PRIVATE}"}))
    monkeypatch.setenv("PRIVATE", "secret")
    with pytest.raises(eralab.UsageError, match="reads your environment"):
        eralab.train([f"init_from={folder.path}"])


def test_a_rerun_ignores_no_override_and_keeps_no_stale_mode(train):
    first = train("monitor=val/f1", "monitor_mode=max", "schedule.epochs=1")
    with pytest.raises(eralab.UsageError, match=r"Did you mean optimizer\.lr"):
        first.rerun(["+lr=0.1"])
    again = eralab.Run(first.path, trust=True).rerun(
        ["monitor=val/loss", "+module.metrics.kappa._target_=torchmetrics.CohenKappa"]
    )
    assert (again.config["monitor_mode"], "test/kappa" in again.summary) == ("auto", True)


@pytest.mark.skipif(not HAS_SWEEPS, reason="needs sweeps/")
def test_a_job_that_diverged_does_not_keep_the_others_from_their_test(kept_trainers):
    eralab.sweep([*TOY, "optimizer=sgd", "optimizer.lr=1e30,5e-3", "test=false", "hydra.sweep.dir=grid"])
    Path("grid/optimizer.lr-0.005").rename("grid/the-last")
    assert main(["resume", "grid", "test=true", "--trust"]) == 1
    assert eralab.Run("grid/the-last").summary["test/acc"] > 0
    assert not kept_trainers()


def test_init_from_brings_no_code_that_conf_does_not_name(train):
    first = train("~model.layers", "model._target_=toys.Plain")
    with pytest.raises(eralab.UsageError, match=r"toys\.Plain.\nIf you trust it, name that model yourself"):
        eralab.train([*(text for text in TOY if not text.startswith("model")), f"init_from={first.path}"])


def test_ls_tells_each_runs_state_in_any_width_and_writes_nothing(train, capsys):
    done = train(folder="runs/done")
    names = {"killed": "running", "live": "running", "broken": "finished", "長" * 70: "failed"}
    for age, (name, status) in enumerate(names.items(), 1):
        folder = RunFolder(Path("runs/deep", name))
        folder.write_config(RunFolder(done.path).config())
        folder.update_summary({"status": status})
        if name == "broken":
            folder.summary_file.write_text("{")
        os.utime(folder.summary_file, (0, done.path.stat().st_mtime - age * 7200))
    with RunFolder(Path("runs/deep/live")).locked():
        before, runs = contents("runs"), eralab.ls()
        assert main(["ls"]) == 0
        assert contents("runs") == before
    assert [run["status"] for run in runs] == ["failed", "damaged", "running", "killed", "finished"]
    *_, killed, last = capsys.readouterr().out.splitlines()
    assert killed.split()[:4] == ["runs/deep/killed", "killed", "2", "h"]
    assert last.split()[0] == "runs/done"
    assert last.split()[-2:] == [f"{done.summary[f'{split}/acc']:.2%}" for split in ("val", "test")]
    for width in (60, 80, 140):
        assert max(map(cell_len, render(runs, width).splitlines())) <= width
