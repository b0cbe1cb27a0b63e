"""Kill training with SIGKILL at seeded random moments, resume it, and compare it with an undisturbed run.

python benchmarks/kill.py --kills 200
"""

import argparse
import contextlib
import io
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import torch

import eralab

# Short epochs and a fairly large checkpoint, so that many kills land while files are being written.
OVERRIDES = [
    "model=mlp",
    "+model.layers.fc1.dropout=0.2",
    "+model.layers.fc2.batch_norm=true",
    "module.ema=0.9",
    "data.augment.shift=2",
    "data.augment.rotation=10",
    "data.fraction=0.01",
    "schedule.epochs=[2,2,1]",
    "schedule.factors=[1,0.3,0.1]",
    "trainer.limit_val_batches=2",
    "trainer.accelerator=cpu",
    "report=false",
    "data.batch_size=100",
]
EVERY_STEP = "checkpoint_minutes=1e-9"


class Outcome(NamedTuple):
    moment: str
    identical: bool


def train(folder):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return eralab.train([*OVERRIDES, EVERY_STEP, f"hydra.run.dir='{folder}'"])


def start(folder):
    """A real process, forked from a server that has done the imports. Returns once the run has its folder."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["eralab.training"])
    process = context.Process(target=train, args=(folder,))
    process.start()
    while not (folder / "config.yaml").exists() and process.is_alive():
        time.sleep(0.002)
    return process


def essence(run):
    """All of a run that must repeat: everything but its times."""
    files = [torch.load(run.path / "checkpoints" / name, weights_only=True) for name in ("best.ckpt", "last.ckpt")]
    return (
        [{key: tensor.numpy().tobytes() for key, tensor in file["state_dict"].items()} for file in files],
        [row | {"seconds": 0} for row in run.metrics],
        [run.summary[key] for key in ("status", "epochs", "best_epoch", "val/acc", "test/acc", "test/loss")],
    )


def trial(kills, scratch, seed=0):
    process, began = start(scratch / "undisturbed"), time.perf_counter()
    process.join()
    length, expected = time.perf_counter() - began, essence(eralab.Run(scratch / "undisturbed"))
    chance, outcomes = random.Random(seed), []
    while len(outcomes) < kills:
        with tempfile.TemporaryDirectory(dir=scratch) as temporary:
            folder = Path(temporary)
            process = start(folder)
            process.join(chance.uniform(0, length))
            process.kill()
            process.join()
            run = eralab.Run(folder)
            if run.summary.get("status") == "finished":
                continue  # too late to count as a kill
            writing = any(folder.rglob("*.partial"))
            last = folder / "checkpoints" / "last.ckpt"
            within = last.exists() and "within_epoch" in torch.load(last, weights_only=True)
            saved = "within an epoch" if within else "at an epoch's end" if last.exists() else "never"
            moment = f"{'while writing a file' if writing else 'between writes'}, last saved {saved}"
            outcomes.append(Outcome(moment, essence(train(folder)) == expected))
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = trial(options.kills, Path(scratch), options.seed)
    for moment, count in sorted(Counter(outcome.moment for outcome in outcomes).items()):
        print(f"{count:>4} killed {moment}")
    identical = sum(outcome.identical for outcome in outcomes)
    print(f"{identical} of {len(outcomes)} resumed runs are identical to the undisturbed one")
    sys.exit(identical != len(outcomes))
