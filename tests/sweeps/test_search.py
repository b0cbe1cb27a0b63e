import json
from pathlib import Path

import optuna
import pytest
import yaml

import eralab
from eralab import Run, UsageError
from eralab.cli import main
from eralab.config.compose import CONF
from eralab.sweeps.space import load_space

from helpers import TOY, assert_same_run, callback, finish, wait_for

FOLDER = "hydra.sweep.dir=found"
SPACE = {
    "optimizer.lr": {"low": 1e-6, "high": 1e-2, "log": True},
    "model.layers.fc1.units": {"low": 4, "high": 32},
    "model.layers.fc1.activation": ["relu", "tanh"],
    "optimizer.momentum": [0.5, {"start": 0.1, "end": 0.5, "epochs": 2}],
}


@pytest.fixture(autouse=True)
def _definition(_in_an_empty_folder):
    Path("toy.yaml").write_text(yaml.safe_dump({"trials": 4, "prune": False, "overrides": TOY, "space": SPACE}))


def trials():
    return optuna.load_study(study_name="search", storage="sqlite:///found/search.db").trials


def runs():
    return [Run(path, trust=True) for path in sorted(Path("found").glob("trial-*"))]


def test_trials_rank_by_their_best_epoch_and_only_the_winner_is_tested_and_written_out():
    winner = eralab.search("toy.yaml", [FOLDER, "schedule.epochs=3", callback("Spoil", epochs=[2])]).winner
    best = [max(row["val/acc"] for row in run.metrics) for run in runs()]
    assert [trial.value for trial in trials()] == best != [run.metrics[-1]["val/acc"] for run in runs()]
    assert [run.summary["test/acc"] for run in runs()] == [None] * 4
    won = Run(f"found/{winner['run']}", trust=True)
    assert (winner["val/acc"], winner["test/acc"]) == (max(best), won.evaluate()["acc"])

    again = eralab.train([f"hydra.searchpath=['file://{Path('found').absolute()}']", "experiment=winner"])
    assert [again.summary[key] for key in ("val/acc", "test/acc")] == [winner["val/acc"], winner["test/acc"]]


def test_a_failed_trial_is_shown_at_once_and_the_rest_go_on(capsys):
    assert main(["search", "toy.yaml", FOLDER, callback("Trip", epoch=1, only="l-001")]) == 1
    out, err = capsys.readouterr()
    assert err.index("a bug in the researcher's code") < err.index("Trial 2")
    assert [trial.state.name for trial in trials()] == ["COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    assert "Winner: found/trial-" in out


@pytest.mark.system
def test_a_killed_search_continues_its_trial_and_keeps_its_budget(start):
    trip = callback("Trip", epoch=1, action="SIGKILL", only="l-002")
    assert finish(start("search", "toy.yaml", FOLDER, trip)).code == -9
    eralab.search("toy.yaml", [FOLDER, trip])
    assert "Continuing after epoch 0" in Path("found/trial-002/train.log").read_text()
    eralab.search("toy.yaml", ["hydra.sweep.dir=undisturbed"])
    assert len(runs()) == 4
    for run in runs():
        assert_same_run(run, Run(f"undisturbed/{run.path.name}"))

    eralab.search("toy.yaml", [FOLDER, trip, "search.trials=6"])
    assert len({trial.params["optimizer.lr"] for trial in trials()}) == len(runs()) == 6
    with pytest.raises(UsageError, match="other settings"):
        eralab.search("toy.yaml", [FOLDER, "seed=1"])


@pytest.mark.system
def test_several_processes_share_one_budget(start):
    command = ["search", "toy.yaml", FOLDER, "search.trials=5", callback("Trip", epoch=0, action="wait", only="l-000")]
    first = start(*command)
    wait_for(Path("found/trial-000/tripped").exists, first)
    assert main(command) == 0
    assert not Path("found/winner.json").exists()
    Path("found/trial-000/released").touch()
    assert "Winner" in finish(first).out
    assert [trial.state.name for trial in trials()] == ["COMPLETE"] * 5
    assert json.loads(Path("found/winner.json").read_text())["trials"] == 5


def test_pruning_ends_poor_trials_early_and_compare_leaves_them_out():
    winner = eralab.search("toy.yaml", [FOLDER, "search.prune=true", "search.trials=8", "schedule.epochs=4"]).winner
    pruned = [run for run, trial in zip(runs(), trials(), strict=True) if trial.state.name == "PRUNED"]
    assert 0 < len(pruned) == winner["pruned"]
    assert all(run.summary["epochs"] < 4 for run in pruned)
    assert [path for path, why in eralab.compare(["found"]).left_out if "Pruned" in why] == [run.path for run in pruned]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mpl"], "Did you mean mlp"),
        (["toy.yaml", "search.trails=3"], "Did you mean trials"),
        (["toy.yaml", "optimizer.lr=0.1"], "chooses optimizer.lr itself"),
        (["toy.yaml", "search.space={sed:[1,2]}"], "Did you mean seed"),
        (["toy.yaml", "search.space={seed:{low:3,high:1}}"], "low < high"),
    ],
)
def test_a_mistake_costs_no_trial(arguments, message, capsys):
    assert main(["search", *arguments, FOLDER]) == 2
    assert message in capsys.readouterr().err
    assert not Path("found").exists()


@pytest.mark.parametrize("name", [file.stem for file in CONF.glob("search/mlp.yaml")])
def test_every_shipped_search_runs(name):
    short = ["search.trials=2", "data.fraction=0.02", "trainer.max_epochs=2"]
    assert eralab.search(name, short).winner["values"].keys() == load_space(name, [])[0].space.keys()


def test_a_failed_trial_keeps_no_trainer(kept_trainers):
    Path("space.yaml").write_text(yaml.safe_dump({"trials": 2, "space": {"optimizer.lr": [0.01, 0.02]}}))
    done = eralab.search("space.yaml", [*TOY, callback("FailInValidation"), "hydra.sweep.dir=failing"])
    assert len(done.failures) == 2
    assert not kept_trainers()
