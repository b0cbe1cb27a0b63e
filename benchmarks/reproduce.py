"""Train the published recipes and print the table in docs/results.md. Finished runs are not repeated.

make reproduce
make reproduce ARGS="alexnet yann_mlp"
"""

import argparse
import contextlib
import csv
import statistics
import sys
from pathlib import Path

import eralab

RECIPES = {  # overrides, and the published test accuracy
    "default": ([], None),
    "yann_lenet5": (["experiment=yann_lenet5"], 0.9896),
    "yann_mlp": (["experiment=yann_mlp"], 0.9786),
    "alexnet": (["experiment=alexnet"], 0.9853),
    "lenet5_classic": (["experiment=lenet5_classic"], 0.9905),
}


def published_log():
    with Path(__file__).with_name("yann_lenet5_log.csv").open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def result_row(name, runs):
    published = RECIPES[name][1]
    scores = [100 * run.summary["test/acc"] for run in runs]
    cells = [
        f"`{name}`",
        f"{published:.2%}" if published else "",
        f"{statistics.mean(scores):.2f}% ± {statistics.stdev(scores):.2f}",
        f"{len(runs)}: " + ", ".join(f"{score:.2f}" for score in scores),
        f"{statistics.mean(run.summary['epochs'] for run in runs):.0f}",
        f"{statistics.mean(run.summary['train_seconds'] for run in runs):.0f} s",
    ]
    return f"| {' | '.join(cells)} |"


def compare_with_log(runs):
    log, histories = published_log(), [run.metrics for run in runs]
    print("\n| epoch | published loss | ours | published validation | ours |\n| --- | --- | --- | --- | --- |")
    for epoch, theirs in enumerate(log[:5]):
        loss, acc = (statistics.mean(rows[epoch][key] for rows in histories) for key in ("train/loss", "val/acc"))
        print(f"| {epoch} | {theirs['train_loss']:.3f} | {loss:.3f} | {theirs['val_acc_percent']:.2f}% | {acc:.2%} |")
    pairs = [pair for rows in histories for pair in zip(rows, log, strict=True)]
    worst = max(abs(ours[key] / theirs[key] - 1) for ours, theirs in pairs for key in ("lr", "momentum"))
    print(f"\nLargest relative difference in rate or momentum, over all {len(log)} epochs: {worst:.1e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(RECIPES)}; all by default")
    names = parser.parse_args().names or RECIPES
    with contextlib.redirect_stdout(sys.stderr):
        results = {
            name: [
                eralab.train(
                    [
                        *RECIPES[name][0],
                        f"seed={seed}",
                        "report=false",
                        f"hydra.run.dir=runs/reproduce/{name}/seed{seed}",
                    ]
                )
                for seed in range(3)
            ]
            for name in names
        }
    print("| recipe | published | ours, mean ± s.d. | seeds | epochs | time for a seed |\n" + "| --- " * 6 + "|")
    for name, runs in results.items():
        print(result_row(name, runs))
    if "yann_lenet5" in results:
        compare_with_log(results["yann_lenet5"])
