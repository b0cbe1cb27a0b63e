"""Small data sets, and the kinds of code that a researcher plugs in."""

import os
import random
import signal
import time
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import lightning
import numpy as np
import torch
import torchmetrics
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader, TensorDataset, random_split

from eralab.callbacks.history import find
from eralab.callbacks.signals import StopOnSignal
from eralab.classifier import Classifier
from eralab.data import Dataset, Split


def noisy_patterns(count, shape, classes, noise, seed):
    patterns = torch.rand(classes, *shape, generator=torch.Generator().manual_seed(0))
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % classes
    inputs = patterns[labels] + noise * torch.randn(count, *shape, generator=generator)
    return (64 + 128 * inputs).clamp(0, 255).byte(), labels


def blobs(train=96, held=101, shape=(1, 8, 8), classes=3, noise=0.8):
    seed = int(os.getenv("TOY_DATA_VERSION", "0"))
    splits = {"train": train, "val": held, "test": held}
    made = {
        name: Split(*noisy_patterns(count, shape, classes, noise, seed + index + 1))
        for index, (name, count) in enumerate(splits.items())
    }
    return Dataset(**made, classes=[f"class {index}" for index in range(classes)])


def counted(**options):
    with Path("loads").open("a") as file:
        file.write(f"{os.getpid()}\n")
    return blobs(**options)


def xor():
    split = Split(torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0])
    return Dataset(train=split, val=split, test=split, classes=["same", "different"])


class Loaders(lightning.LightningDataModule):
    classes = ("a", "b", "c")

    def __init__(self, batch_size):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        inputs, labels = noisy_patterns(150, (1, 8, 8), 3, 0.3, 1)
        self.parts = random_split(TensorDataset(inputs, labels), [96, 27, 27])

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0] / 128 - 1, batch[1]

    def train_dataloader(self):
        return DataLoader(self.parts[0], self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.parts[1], self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.parts[2], self.batch_size)


class Plain(nn.Module):
    def __init__(self, num_classes, width: int = 8):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Linear(width, num_classes)

    def forward(self, x):
        return self.head(self.body(x))


class Convolving(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)
        )
        self[4].register_forward_pre_hook(lambda _, inputs: LAYOUTS.add(inputs[0].stride(1)))


LAYOUTS = set()  # the strides between channels that Convolving has seen


class Chatty(Classifier):
    def __init__(self, scale: float = 1.0, **options):
        super().__init__(**options)
        self.save_hyperparameters(ignore=["network", "make_optimizer"])
        self.scale = scale

    def training_step(self, batch, batch_idx):
        self.log("train/scale", self.scale, on_step=False, on_epoch=True)
        return self.scale * super().training_step(batch, batch_idx)


