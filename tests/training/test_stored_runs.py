"""Someone else's run is data, and may be damaged."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import eralab
from eralab import UsageError
from eralab.cli import main

from helpers import ROOT, checkpoint, contents

PAYLOAD = {"_target_": "os.mkdir", "path": "executed"}


@pytest.fixture
def run():
    yield eralab.Run(shutil.copytree(ROOT / "tests/fixtures/format1/digits", "run"))
    assert not Path("executed").exists()


def tamper(run, change):
    """Make the same change to every stored copy of the configuration."""
    config = run.config
    change(config)
    (run.path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    for name in ("best", "last"):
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
    stored["eralab"]["format"] = 2
    torch.save(stored, run.checkpoint)
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"format": 2}))
    for action in (run.evaluate, run.resume):
        with pytest.raises(UsageError, match="newer format 2"):
            action()


def test_what_is_not_a_run_is_named():
    torch.save({"state_dict": {}}, "other.ckpt")
    with pytest.raises(UsageError, match="not written by eralab"):
        eralab.Run("other.ckpt").evaluate()
    with pytest.raises(UsageError, match="not a run folder"):
        eralab.Run("nowhere")
