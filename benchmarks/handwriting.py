"""How many real pictures of digits some runs label correctly.

python benchmarks/handwriting.py FOLDER RUN...

FOLDER has a folder for each source, and in it one for each digit. Every other picture was used to develop the
preparation and the recipe. The rest were held out.
"""

import argparse
from pathlib import Path

import eralab

from measuring import header, row

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+")
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob("*/*/*"), key=str)
    header("run", "developed on", "held out")
    for run in arguments.runs:
        right = [one.label == Path(one.input).parent.name for one in eralab.Run(run).predict(files)]
        row(run, *(f"{sum(half)} of {len(half)}, {sum(half) / len(half):.1%}" for half in (right[::2], right[1::2])))
