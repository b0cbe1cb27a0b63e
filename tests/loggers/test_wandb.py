"""The real W&B client, offline, with each run read back from its file."""

import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml
from lightning.pytorch.loggers import WandbLogger
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

import eralab
from eralab.loggers.wandb import WandB

from helpers import HAS_SWEEPS, ROOT, TOY, callback, commit_all, contents, finish, sessions


@pytest.fixture(autouse=True, scope="module")
def _private_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        yield


def curve(history, name, against="epoch"):
    return [(point[against], point[name]) for point in history if name in point]


def test_a_run_logs_its_config_curves_best_scores_confusion_matrix_and_checkpoint(train):
    options = ["logger.upload_checkpoint=true", "trainer.log_every_n_steps=9", "schedule.epochs=[2,1]"]
    run = train("logger=wandb", *options, callback("Spoil", epochs=[2]))
    (logged,) = sessions(run.path)
    config = logged.config["update"]
    assert (config["model_name"], config["optimizer_name"], config["seed"]) == ("tiny_mlp", "rmsprop", 0)
    assert config["optimizer"] == run.config["optimizer"]
    assert logged.display_name == "tiny_mlp-rmsprop-seed0"

    for name, column in {
        "train/loss": "train/loss",
        "val/acc": "val/acc",
        "schedule/lr": "lr",
        "schedule/era": "era",
    }.items():
        assert curve(logged.history, name) == curve(run.metrics, column)
    assert [progress for progress, _ in curve(logged.history, "train/step_loss", "progress")] == [1.5, 3]
    assert any(metric.get("glob_name") == "*" and metric["step_metric"] == "epoch" for metric in logged.metrics)

    assert run.summary["best_epoch"] == 1
    assert [logged.summary[key] for key in ("val/acc", "test/acc")] == [run.summary["val/acc"], run.summary["test/acc"]]
    assert logged.summary["train/loss"] == run.metrics[1]["train/loss"]
    (table,) = run.path.glob("wandb/offline*/files/media/table/test/confusion*")
    cells = json.loads(table.read_text())["data"]
    assert sum(count for true, guess, count in cells if true == guess) / 101 == run.summary["test/acc"]
    uploaded = [entry["path"] for artifact in logged.artifacts for entry in artifact["manifest"]["contents"]]
    assert "best.ckpt" in uploaded


def test_neither_code_nor_console_output_reaches_wandb(checkout):
    commit_all(checkout)
    with (checkout / "src/train.py").open("a") as file:
        file.write("# an unpublished idea\n")
    env = os.environ | {"PYTHONPATH": f"{checkout / 'src'}{os.pathsep}{os.environ['PYTHONPATH']}"}
    command = [sys.executable, "src/train.py", *TOY, "logger=wandb", "hydra.run.dir=run"]
    subprocess.run(command, cwd=checkout, env=env, check=True)
    assert "an unpublished idea" in (checkout / "run/code.diff").read_text()
    logged = b"".join(contents(checkout / "run/wandb").values())
    assert b"val/acc" in logged
    assert b"an unpublished idea" not in logged
    assert b"train loss" not in logged


def test_each_job_of_a_sweep_is_one_run_with_its_true_status(monkeypatch):
    pytest.importorskip("eralab.sweeps")
    monkeypatch.setenv("WANDB_RUN_ID", "left-over-in-the-shell")
    eralab.sweep([*TOY, "logger=wandb", "seed=0,1,2", callback("Trip", epoch=1, only="seed-1"), "hydra.sweep.dir=grid"])
    logged = [session for seed in range(3) for session in sessions(f"grid/seed-{seed}")]
    assert len({session.run_id for session in logged}) == 3
    assert [(s.display_name, s.run_group, s.exit_code, s.summary["status"]) for s in logged] == [
        ("seed-0", "grid", 0, "finished"),
        ("seed-1", "grid", 1, "failed"),
        ("seed-2", "grid", 0, "finished"),
    ]


def test_resuming_keeps_the_id_and_an_unbroken_curve(train):
    with pytest.raises(KeyboardInterrupt):
        train("logger=wandb", "schedule.epochs=4", callback("Trip", epoch=2, action="SIGINT"), folder="run")
    run = eralab.Run("run", trust=True).resume()
    first, second = sessions("run")
    assert (first.run_id, first.exit_code, second.exit_code) == (second.run_id, 130, 0)
    assert second.resume
    assert curve(first.history + second.history, "val/loss") == curve(run.metrics, "val/loss")


def test_a_logger_that_is_new_to_a_run_gets_its_whole_history(train):
    run = train().resume(["logger=wandb", "trainer.max_epochs=3"])
    assert curve(sessions(run.path)[0].history, "val/loss") == curve(run.metrics, "val/loss")


def test_a_wandb_failure_never_costs_the_run(train, capsys):
    assert train("logger=wandb", "logger.project=not/a/name").summary["status"] == "finished"
    assert "WandB failed" in capsys.readouterr().err


@pytest.fixture
def logged_out(tmp_path):
    """A user's environment with no WANDB_MODE. Any request would land on a server here, which notes it."""
    requests = []

    class Note(socketserver.BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(200))

    with socketserver.TCPServer(("127.0.0.1", 0), Note) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        env = {
            k: v for k, v in os.environ.items() if k not in ("WANDB_MODE", "WANDB_API_KEY") and "proxy" not in k.lower()
        }
        yield env | {"WANDB_BASE_URL": url, "HTTPS_PROXY": url, "HTTP_PROXY": url, "NETRC": str(tmp_path / "netrc")}
        server.shutdown()
    assert not requests


