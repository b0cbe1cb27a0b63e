"""Hydra's flags, settings, callbacks and sweepers, through src/train.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import eralab
from eralab.cli import main

from helpers import ROOT, TOY, write_choice

SHORT = [*TOY, "schedule.epochs=1"]
LOOK = "+callbacks.look={_target_:researcher.Surroundings}"


def seen(run):
    return json.loads(Path(run.path, "seen.json").read_text())


def test_env_set_and_chdir_take_effect(script, tmp_path):
    run = script(*SHORT, LOOK, "+hydra.job.env_set.GREETING=hello", "hydra.job.chdir=true")
    assert seen(run) == {"cwd": str(tmp_path / run.path), "env": "hello", "folder": None}
    assert (Path.cwd(), os.getenv("GREETING")) == (tmp_path, None)


def test_a_group_of_ones_own_is_stored_and_its_paths_follow_the_run(script, tmp_path):
    write_choice("paths", "mine", {"output": "${hydra:runtime.output_dir}", "pictures": "${.output}/pictures"})
    options = [*SHORT, "-cd", "extra", "+paths=mine", LOOK, "+callbacks.look.folder=${paths.pictures}"]
    first, second = script(*options), script(*options, "seed=1")
    assert (
        first.config["paths"] == second.config["paths"] == {"output": "${run_dir}", "pictures": "${run_dir}/pictures"}
    )
    first.path.rename("moved")
    assert seen(eralab.Run("moved", trust=True).resume(["trainer.max_epochs=2"]))["folder"] == str(
        tmp_path / "moved/pictures"
    )


def test_an_added_key_is_kept_if_something_refers_to_it(script):
    assert script(*SHORT, "+rate=0.002", "optimizer.lr=${rate}").metrics[0]["lr"] == 0.002
    assert script(*SHORT, "+rate=0.002") == 2


def test_main_returns_the_best_score_to_hydras_callbacks(script):
    run = script(*SHORT, "monitor=val/loss", "+hydra.callbacks.mine._target_=researcher.Returns")
    assert float(Path("notes").read_text()) == run.summary["val/loss"]


def test_mode_sweeper_params_and_subdir_take_effect():
    pytest.importorskip("eralab.sweeps")
    settings = {"mode": "MULTIRUN", "sweep": {"subdir": "${seed}"}, "sweeper": {"params": {"seed": "3,4"}}}
    Path("extra").mkdir()
    Path("extra/mine.yaml").write_text(yaml.safe_dump({"defaults": ["config", "_self_"], "hydra": settings}))
    assert main(["train", *SHORT, "--config-dir", "extra", "--config-name", "mine", "hydra.sweep.dir=grid"]) == 0
    assert [eralab.Run(f"grid/{seed}").summary["seed"] for seed in (3, 4)] == [3, 4]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (["--cfg", "seed=5"], "seed: 5"),
        (["seed=5", "--cfg", "job", "-p", "optimizer", "optimizer=sgd"], "eralab.optim.SGD"),
        (["--cfg", "hydra"], "sweeper:"),
        (["--info", "defaults"], "callbacks/_base"),
        (["-sc", "query=bash"], "model=lenet5_classic"),
    ],
)
def test_hydras_flags_answer_and_write_nothing(arguments, shown):
    env = os.environ | {"COMP_LINE": "python train.py model=len"}
    done = subprocess.run([sys.executable, ROOT / "src/train.py", *arguments], env=env, capture_output=True, text=True)
    assert shown in done.stdout, done.stderr
    assert not list(Path().iterdir())
