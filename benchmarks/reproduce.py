"""Train the published recipes and print the table in docs/results.md. Finished runs are not repeated.

make reproduce
make reproduce ARGS="mnist_best fashion_best"
"""

import argparse
import contextlib
import csv
import statistics
import sys
from pathlib import Path

import eralab

from measuring import header, row

PUBLISHED = {"default": None, "yann_lenet5": 0.9896, "yann_mlp": 0.9786, "alexnet": 0.9853, "lenet5_classic": 0.9905}
BEST = ("mnist_best", "fashion_best")


def published_log():
    with Path(__file__).with_name("yann_lenet5_log.csv").open() as file:
        return [{key: float(value) for key, value in line.items()} for line in csv.DictReader(file)]


def result_row(name, runs):
    published = PUBLISHED.get(name)
    scores = [100 * run.summary["test/acc"] for run in runs]
    row(
        f"`{name}`",
        f"{published:.2%}" if published else "",
        f"{statistics.mean(scores):.2f}% ± {statistics.stdev(scores):.2f}",
        f"{len(runs)}: " + ", ".join(f"{score:.2f}" for score in scores),
        f"{statistics.mean(run.summary['epochs'] for run in runs):.0f}",
        f"{statistics.mean(run.summary['train_seconds'] for run in runs):.0f} s",
    )


def compare_with_log(runs):
    log, histories = published_log(), [run.metrics for run in runs]
    print("\n| epoch | published loss | ours | published validation | ours |\n| --- | --- | --- | --- | --- |")
    for epoch, theirs in enumerate(log[:5]):
        loss, acc = (statistics.mean(rows[epoch][key] for rows in histories) for key in ("train/loss", "val/acc"))
        print(f"| {epoch} | {theirs['train_loss']:.3f} | {loss:.3f} | {theirs['val_acc_percent']:.2f}% | {acc:.2%} |")
    pairs = [pair for rows in histories for pair in zip(rows, log, strict=True)]
    worst = max(abs(ours[key] / theirs[key] - 1) for ours, theirs in pairs for key in ("lr", "momentum"))
    print(f"\nLargest relative difference in rate or momentum, over all {len(log)} epochs: {worst:.1e}")


def train(name):
    overrides = [f"experiment={name}"] * (name != "default")
    with contextlib.redirect_stdout(sys.stderr):
        return [
            eralab.train(
                [*overrides, f"seed={seed}", "report=false", f"hydra.run.dir=runs/reproduce/{name}/seed{seed}"]
            )
            for seed in range(3)
        ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", help=f"any of {', '.join(PUBLISHED)} (the default), or of {', '.join(BEST)}"
    )
    results = {name: train(name) for name in parser.parse_args().names or PUBLISHED}
    header("recipe", "published", "ours, mean ± s.d.", "seeds", "epochs", "time for a seed")
    for name, runs in results.items():
        result_row(name, runs)
    if "yann_lenet5" in results:
        compare_with_log(results["yann_lenet5"])
    for name in results.keys() & BEST:
        print(f"\nThe seeds of `{name}` as an ensemble: {eralab.evaluate(results[name])['acc']:.2%}")
