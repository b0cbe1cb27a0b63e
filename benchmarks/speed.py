"""eralab against the stock baseline, one after the other. It prints the tables in docs/benchmarks.md.

make bench
make bench ARGS="epochs sweep"
"""

import argparse
import contextlib
import io
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import yaml
from PIL import Image

import eralab
from eralab import Run
from eralab.config.compose import CONF
from eralab.data import mnist
from eralab.data.augment import Augment
from eralab.data.loader import Data
from eralab.hardware import best_precision, choose_device, device_name
from eralab.runs.folder import RunFolder

from measuring import (
    SAME_WORK,
    header,
    our_epoch,
    peak_megabytes,
    python,
    ratio_row,
    row,
    script,
    stock_epoch,
    timed,
    train,
)
from own_data import own_data
from stock_networks import LAYERS

MAIN = ("lenet5", "mlp", "lenet5_classic")


def epochs(scratch):
    header("epoch at batch 500", "precision", "stock", "eralab", "ratio")
    for model in MAIN:
        theirs = stock_epoch(model, 500, 4)
        for precision in dict.fromkeys([best_precision(choose_device()), "32-true"]):
            ours = our_epoch(scratch, model, 500, 4, f"trainer.precision={precision}")
            ratio_row(f"`{model}`", precision, theirs=theirs, ours=ours)


def others(scratch):
    header("epoch", "batch", "stock", "eralab", "ratio")
    cases = [(model, 500) for model in LAYERS if model not in MAIN]
    for model, batch in cases + [(model, batch) for batch in (32, 2000) for model in MAIN]:
        ratio_row(f"`{model}`", batch, theirs=stock_epoch(model, batch, 2), ours=our_epoch(scratch, model, batch, 2))


def foreign(scratch):
    """Networks that are not made of eralab's layers."""
    header("epoch at batch 500", "stock", "eralab", "ratio")
    ours = our_epoch(scratch, "timm", 500, 2, "model.size=28")
    ratio_row("`timm`'s ResNet-18 at 28x28", theirs=stock_epoch("timm", 500, 2), ours=ours)
    for model in ("lenet5", "resnet"):
        plain = ["~model.layers", "model._target_=stock_networks.build", f"+model.name={model}"]
        theirs = stock_epoch(model, 500, 2)
        for last in (False, True):
            with contextlib.chdir(Path(__file__).parent):  # where eralab finds that module
                ours = our_epoch(scratch, "logreg", 500, 2, *plain, f"+module.channels_last={last}")
            ratio_row(f"`{model}` in plain `torch.nn`" + ", channels last" * last, theirs=theirs, ours=ours)


def speedrun(scratch):
    """Both sides run their 20 seeds in one process."""
    theirs = script("record.py", "--seeds", 20)
    python("-m", "eralab", "train", "-m", "experiment=speedrun", "seed=range(20)", f"hydra.sweep.dir='{scratch}'")
    summaries = sorted((Run(path).summary for path in scratch.glob("seed*")), key=lambda summary: summary["seed"])
    ours, times = [(summary["test/acc"], summary["train_seconds"]) for summary in summaries], []
    header("to 99%", "test accuracy, mean ± s.d.", "mean time", "seeds 0 to 19")
    for name, runs in (("the record recipe", theirs), ("`experiment=speedrun`", ours)):
        scores, times = [100 * score for score, _ in runs], [*times, statistics.mean(seconds for _, seconds in runs)]
        spread = f"{statistics.mean(scores):.3f}% ± {statistics.stdev(scores):.3f}"
        row(name, spread, f"{times[-1]:.2f} s", " ".join(f"{score:.2f}" for score in scores))
    print(f"\nRatio: {times[0] / times[1]:.1f}x")


def sweep(scratch):
    """Whole commands, start-up included."""
    theirs = timed(lambda: script("stock.py", "mlp", "--epochs", 2, "--jobs", 12))
    grid = ["model=mlp", "data.batch_size=500", "trainer.max_epochs=2", "seed=range(12)"]
    ours = timed(lambda: python("-m", "eralab", "train", "-m", *SAME_WORK, *grid, f"hydra.sweep.dir='{scratch}'"))
    print(f"12 jobs of `mlp`, 2 epochs each: stock {theirs:.1f} s, eralab {ours:.1f} s, {theirs / ours:.1f}x")


