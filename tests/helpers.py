import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import torch
import yaml

ROOT = Path(__file__).parents[1]
HAS_REPORTS, HAS_SWEEPS = ((ROOT / "src/eralab" / name).is_dir() for name in ("reports", "sweeps"))  # a fork may not
TOY = [
    "data._target_=toys.blobs",
    "data.batch_size=16",
    "model=tiny_mlp",
    "schedule.epochs=2",
    "trainer.accelerator=cpu",
    "trainer.precision=32-true",
    "report=false",
]
# Everything that has state or draws random numbers.
BUSY = [
    "schedule.epochs=[2,2]",
    "+model.layers.fc1.dropout=0.2",
    "+model.layers.fc1.batch_norm=true",
    "data.augment.shift=1",
    "module.ema=0.9",
]
SHIPPED = {
    "model": "alexnet deep_cnn lenet5 lenet5_classic logreg mlp quick_cnn resnet tiled_cnn timm tiny_cnn tiny_mlp "
    "whitened_cnn wide_cnn",
    "optimizer": "adadelta adagrad adam adamw muon rmsprop sgd",
    "schedule": "constant cosine eras linear one_cycle plateau step",
    "module": "cutmix default mixup",
    "callbacks": "default none",
    "experiment": "alexnet cifar10_fast fashion_best handwriting lenet5_classic mnist_best speedrun "
    "yann_lenet5 yann_mlp",
    "debug": "one_batch overfit profile",
}


def shipped(group):
    """eralab's own choices. A fork's may have nothing to do with digits."""
    return [name for name in SHIPPED[group].split() if (ROOT / "conf" / group / f"{name}.yaml").exists()]


def plain(name, *more, epochs=3):
    """Overrides that train a LightningModule of researcher.py on the toy data."""
    rest = [text for text in TOY if not text.startswith(("model=", "schedule"))]
    return [*rest, "~model.layers", f"model._target_=researcher.{name}", f"trainer.max_epochs={epochs}", *more]


def callback(name, **arguments):
    options = "".join(f",{key}:{value}" for key, value in arguments.items())
    return f"+callbacks.{name.lower()}={{_target_:toys.{name}{options}}}"


def write_choice(group, name, values):
    """A file for a config group, which `--config-dir extra` finds."""
    Path("extra", group).mkdir(parents=True, exist_ok=True)
    Path("extra", group, f"{name}.yaml").write_text(yaml.safe_dump(values))


def finish(process):
    out, err = process.communicate(timeout=240)
    return SimpleNamespace(code=process.returncode, out=out, err=err)


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, finish(process)
        time.sleep(0.02)


def alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z" not in stat.read_text()


def interrupt(process, number=signal.SIGINT):
    """Signal the whole process group, as a terminal does."""
    os.killpg(process.pid, number)


def checkpoint(run, name="last"):
    return torch.load(Path(getattr(run, "path", run)) / "checkpoints" / f"{name}.ckpt", weights_only=True)


def weights(run, name="last"):
    return checkpoint(run, name)["state_dict"]


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def timeless(run):
    return [repr({key: value for key, value in row.items() if key != "seconds"}) for row in run.metrics]


def assert_same_run(first, second):
    assert timeless(first) == timeless(second)
    assert same(weights(first), weights(second))
    assert same(weights(first, "best"), weights(second, "best"))
    for key in ("status", "epochs", "best_epoch", "val/acc", "test/acc", "test/loss"):
        assert first.summary[key] == second.summary[key], key


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def commit_all(folder):
    """Make the folder a git repository, and return its one commit."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in (["init"], ["add", "."], ["commit", "-m", "start", "--no-gpg-sign"], ["rev-parse", "HEAD"]):
        printed = subprocess.check_output([*git, *step], text=True)
    return printed.strip()


def sessions(folder):
    """What W&B logged offline, for each time that the run was started."""
    found = []
    for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        command = [sys.executable, "-m", "wandb", "leet", "inspect", "--json", str(file)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        records = defaultdict(list)
        for record in map(json.loads, lines):
            records[record["type"]].append(record.get(record["type"]))
        found.append(
            SimpleNamespace(
                **records["run"][0],
                history=[record["item"] for record in records["history"]],
                summary={key: value for record in records["summary"] for key, value in record["update"].items()},
                exit_code=records["exit"][0]["exit_code"],
                config_changes=records["config"],
                metrics=records["metric"],
                artifacts=records["artifact"],
            )
        )
    return found