class Watch(lightning.Callback):
    """Keeps what the latest run in this process did."""

    latest = None
    epoch_attributes = ()

    def __init__(self):
        Watch.latest = self
        self.rates, self.batches, self.val_batches, self.starts, self.ends = [], [], [], [], []

    def on_before_optimizer_step(self, trainer, pl_module, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.batches.append(batch)
        if batch_idx == 0:
            self.starts.append(deepcopy((pl_module.state_dict(), trainer.optimizers[0].state_dict()["state"])))

    def on_validation_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.val_batches.append(batch)

    def on_train_epoch_end(self, trainer, pl_module):
        self.ends.append(deepcopy((pl_module.state_dict(), trainer.optimizers[0].state_dict()["state"])))


class Spoil(lightning.Callback):
    """Multiplies the output layer at the end of some epochs: by 0 for a bad epoch, or by NaN."""

    def __init__(self, epochs, factor: str = "zero"):
        self.epochs, self.factor = epochs, {"zero": 0.0, "spoilt": float("nan")}[factor]

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if trainer.current_epoch in self.epochs and trainer.is_last_batch:
            for network in {pl_module.network, pl_module.scored}:
                network.layers.out.operation.weight.data *= self.factor


class Trip(lightning.Callback):
    """In the middle of an epoch, once for each run folder: fail, signal itself, or wait to be signalled."""

    def __init__(self, epoch, action="fail", rank=0, only=""):
        self.epoch, self.action, self.rank, self.only = epoch, action, rank, only

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        marker = Path(trainer.default_root_dir) / "tripped"
        if (trainer.current_epoch, batch_idx, trainer.global_rank) != (self.epoch, 2, self.rank) or marker.exists():
            return
        if not marker.parent.name.endswith(self.only):
            return
        marker.with_suffix(".new").write_text(str(os.getpid()))
        marker.with_suffix(".new").rename(marker)
        if self.action == "fail":
            raise ZeroDivisionError("a bug in the researcher's code")
        if self.action == "wait":
            deadline = time.monotonic() + 120
            while not marker.with_name("released").exists() and time.monotonic() < deadline:
                time.sleep(0.02)
        elif self.action == "await_signal":
            signals, deadline = find(trainer, StopOnSignal).signals, time.monotonic() + 120
            while not signals.received and time.monotonic() < deadline:
                time.sleep(0.02)
        elif self.action != "nothing":
            os.kill(os.getpid(), signal.Signals[self.action])


class ForbidWaits(lightning.Callback):
    """Makes CUDA raise if the host waits for it between an epoch's first batch and its last."""

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        torch.cuda.set_sync_debug_mode("default" if trainer.is_last_batch else "error")


class ForbidReads(lightning.Callback):
    """Fails on what would make the host wait for a GPU, from a step's first hook to the next step's."""

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            assert operation.overloadpacket.__name__ not in ("_local_scalar_dense", "nonzero", "equal"), operation
            return operation(*args, **kwargs or {})

    def __init__(self):
        self.watching = ExitStack()

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.watching.close()
        if batch_idx in (1, 2):
            self.watching.enter_context(self.Mode())

    def on_exception(self, *_):
        self.watching.close()


class Negating(Classifier):
    def forward(self, inputs):
        return -super().forward(inputs)


class Linger(lightning.Callback):
    """Keeps the first rank busy after the others are done, as a report does."""

    def __init__(self, seconds):
        self.seconds = seconds

    def on_run_end(self, *_):
        time.sleep(self.seconds)


class Gathering(Classifier):
    """Gathers over an epoch in each usual way, draws from every generator, and changes its weights between epochs."""

    def __init__(self, unsafe=False, **options):
        super().__init__(**options)
        self.unsafe, self.mean = unsafe, torchmetrics.MeanMetric()

    def on_train_epoch_start(self):
        self.factor = 1 + self.current_epoch
        for weight in self.parameters():
            weight.data += 0.01 * torch.randn_like(weight)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["kept"] = self.kept

    def training_step(self, batch, batch_idx):
        self.kept = Path() if self.unsafe and not self.trainer.is_last_batch else None
        if batch_idx == 0:
            self.log("rare", self.factor / 4, on_step=False, on_epoch=True)
        loss = super().training_step(batch, batch_idx) * self.factor * (1 + random.random() + np.random.rand())
        self.mean(loss)
        self.log("metric", self.mean, on_step=False, on_epoch=True)
        self.log("both", loss, on_step=True, on_epoch=True)
        self.log("largest", loss, on_step=False, on_epoch=True, reduce_fx="max")
        self.log("by_step", loss)
        return loss


class Shuffled:
    """A loader with a state of its own."""

    def __init__(self, batches):
        self.batches, self.left, self.loaded = batches, [], []

    def __len__(self):
        return len(self.batches)

    def __iter__(self):
        self.left, self.loaded = self.loaded or torch.randperm(len(self)).tolist(), []
        while self.left:
            yield self.batches[self.left.pop()]

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.loaded = state["left"]


class Resumable(Loaders):
    def train_dataloader(self):
        return Shuffled(list(DataLoader(self.parts[0], self.batch_size)))


class TwoFaced(Plain):
    def forward(self, x):
        return super().forward(x) * (2 if torch.compiler.is_compiling() else 1)


def lopsided(classes=3, absent=None, held=101):
    """Each class has about half the samples of the one before. The `absent` one is not in validation or the test."""
    made = {}
    for seed, (name, count) in enumerate({"train": 120, "val": held, "test": held}.items()):
        inputs, labels = noisy_patterns(8 * count, (1, 8, 8), classes, 2, seed + 1)
        kept = torch.rand(len(labels), generator=torch.Generator().manual_seed(seed)) < 0.6**labels
        kept &= labels != (-1 if absent is None or name == "train" else absent)
        made[name] = Split(inputs[kept][:count], labels[kept][:count])
    return Dataset(**made, classes=[f"class {index}" for index in range(classes)])


class Guarded(Loaders):
    """Notes in the run's folder that the test set was asked for."""

    def test_dataloader(self):
        Path(self.trainer.default_root_dir, "tested").touch()
        return super().test_dataloader()


class FailInTest(lightning.Callback):
    def on_test_start(self, trainer, pl_module):
        raise ZeroDivisionError("a bug in the researcher's code")


class FailInValidation(lightning.Callback):
    on_validation_start = FailInTest.on_test_start


def tested_on_one_class():
    whole = blobs(classes=2)
    return replace(whole, test=whole.test.subset(whole.test.labels == 0))


class CountingBody(nn.Module):
    """Its body is the same for every seed, as a pretrained one is, and counts the samples of real batches."""

    seen = 0

    def __init__(self, num_classes):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Flatten(), nn.Linear(64, 64, bias=False)), nn.Linear(64, num_classes)
        nn.init.eye_(self.body[1].weight)
        self.body[1].register_forward_pre_hook(self.count)

    @staticmethod
    def count(_, inputs):
        CountingBody.seen += len(inputs[0]) if len(inputs[0]) > 2 else 0

    def forward(self, x):
        return self.head(self.body(x))
