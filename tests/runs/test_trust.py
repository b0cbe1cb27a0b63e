"""Someone else's run is data, and may be damaged."""

import json
import os
import shutil
import textwrap
from pathlib import Path

import pytest
import torch
import yaml

import eralab
from eralab import UsageError
from eralab.cli import main

from helpers import ROOT, TOY, callback, checkpoint, contents

PAYLOAD = {"_target_": "os.mkdir", "path": "executed"}


@pytest.fixture
def run():
    yield eralab.Run(shutil.copytree(ROOT / "tests/fixtures/format1/digits", "run"))
    assert not Path("executed").exists()


def tamper(run, change, files=("config", "best", "last")):
    """Make the same change to stored copies of the configuration."""
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    change(config)
    if "config" in files:
        (run.path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    for name in set(files) - {"config"}:
        stored = checkpoint(run, name)
        stored["eralab"]["config"] = config
        torch.save(stored, run.path / f"checkpoints/{name}.ckpt")


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config.update(model=PAYLOAD),
        lambda config: config["model"]["layers"].update(conv1=PAYLOAD),
        lambda config: config["model"]["layers"]["conv1"].update(kernel=[PAYLOAD]),
        lambda config: config["data"].update(PAYLOAD),
        lambda config: config["callbacks"].update(extra=PAYLOAD),
    ],
)
def test_a_target_that_conf_does_not_name_needs_trust(run, change, capsys):
    tamper(run, change)
    assert (main(["eval", "run"]), main(["resume", "run"])) == (2, 2)
    assert capsys.readouterr().err.count("does not name: os.mkdir") == 2


@pytest.mark.parametrize("way", ["resume", "train", "search"])
def test_code_that_only_the_best_checkpoint_names_is_never_run(way):
    pytest.importorskip("eralab.sweeps")
    Path("space.yaml").write_text("{trials: 1, space: {optimizer.lr: [0.01]}}")
    # The rate of the second epoch is too small to change a weight, so the first stays the best.
    command = ["model=logreg", "data.fraction=0.002", "trainer.limit_val_batches=1", "schedule.epochs=[1,1]"]
    command += ["schedule.factors=[1,1]", "schedule.anneal=0.999999999999", "optimizer.momentum=0"]
    ways = {
        "resume": lambda: eralab.Run("found/trial-000").resume(),
        "train": lambda: eralab.train([*command, "optimizer.lr=0.01", "hydra.run.dir=found/trial-000"]).model(),
        "search": lambda: eralab.search("space.yaml", [*command, "hydra.sweep.dir=found"]),
    }
    ways["search" if way == "search" else "train"]()
    run = eralab.Run("found/trial-000")
    assert (run.summary["best_epoch"], run.summary["epochs"]) == (0, 2)
    tamper(run, lambda config: config.update(model=PAYLOAD), ["best"])
    if way == "resume":
        (run.path / "summary.json").write_text(json.dumps(run.summary | {"status": "running"}))
    with pytest.raises(UsageError, match=r"best\.ckpt is from another run"):
        ways[way]()
    assert not Path("executed").exists()


def test_a_run_that_was_just_trained_is_trusted_only_with_what_its_user_typed():
    run = eralab.train([*TOY, callback("Watch")])
    assert run.evaluate()["acc"] == run.summary["test/acc"]
    tamper(run, lambda config: config.update(model=PAYLOAD))
    with pytest.raises(UsageError, match=r"does not name: os\.mkdir\."):
        run.model()


@pytest.mark.parametrize("name", ["train.log", ".lock", "checkpoints", "pictures", "tensorboard", "a/b/c", "figures"])
def test_no_link_leads_a_write_out_of_the_folder(run, name):
    Path("outside").mkdir()
    Path("outside/file").write_text("precious")
    link = run.path / name
    if link.is_dir():
        shutil.copytree(link, "outside", dirs_exist_ok=True)
        shutil.rmtree(link)
    link.unlink(missing_ok=True)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(Path("outside/file" if "." in name else "outside").absolute())
    before = contents("outside")
    if name == "figures":
        pytest.importorskip("eralab.reports")
    with pytest.raises(UsageError, match="is a link that leads out"):
        run.report("svg") if name == "figures" else run.resume()
    assert contents("outside") == before


