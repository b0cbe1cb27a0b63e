"""Show that the working tree trains to the same bits as a commit: weights, metrics and test scores.

make same-bits ARGS=d6923bb
make same-bits ARGS="HEAD~3 model=resnet optimizer=muon"    # one run of your own choice
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import eralab

from kill import OVERRIDES, essence

ROOT = Path(__file__).parents[1]
SHORT = ["data.fraction=0.04", "data.batch_size=50", "trainer.limit_val_batches=10", "trainer.max_epochs=2"]
CASES = {
    "eras, dropout, batch norm, augmentation, an average": OVERRIDES,
    "the default, shortened": SHORT,
    "Muon, cosine and test-time augmentation": [*SHORT, "experiment=speedrun", "tta.shift=1"],
    "mixup, penalties, accumulation": [*SHORT, "module=mixup", "module.l2=1e-3", "trainer.accumulate_grad_batches=3"],
    "two ranks": [*OVERRIDES, "trainer.devices=2"],
}


def train(tree, overrides, folder):
    command = [sys.executable, tree / "src/train.py", *overrides, "report=false", f"hydra.run.dir='{folder}'"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tree / "src")}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return essence(eralab.Run(folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    cases = {" ".join(options.overrides): options.overrides} if options.overrides else CASES
    differing = 0
    with tempfile.TemporaryDirectory() as scratch:
        earlier = Path(scratch, "tree")
        with tarfile.open(
            fileobj=io.BytesIO(subprocess.check_output(["git", "archive", options.commit], cwd=ROOT))
        ) as tar:
            tar.extractall(earlier, filter="data")
        for name, overrides in cases.items():
            theirs, ours = (train(tree, overrides, tempfile.mkdtemp(dir=scratch)) for tree in (earlier, ROOT))
            parts = [part for part, a, b in zip(("weights", "metrics", "result"), theirs, ours, strict=True) if a != b]
            print(f"{name}: {'differs in ' + ', '.join(parts) if parts else 'the same bits'}", flush=True)
            differing += bool(parts)
    sys.exit(differing)
