"""The same search with and without pruning: the best validation accuracy, and the epochs spent on it.

python benchmarks/pruning.py data.fraction=0.2
"""

import contextlib
import io
import statistics
import sys
import tempfile

import eralab

from measuring import header, row

SAMPLER_SEEDS = range(3)


def search(prune, seed):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        options = [f"search.prune={prune}", f"search.seed={seed}", "test=false", f"hydra.sweep.dir='{folder}'"]
        return eralab.search("mlp", [*options, *sys.argv[1:]]).winner


if __name__ == "__main__":
    header("pruning", "best validation accuracy, by sampler seed", "mean", "epochs")
    for prune in (False, True):
        winners = [search(prune, seed) for seed in SAMPLER_SEEDS]
        scores, epochs = ([winner[key] for winner in winners] for key in ("val/acc", "epochs"))
        row(
            "on" if prune else "off",
            ", ".join(f"{score:.2%}" for score in scores),
            f"{statistics.mean(scores):.2%}",
            ", ".join(map(str, epochs)),
        )
