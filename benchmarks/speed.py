"""eralab against the stock baseline, each in a process of its own, one after the other.

make bench
make bench ARGS=epochs
"""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import eralab
from eralab import Run
from eralab.hardware import best_precision, choose_device, device_name
from eralab.runs.folder import RunFolder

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


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def sweep(scratch):
    """Whole commands, start-up included."""
    theirs = timed(lambda: stock("mlp", "--epochs", 2, "--jobs", 12))
    grid = ["model=mlp", "trainer.max_epochs=2", "seed=range(12)", f"hydra.sweep.dir='{scratch}'"]
    ours = timed(lambda: python("-m", "eralab", "train", "-m", *SAME_WORK, *grid))
    print(f"12 jobs of `mlp`, 2 epochs each: stock {theirs:.1f} s, eralab {ours:.1f} s, {theirs / ours:.1f}x")


def overhead(scratch):
    """A job's time beyond its epochs, with the test off: composing, building, the folder and the Trainer."""
    for model in ("mlp", "lenet5"):
        grid = [f"model={model}", "trainer.max_epochs=1", "data.fraction=0.05", "test=false"]
        for jobs in (1, 12):  # the first sweep pays for the imports
            began = time.perf_counter()
            with contextlib.redirect_stderr(io.StringIO()):
                done = eralab.sweep([*grid, f"seed=range({jobs})", f"hydra.sweep.dir='{scratch / f'{model}{jobs}'}'"])
            seconds = time.perf_counter() - began
        seconds -= sum(Run(outcome.path).metrics[0]["seconds"] for outcome in done.outcomes)
        print(f"Overhead of a `{model}` job in a sweep of 12: {seconds / 12:.2f} s")


def compare(scratch):
    """1,000 runs: 200 configurations with 5 seeds each."""
    python("-m", "eralab", "train", "model=logreg", "trainer.max_epochs=1", f"hydra.run.dir='{scratch / 'one'}'")
    one = RunFolder(scratch / "one")
    for number in range(1000):
        copy = RunFolder(scratch / "many" / str(number))
        copy.write_config(one.config().replace({"seed": number % 5, "optimizer.lr": 1e-4 * (1 + number // 5)}))
        copy.update_summary(one.summary() | {"val/acc": 0.9 + number % 37 / 1000})
    seconds = statistics.median(timed(lambda: python("-m", "eralab", "compare", scratch / "many")) for _ in range(3))
    print(f"`eralab compare` on 1,000 runs: {seconds:.2f} s")


PARTS = {"epochs": epochs, "sweep": sweep, "overhead": overhead, "compare": compare}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=PARTS, help="all of them by default")
    chosen = parser.parse_args().part
    print(device_name(choose_device()))
    for part in [PARTS[chosen]] if chosen else PARTS.values():
        print()
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