def test_without_a_key_it_logs_offline_and_says_how_to_sync(start, logged_out):
    done = finish(start("train", *TOY, "logger=wandb", "hydra.run.dir=run", env=logged_out))
    (folder,) = Path("run/wandb").glob("offline-run-*")
    assert done.code == 0
    assert f"wandb sync {folder}" in done.err


def test_someone_elses_run_does_not_go_online_under_this_users_key(train, start, logged_out):
    run = train("logger=wandb", "logger.entity=a-stranger")
    done = finish(
        start("resume", run.path, "--trust", "trainer.max_epochs=3", env=logged_out | {"WANDB_API_KEY": "a" * 40})
    )
    assert done.code == 0
    assert "logged offline" in done.err


@pytest.mark.system
def test_with_a_key_and_a_silent_server_it_logs_offline(start, logged_out):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = logged_out | dict.fromkeys(["WANDB_BASE_URL", "HTTP_PROXY", "HTTPS_PROXY"], url)
        done = finish(start("train", *TOY, "logger=wandb", "hydra.run.dir=run", env=env | {"WANDB_API_KEY": "a" * 40}))
    assert (done.code, sessions("run")[0].exit_code) == (0, 0)
    assert "does not answer" in done.err
    assert "wandb sync" in done.err


@pytest.mark.system
@pytest.mark.skipif(not HAS_SWEEPS, reason="needs sweeps/")
def test_under_an_agent_each_job_has_its_own_id_and_keeps_the_models_section(start):
    Path("drawn.yaml").write_text("wandb_version: 1\nmodel: {value: tiny_mlp}")
    env = os.environ | {"WANDB_RUN_ID": "from-agent", "WANDB_SWEEP_ID": "sweep", "WANDB_SWEEP_PARAM_PATH": "drawn.yaml"}
    assert finish(start("train", "-m", *TOY, "logger=wandb", "seed=0,1", "hydra.sweep.dir=grid", env=env)).code == 0
    logged = [sessions(f"grid/seed-{seed}")[0] for seed in (0, 1)]
    assert [one.run_id for one in logged] == [eralab.Run(f"grid/seed-{seed}").summary["wandb"]["id"] for seed in (0, 1)]
    assert len({"from-agent", *(one.run_id for one in logged)}) == 3
    assert "model_settings" in str(logged[0].config_changes)


def test_the_sweep_agents_command_line_trains_the_run_that_it_names():
    sweep = yaml.safe_load((ROOT / "wandb-sweep.yaml").read_text())
    drawn = {key: one["values"][-1] if "values" in one else one["min"] for key, one in sweep["parameters"].items()}
    macros = create_sweep_command_args({"args": {key: {"value": value} for key, value in drawn.items()}})
    macros |= {"program": [str(ROOT / sweep["program"])], "env": ["env"], "interpreter": [sys.executable]}
    command = [word for part in sweep["command"] for word in macros.get(part.strip("${}"), [part])]
    env = os.environ | {"WANDB_RUN_ID": "from-agent", "WANDB_SWEEP_ID": "sweep"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    subprocess.run([*command, "data.fraction=0.01", "trainer.max_epochs=1", "hydra.run.dir=run"], env=env, check=True)

    run, (logged,) = eralab.Run("run"), sessions("run")
    assert (run.config["groups"]["model"], run.config["optimizer"]["lr"], run.summary["test/acc"]) == (
        "tiny_mlp",
        3e-5,
        None,
    )
    assert logged.run_id == "from-agent"
    assert logged.summary[sweep["metric"]["name"]] == run.summary["val/acc"]


@pytest.mark.parametrize("asked", [False, True])
def test_samples_of_the_users_own_data_go_to_wandb_only_on_request(train, asked):
    pytest.importorskip("eralab.reports")
    run = train("logger=wandb", "model=tiny_cnn", "schedule.epochs=1", f"callbacks.visualizer.upload_samples={asked}")
    sent = {
        key.partition("/")[2].partition(".")[0]
        for point in sessions(run.path)[0].history
        for key in point
        if "pictures" in key
    }
    assert sent == {"filters"} | ({"inputs", "activations", "mistakes", "mistakes_table"} if asked else set())
    assert len(list(run.path.glob("wandb/offline*/files/**/*.png"))) == (4 if asked else 1)
    assert len(list(run.path.glob("pictures/*.png"))) == 4


def test_it_is_lightnings_logger_and_gets_each_step_of_a_module(train):
    run = train("logger=wandb", "module._target_=researcher.Talker", "trainer.log_every_n_steps=3")
    assert issubclass(WandB, WandbLogger)
    history = sessions(run.path)[0].history
    assert curve(history, "train/batch", "progress") == [(0.5, 2), (1, 5), (1.5, 2), (2, 5)]
    assert curve(history, "direct", "trainer/global_step") == [(0, 5)]


def test_many_classes_log_their_commonest_mistakes_in_place_of_a_matrix(train):
    run = train("logger=wandb", "+data.classes=101", "schedule.epochs=1", "callbacks.visualizer.every=null")
    (file,) = run.path.glob("wandb/offline*/files/media/table/test/confusion*")
    assert sum(row[2] for row in json.loads(file.read_text())["data"]) == round(101 * (1 - run.summary["test/acc"]))
