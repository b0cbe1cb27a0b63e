"""eralab against the stock baseline, each in a process of its own, one after the other.

make bench
make bench ARGS=epochs
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from eralab import Run
from eralab.hardware import best_precision, choose_device, device_name

EPOCHS = 4  # the first warms up, and the median of the rest counts
SAME_WORK = ["optimizer=adam", "schedule=constant", "data.batch_size=500"]


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def stock(*arguments):
    return json.loads(python(Path(__file__).with_name("stock.py"), *arguments).splitlines()[-1])


def epochs(scratch):
    print("| epoch at batch 500 | precision | stock | eralab | ratio |\n| --- | --- | --- | --- | --- |")
    for model in ("lenet5", "mlp", "lenet5_classic"):
        theirs = statistics.median(stock(model, "--epochs", EPOCHS)[0][1:])
        for precision in dict.fromkeys([best_precision(choose_device()), "32-true"]):
            folder = scratch / f"{model}-{precision}"
            options = [f"model={model}", f"trainer.precision={precision}", f"trainer.max_epochs={EPOCHS}"]
            python("-m", "eralab", "train", *SAME_WORK, *options, f"hydra.run.dir='{folder}'")
            ours = statistics.median(row["seconds"] for row in Run(folder).metrics[1:])
            print(f"| `{model}` | {precision} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.1f}x |", flush=True)


PARTS = {"epochs": epochs}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=PARTS, help="all of them by default")
    chosen = parser.parse_args().part
    print(device_name(choose_device()))
    for part in [PARTS[chosen]] if chosen else PARTS.values():
        print()
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
