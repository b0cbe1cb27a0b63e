"""The stock baseline: MNIST in Lightning as people usually write it. It shares nothing with eralab but the files.

python benchmarks/stock.py lenet5 --epochs 3
"""

import argparse
import gzip
import itertools
import json
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchmetrics.classification import MulticlassAccuracy
from torchvision import datasets, transforms


class Maxout(nn.Module):
    def forward(self, x):
        return x.unflatten(1, (-1, 2)).max(2).values


def dense(activation, *sizes):
    hidden = [layer for a, b in itertools.pairwise(sizes) for layer in (nn.Linear(a, b), activation())]
    return [nn.Flatten(), *hidden, nn.Linear(sizes[-1], 10)]


NETWORKS = {
    "lenet5": lambda: nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.MaxPool2d(3), Maxout()),
        *(nn.Conv2d(10, 50, 3), nn.ReLU()),
        *dense(nn.ReLU, 1800, 1250, 1250),
    ),
    "mlp": lambda: nn.Sequential(*dense(nn.ReLU, 784, 800, 800)),
    "lenet5_classic": lambda: nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.Tanh(), nn.AvgPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.Tanh(), nn.AvgPool2d(2)),
        *dense(nn.Tanh, 400, 120, 84),
    ),
}


class Stock(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network
        self.accuracy = nn.ModuleDict(
            {f"{s}_acc": MulticlassAccuracy(10, average="micro") for s in ("train", "val", "test")}
        )

    def step(self, batch, split):
        inputs, labels = batch
        logits = self.network(inputs)
        loss = nn.functional.cross_entropy(logits, labels)
        accuracy = self.accuracy[f"{split}_acc"]
        accuracy(logits, labels)
        self.log(f"{split}/loss", loss, on_step=False, on_epoch=True)
        self.log(f"{split}/acc", accuracy, on_step=False, on_epoch=True)
        return loss

    def training_step(self, batch, batch_idx):
        return self.step(batch, "train")

    def validation_step(self, batch, batch_idx):
        self.step(batch, "val")

    def test_step(self, batch, batch_idx):
        self.step(batch, "test")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class Clock(lightning.Callback):
    """From one epoch's start to the next, so that validation and the checkpoint count."""

    def __init__(self):
        self.marks = []

    def on_train_epoch_start(self, trainer, pl_module):
        self.marks.append(time.perf_counter())

    on_train_end = on_train_epoch_start


def unpack_mnist(root):
    (root / "MNIST" / "raw").mkdir(parents=True)
    for file in Path(find_spec("eralab").origin).parent.glob("data/mnist_files/*.gz"):
        (root / "MNIST" / "raw" / file.stem).write_bytes(gzip.decompress(file.read_bytes()))


def job(model, epochs, batch_size, root):
    """Train and test one model. Return each epoch's seconds."""
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    digits = datasets.MNIST(root, transform=transform)
    clock = Clock()
    trainer = lightning.Trainer(
        max_epochs=epochs, devices=1, logger=CSVLogger(root), callbacks=[clock], enable_progress_bar=False
    )
    trainer.fit(
        Stock(NETWORKS[model]()),
        DataLoader(Subset(digits, range(50_000)), batch_size, shuffle=True),
        DataLoader(Subset(digits, range(50_000, 60_000)), batch_size),
    )
    test = DataLoader(datasets.MNIST(root, train=False, transform=transform), batch_size)
    trainer.test(dataloaders=test, ckpt_path="best", verbose=False)
    return [end - start for start, end in zip(clock.marks, clock.marks[1:], strict=False)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=NETWORKS)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=1, help="repeat in this process, as a sweep would")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        unpack_mnist(Path(folder))
        print(json.dumps([job(options.model, options.epochs, options.batch_size, folder) for _ in range(options.jobs)]))
