"""Train a classifier. This is `eralab train`.

python src/train.py model=lenet5 optimizer=rmsprop
python src/train.py -m model=mlp,lenet5 seed=0,1,2
"""

import sys

from eralab.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