def study(scratch):
    """Whole commands, start-up included. Ours also writes its tables, figures and predictions."""
    header("the shipped study's 63 runs", "stock", "eralab", "ratio")
    launchers = {"one at a time": [], "two at a time": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]}
    ours = {}
    for name, launcher in launchers.items():
        command = ["-m", "eralab", "study", "optimizers", *launcher, f"hydra.sweep.dir='{scratch / name}'"]
        ours[name] = timed(lambda command=command: print(python(*command), file=sys.stderr))
    theirs = timed(lambda: print(script("stock_study.py"), file=sys.stderr))
    for name, seconds in ours.items():
        ratio_row(name, theirs=theirs, ours=seconds)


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
    """1,000 runs are 200 configurations with 5 seeds each."""
    one = RunFolder(train(scratch, "model=logreg", "trainer.max_epochs=1", "report=false").path)
    for number in range(1000):
        copy = RunFolder(scratch / "many" / ("few" if number < 300 else "") / str(number))
        copy.write_config(one.config().replace({"seed": number % 5, "optimizer.lr": 1e-4 * (1 + number // 5)}))
        copy.update_summary(one.summary() | {"val/acc": 0.9 + number % 37 / 1000})
    for command in ("ls", "compare"):
        few, many = (
            timed(lambda folder=folder, command=command: python("-m", "eralab", command, scratch / folder), 5)
            for folder in ("many/few", "many")
        )
        print(f"`eralab {command}` on 300 and 1,000 runs: {few:.2f} and {many:.2f} s")


def classes(scratch):
    """A whole command, with its report, on 50,000 validation and as many test samples."""
    for count in (1000, 10_000):
        data = [
            "data._target_=many_classes.points",
            f"+data.classes={count}",
            f"hydra.run.dir='{scratch / str(count)}'",
        ]
        with contextlib.chdir(Path(__file__).parent):  # where eralab finds that module
            peak = peak_megabytes("-m", "eralab", "train", *data, "model=logreg", "schedule.epochs=2")
        print(f"{count:,} classes: {peak:,.0f} MB at its peak")


LEAVE = """
import os, lightning

class Leave(lightning.Callback):
    def on_train_batch_start(self, *args):
        os._exit(0)
"""


def startup(scratch):
    """The default run, against the imports that it cannot avoid. The two take seven turns, and the medians count."""
    run, digit = train(scratch, "trainer.max_epochs=1", "report=false"), scratch / "digit.png"
    Image.fromarray(mnist().val.gather(slice(1))[0][0, 0].numpy()).save(digit)
    header("command", "time", "importing", "time", "more")
    (scratch / "leave.py").write_text(LEAVE)
    for name, ours, library in (
        ("`eralab train`, to its first step", ["train", "+callbacks.leave._target_=leave.Leave"], "lightning"),
        ("`eralab predict`, one image", ["predict", run.path, digit], "torch"),
    ):
        commands = ["-m", "eralab", *ours], ["-c", f"import os, {library}; os._exit(0)"]
        with contextlib.chdir(scratch):
            turns = [[timed(lambda command=command: python(*command)) for command in commands] for _ in range(7)]
        mine, floor = map(statistics.median, zip(*turns, strict=True))
        row(name, f"{mine:.2f} s", library, f"{floor:.2f} s", f"{mine - floor:.2f} s")


def default(scratch):
    """The default command, whole. It writes its summary last before it starts on the report."""
    peak = peak_megabytes("-m", "eralab", "train", f"hydra.run.dir='{scratch}'")
    page, summary = ((scratch / name).stat() for name in ("report.html", "summary.json"))
    print(f"The default run: {Run(scratch).summary['train_seconds']:.1f} s, {peak:.0f} MB at its peak")
    print(f"Its report: {page.st_mtime - summary.st_mtime:.1f} s, {page.st_size / 1e6:.1f} MB")


def memory(scratch):
    header("a sweep of short `mlp` jobs", "peak memory")
    for jobs in (10, 100):
        grid = ["model=mlp", "trainer.max_epochs=1", "data.fraction=0.01", "trainer.limit_val_batches=1", "test=false"]
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            peak = peak_megabytes(
                "-m", "eralab", "train", "-m", *grid, f"seed=range({jobs})", f"hydra.sweep.dir='{folder}'"
            )
        row(f"{jobs} jobs", f"{peak:.0f} MB")


def search_memory(scratch):
    """The shipped search, whose layers change their size, on a twentieth of the data."""
    header("a search", "peak memory")
    space = yaml.safe_load((CONF / "search" / "mlp.yaml").read_bytes())
    for trials in (20, 200):
        (scratch / "space.yaml").write_text(yaml.safe_dump(space | {"trials": trials}))
        short = ["data.fraction=0.05", "trainer.limit_val_batches=2", f"hydra.sweep.dir='{scratch / str(trials)}'"]
        row(f"{trials} trials", f"{peak_megabytes('-m', 'eralab', 'search', scratch / 'space.yaml', *short):.0f} MB")


def ranks(scratch):
    """One rank's time to prepare its batches for an epoch of MNIST, with shifts, turns and zooms."""
    header("ranks", "time")
    data = replace(Data.prepare(mnist(), 1000), augment=Augment(shift=2, rotation=10, scale=0.1))
    for count in (1, 2, 4, 8):
        loader = replace(data.batches("train"), ranks=count)
        row(count, f"{timed(lambda loader=loader: sum(1 for _ in loader), 5):.3f} s")


PARTS = {
    part.__name__: part
    for part in (
        epochs,
        default,
        others,
        foreign,
        speedrun,
        sweep,
        study,
        overhead,
        memory,
        search_memory,
        ranks,
        classes,
        compare,
        startup,
        own_data,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    chosen = [PARTS[name] for name in parser.parse_args().parts or PARTS]
    print(device_name(choose_device()))
    for part in chosen:
        print()
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))
