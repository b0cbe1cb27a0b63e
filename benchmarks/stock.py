"""The stock baseline: MNIST in Lightning as people usually write it. It shares nothing with eralab but the files.

python benchmarks/stock.py lenet5 --epochs 3
"""

import argparse
import gzip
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

from stock_networks import LAYERS, build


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


def digits(root):
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    train, test = (datasets.MNIST(root, train, transform) for train in (True, False))
    return Subset(train, range(50_000)), Subset(train, range(50_000, 60_000)), test


def image_folders(root):
    transform = transforms.Compose([transforms.Grayscale(), transforms.ToTensor(), transforms.Normalize(0.13, 0.31)])
    return [datasets.ImageFolder(root / split, transform) for split in ("train", "val", "test")]


def job(options, root):
    """Train and test one model. Return each epoch's seconds."""
    train, val, test = image_folders(options.images) if options.images else digits(root)
    clock, size = Clock(), options.batch_size
    workers = {"num_workers": 4, "pin_memory": True, "persistent_workers": True} if torch.cuda.is_available() else {}
    trainer = lightning.Trainer(
        max_epochs=options.epochs, devices=1, logger=CSVLogger(root), callbacks=[clock], enable_progress_bar=False
    )
    module = Stock(build(options.model))
    trainer.fit(module, DataLoader(train, size, shuffle=True, **workers), DataLoader(val, size, **workers))
    trainer.test(dataloaders=DataLoader(test, size, **workers), ckpt_path="best", verbose=False)
    return [end - start for start, end in zip(clock.marks, clock.marks[1:], strict=False)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*LAYERS, "timm"])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=500)
    parser.add_argument("--jobs", type=int, default=1, help="repeat in this process, as a sweep would")
    parser.add_argument("--images", type=Path, help="train, val and test folders, in place of MNIST")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        unpack_mnist(Path(folder))
        print(json.dumps([job(options, folder) for _ in range(options.jobs)]))
