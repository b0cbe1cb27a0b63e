"""Running the two sides of a comparison, each in a process of its own."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from eralab import Run

SAME_WORK = ["optimizer=adam", "schedule=constant", "report=false"]
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def script(name, *arguments):
    return json.loads(python(Path(__file__).with_name(name), *arguments).splitlines()[-1])


def train(scratch, *overrides):
    folder = tempfile.mkdtemp(dir=scratch)
    python("-m", "eralab", "train", *overrides, f"hydra.run.dir='{folder}'")
    return Run(folder)


def stock_epoch(model, batch, epochs, *options):
    """On both sides the quickest epoch counts, since whatever else the machine does can only add time."""
    return min(script("stock.py", model, "--batch-size", batch, "--epochs", epochs, *options)[0])


def our_epoch(scratch, model, batch, epochs, *overrides):
    sizes = [f"data.batch_size={batch}", f"trainer.max_epochs={epochs}"]
    run = train(scratch, *SAME_WORK, f"model={model}", *sizes, *overrides)
    return min(row["seconds"] for row in run.metrics)


def timed(work, repeats=1):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def peak_megabytes(*arguments):
    """Through a small parent, because a child's peak starts from its parent's."""
    return int(python("-c", PEAK, sys.executable, *arguments)) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def header(*titles):
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def ratio_row(*names, theirs, ours):
    row(*names, f"{theirs:.2f} s", f"{ours:.2f} s", f"{theirs / ours:.1f}x")
