"""The runs of conf/study/optimizers.yaml in ordinary Lightning code: tune each rule's rate, then train five seeds.

python benchmarks/stock_study.py
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from omegaconf import OmegaConf
from torch.utils.data import DataLoader

from eralab.optim import Muon  # torch's own emulates bf16 on some processors, which would flatter eralab

from stock import Stock, digits, unpack_mnist
from stock_networks import build

STUDY = OmegaConf.load(Path(__file__).parents[1] / "conf/study/optimizers.yaml")
EPOCHS, BATCH = 3, 250
RULES = {
    "SGD": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    "Adagrad": torch.optim.Adagrad,
    "Adadelta": torch.optim.Adadelta,
    "RMSProp": partial(torch.optim.RMSprop, alpha=0.9, momentum=0.65),
    "Adam": torch.optim.Adam,
    "AdamW": torch.optim.AdamW,
    "Muon": Muon,
}


class Scheduled(Stock):
    def __init__(self, rule, lr):
        super().__init__(build("tiny_mlp"))
        self.rule, self.lr = rule, lr

    def configure_optimizers(self):
        optimizer = RULES[self.rule](self.parameters(), lr=self.lr)
        steps = self.trainer.estimated_stepping_batches
        cosine = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.lr, steps, pct_start=0.05, cycle_momentum=False)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}


def job(root, splits, rule, lr, seed, tested):
    """Return the test accuracy if `tested`, and else the best validation accuracy."""
    lightning.seed_everything(seed, verbose=False)
    train, val, test = splits
    best = ModelCheckpoint(monitor="val/acc", mode="max")
    trainer = lightning.Trainer(
        max_epochs=EPOCHS, devices=1, logger=CSVLogger(root), callbacks=[best], enable_progress_bar=False
    )
    trainer.fit(Scheduled(rule, lr), DataLoader(train, BATCH, shuffle=True), DataLoader(val, BATCH))
    if not tested:
        return float(best.best_model_score)
    return trainer.test(dataloaders=DataLoader(test, BATCH), ckpt_path="best", verbose=False)[0]["test/acc"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        unpack_mnist(Path(folder))
        run, scores = partial(job, folder, digits(folder)), {}
        for rule, method in STUDY.methods.items():
            _, lr = max((run(rule, lr, 0, tested=False), lr) for lr in method.tune["optimizer.lr"])
            scores[rule] = [run(rule, lr, seed + 1, tested=True) for seed in range(STUDY.seeds)]
    print(json.dumps(scores))