def test_a_hard_link_is_parted_from_its_twin_before_it_is_written(run):
    Path("twin").hardlink_to(run.path / "train.log")
    before = Path("twin").read_text()
    run.resume()
    assert Path("twin").read_text() == before != (run.path / "train.log").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(5)),
        "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(5)),
        "deep: " + "[" * 60 + "]" * 60,
    ],
    ids=["aliases", "merges", "depth"],
)
def test_a_configuration_that_would_blow_up_is_refused_unexpanded(run, text):
    file = run.path / "config.yaml"
    file.write_text(file.read_text().replace("model:\n", "model:\n" + textwrap.indent(text, "  ") + "\n", 1))
    with pytest.raises(UsageError, match=r"config\.yaml is damaged.*(alias|levels)"):
        _ = run.config


def test_a_checkpoint_that_would_blow_up_is_refused(run):
    wide = ["x"]
    for _ in range(7):
        wide = [wide] * 9
    tamper(run, lambda config: config["model"].update(wide=wide), ["best"])
    with pytest.raises(UsageError, match="more than 1,000,000 values"):
        run.model()


def test_a_pipe_in_place_of_a_file_is_refused(run):
    (run.path / "metrics.csv").unlink()
    os.mkfifo(run.path / "metrics.csv")
    with pytest.raises(UsageError, match="not a regular file"):
        _ = run.metrics


def test_interpolations_are_never_resolved(run, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    tamper(run, lambda config: config["groups"].update(model="${oc.env:SECRET}"))
    run.resume()
    assert run.config["groups"]["model"] == "${oc.env:SECRET}"
    assert not any(b"hunter2" in content for content in contents("run").values())


def test_pickled_objects_and_yaml_tags_are_never_run(run):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("executed",)

    for name in ("best", "last"):
        torch.save(checkpoint(run, name) | {"extra": Payload()}, run.path / f"checkpoints/{name}.ckpt")
    for action in (run.evaluate, run.resume):
        with pytest.raises(UsageError, match="could run code"):
            action()
    (run.path / "config.yaml").write_text("!!python/object/apply:os.mkdir [executed]")
    with pytest.raises(UsageError, match=r"config\.yaml is damaged"):
        run.resume()


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-9000] + bytes(2000) + data[-7000:]],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_checkpoint_is_named_and_nothing_is_touched(run, damage):
    for file in (run.path / "checkpoints").iterdir():
        file.write_bytes(damage(file.read_bytes()))
    before = contents("run")
    for action, name in ((run.evaluate, "best"), (run.resume, "last")):
        with pytest.raises(UsageError, match=f"{name}.ckpt is damaged"):
            action()
    assert contents("run").items() >= before.items()


def test_a_newer_format_is_named(run):
    stored = checkpoint(run, "best")
    stored["eralab"]["format"] = 3
    torch.save(stored, run.checkpoint)
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"format": 3}))
    for action in (run.evaluate, run.resume):
        with pytest.raises(UsageError, match="newer format 3"):
            action()


def test_what_is_not_a_run_is_named():
    torch.save({"state_dict": {}}, "other.ckpt")
    with pytest.raises(UsageError, match="not written by eralab"):
        eralab.Run("other.ckpt").evaluate()
    with pytest.raises(UsageError, match="not a run folder"):
        eralab.Run("nowhere")


def test_a_data_set_that_downloads_cannot_hide_in_another_key(run):
    tamper(run, lambda config: config["trainer"].update(min_steps={"_target_": "eralab.data.mnist"}))
    with pytest.raises(UsageError, match=r"eralab\.data\.mnist"):
        run.resume()
