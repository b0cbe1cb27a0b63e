"""Train a model. This is `eralab train`, and the work itself is in eralab/training.py.

python src/train.py model=lenet5 optimizer=rmsprop
python src/train.py -m model=mlp,lenet5 seed=0,1,2
"""

import sys

import hydra
from omegaconf import DictConfig

from eralab import app, cli


@hydra.main(config_path="../conf", config_name="config", version_base="1.3")
def main(cfg: DictConfig) -> float | None:
    """Return the best monitored score, for a Hydra sweeper to optimise."""
    return app.train(cfg)


if __name__ == "__main__":
    sys.exit(cli.run_hydra(main, sys.argv[1:]))  # calls main(), and turns a mistake into a few lines and exit code 2
