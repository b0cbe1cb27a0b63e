"""Tables: `experiment=table` against logistic regression, and reading against pandas.

python benchmarks/tables.py accuracy titanic/train.csv:Survived penguins.csv:species
python benchmarks/tables.py reading
"""

import argparse
import contextlib
import io
import os
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas
from sklearn.linear_model import LogisticRegression

import eralab
from eralab.inference.scoring import own_data

from measuring import header, peak_megabytes, python, row

TIMED = """
import time
{imports}
path, began = {path!r}, time.perf_counter()
{work}
print(time.perf_counter() - began)
"""
READERS = {
    "pandas.read_csv": ("import pandas", "pandas.read_csv(path)"),
    "eralab": (
        "from eralab.data import local; from eralab.data.loader import Data; import eralab.data.readers.tables",
        "Data.prepare(local(path), 256)",
    ),
}


def accuracy(scratch, tables):
    header("table", "rows", "logistic regression", "`experiment=table`", "difference")
    for table in tables:
        path, _, label = table.rpartition(":")
        ours, theirs = [], []
        for seed in range(10):
            options = [f"data.path={path}", f"data.label={label}", f"data.split_seed={seed}", f"seed={seed}"]
            folder = f"hydra.run.dir='{tempfile.mkdtemp(dir=scratch)}'"
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                run = eralab.train(["experiment=table", "report=false", folder, *options])
            data = own_data(run.model())
            train, test = ([*map(np.concatenate, zip(*data.batches(name), strict=True))] for name in ("train", "test"))
            ours.append(100 * run.summary["test/acc"])
            theirs.append(100 * LogisticRegression(max_iter=5000).fit(*train).score(*test))
        ours, theirs, rows = statistics.fmean(ours), statistics.fmean(theirs), sum(map(len, data.splits.values()))
        row(Path(path).name, f"{rows:,}", f"{theirs:.2f}%", f"{ours:.2f}%", f"{ours - theirs:+.2f}")


def reading(scratch):
    """Each in a process of its own. Time and memory are those beyond the imports."""
    header("mixed rows", *READERS)
    for count in (50_000, 500_000):
        chance, file = np.random.default_rng(0), scratch / f"{count}.csv"
        frame = pandas.DataFrame(chance.normal(size=(count, 8)).round(4), columns=[*"abcdefgh"])
        frame = frame.mask(chance.random(frame.shape) < 0.02)
        for name, kinds in {"sex": 2, "region": 6, "job": 12, "label": 3}.items():
            frame[name] = chance.choice([f"{name} {number}" for number in range(kinds)], count)
        frame.assign(customer_id=np.arange(count) // 2).to_csv(file, index=False)
        cells = []
        for imports, work in READERS.values():
            timed = TIMED.format(imports=imports, path=str(file), work=work)
            os.environ["ERALAB_CACHE"] = tempfile.mkdtemp(dir=scratch)
            seconds = float(python("-c", timed))
            os.environ["ERALAB_CACHE"] = tempfile.mkdtemp(dir=scratch)
            cells.append(f"{seconds:.2f} s, {peak_megabytes('-c', timed) - peak_megabytes('-c', imports):.0f} MB")
        row(f"{count:,}", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["accuracy", "reading"])
    parser.add_argument("tables", nargs="*", metavar="FILE:LABEL")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        accuracy(Path(folder), arguments.tables) if arguments.part == "accuracy" else reading(Path(folder))
