"""Code as it is written for plain Lightning and Hydra. Only the Classifier subclasses know of eralab."""

import json
import os
from pathlib import Path

import lightning
import numpy as np
import torch
import torchmetrics
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback as HydraCallback
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from eralab.classifier import Classifier

from toys import noisy_patterns


def note(text):
    with Path("notes").open("a") as file:
        file.write(f"{text}\n")


class Regressor(lightning.LightningModule):
    """Predicts the label as a number."""

    def __init__(self, lr: int = 0.01, plateau=False, seed=None):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1))
        self.error = torchmetrics.MeanAbsoluteError()

    def training_step(self, batch, batch_idx):
        loss = functional.mse_loss(self.net(batch[0])[:, 0], batch[1].float())
        self.log("train_loss", loss)
        self.log("batch", float(batch_idx))
        return loss

    def validation_step(self, batch, batch_idx):
        self.error(self.net(batch[0])[:, 0], batch[1].float())
        self.log("val/mae", self.error)

    def test_step(self, batch, batch_idx):
        self.log("test/mae", functional.l1_loss(self.net(batch[0])[:, 0], batch[1].float()))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
        if not self.hparams.plateau:
            return optimizer
        # No epoch improves by this much, so each one lowers the rate.
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val/mae"}}


class Autoencoder(lightning.LightningModule):
    def __init__(self, encoder, optimizer, shape=None):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.encoder, self.decoder = encoder, nn.Linear(encoder.out_features, shape.pixels if shape else 64)

    def _loss(self, batch):
        pixels = batch[0].flatten(1)
        return functional.mse_loss(self.decoder(self.encoder(pixels)), pixels)

    def training_step(self, batch, batch_idx):
        return self._loss(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self._loss(batch))

    def configure_optimizers(self):
        return self.hparams.optimizer(self.parameters())


class TwoOptimizers(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.first, self.second = nn.Linear(64, 3), nn.Linear(64, 3)

    def training_step(self, batch, batch_idx):
        for net, optimizer in zip((self.first, self.second), self.optimizers(), strict=True):
            optimizer.zero_grad()
            self.manual_backward(functional.cross_entropy(net(batch[0].flatten(1)), batch[1]))
            optimizer.step()

    def validation_step(self, batch, batch_idx):
        for name, net in {"val/acc": self.first, "val/second_acc": self.second}.items():
            self.log(name, (net(batch[0].flatten(1)).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.Adam(self.first.parameters(), 0.03), torch.optim.SGD(self.second.parameters(), 0.1)


class SelfFed(Regressor):
    def train_dataloader(self):
        return DataLoader(Samples(40), 8)


class Hoarder(Regressor):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["kept"] = Path() if self.hparams.seed else np.float64(0.5)


class Negated(Classifier):
    """Its network learns to score the right class lowest."""

    def forward(self, inputs):
        return -self.network(inputs)


class OwnSteps(Classifier):
    def validation_step(self, batch, batch_idx):
        self.log("val/margin", self(batch[0]).std())

    def test_step(self, batch, batch_idx):
        self.log("test/loss", 7.0)

    def predict_step(self, batch, batch_idx):
        return self(batch[0]).roll(1, 1)


class Manual(Classifier):
    def __init__(self, **options):
        super().__init__(**options)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(self.loss(self(batch[0]), batch[1]))
        optimizer.step()


class Talker(Classifier):
    def training_step(self, batch, batch_idx):
        self.log("train/batch", float(batch_idx))
        if self.global_step == 0:
            self.logger.log_metrics({"direct": 5.0}, step=0)
        return super().training_step(batch, batch_idx)


class Samples(Dataset):
    """Each read adds noise from the generator of whichever process reads it."""

    classes = ("a", "b", "c")

    def __init__(self, count=150, form="tuple", noted=False):
        inputs, self.labels = noisy_patterns(count, (1, 8, 8), 3, 0.3, 1)
        self.inputs, self.form, self.noted = inputs / 128 - 1, form, noted

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        if self.noted and torch.utils.data.get_worker_info():
            note("worker")
        x, y = self.inputs[index] + 0.01 * torch.randn(1, 8, 8), self.labels[index]
        return {"tuple": (x, y), "indexed": (x, y, index), "dict": {"id": index, "label": y, "image": x}}[self.form]


class Stream(IterableDataset):
    def __iter__(self):
        samples = Samples(64)
        return (samples[index] for index in torch.randperm(64).tolist())


class Module(lightning.LightningDataModule):
    """It has no test loader."""

    def __init__(self, batch_size, form="tuple", workers=0, stream=False, generator=False, shuffle=True):
        super().__init__()
        self.save_hyperparameters()
        self.starts = 0

    def prepare_data(self):
        note("prepare")

    def setup(self, stage):
        note(f"setup {stage} of {self.trainer.world_size}")
        self.samples = Samples(96, self.hparams.form)

    def teardown(self, stage):
        note(f"teardown after {self.starts + 1} starts")

    def state_dict(self):
        return {"starts": self.starts + 1}

    def load_state_dict(self, state_dict):
        self.starts = state_dict["starts"]

    def train_dataloader(self):
        options = self.hparams
        if options.stream:
            return DataLoader(Stream(), options.batch_size)
        generator = torch.Generator().manual_seed(5) if options.generator else None
        return DataLoader(
            self.samples, options.batch_size, shuffle=options.shuffle, num_workers=options.workers, generator=generator
        )

    def val_dataloader(self):
        if self.hparams.form != "tuple":
            return DataLoader(Samples(27, self.hparams.form), 16)
        samples = Samples(27)
        return DataLoader(TensorDataset(samples.inputs, samples.labels), 16)


class Surroundings(lightning.Callback):
    def __init__(self, folder=None):
        self.folder = folder

    def on_train_start(self, trainer, pl_module):
        seen = {"cwd": str(Path.cwd()), "env": os.getenv("GREETING"), "folder": self.folder}
        Path(HydraConfig.get().runtime.output_dir, "seen.json").write_text(json.dumps(seen))


class Returns(HydraCallback):
    def on_job_end(self, config, job_return, **kwargs):
        note(job_return.return_value)


class Late(Regressor):
    def setup(self, stage):
        self.net = nn.Sequential(nn.Flatten(), nn.Linear(64, 1))


class OwnDefault(Regressor):
    def __init__(self, optimizer=torch.optim.Adam):
        super().__init__()
        self.make = optimizer

    def configure_optimizers(self):
        return self.make(self.parameters(), lr=0.02)


class Flipped(Classifier):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        return -batch[0], batch[1]


class Blind(lightning.Callback):
    """Has a state, by which it changes the weights for the test."""

    def __init__(self):
        self.epoch = None

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state_dict):
        self.epoch = state_dict["epoch"]

    def on_train_epoch_start(self, trainer, pl_module):
        self.epoch = trainer.current_epoch

    def on_test_start(self, trainer, pl_module):
        pl_module.network.layers.out.operation.weight.data *= self.epoch + 1


class Halve(lightning.Callback):
    def on_train_epoch_end(self, trainer, pl_module):
        trainer.optimizers[0].param_groups[0]["lr"] /= 2
        note(trainer.checkpoint_callback.best_model_path)


class SplitEarly(lightning.LightningDataModule):
    def __init__(self, batch_size, shuffle=False, key=None):
        super().__init__()
        note(f"{shuffle} {key}")
        self.batch_size = batch_size
        samples = Samples()
        self.parts = torch.utils.data.random_split(TensorDataset(samples.inputs, samples.labels), [90, 30, 30])

    def train_dataloader(self):
        return DataLoader(self.parts[0], self.batch_size)

    def val_dataloader(self):
        return [DataLoader(part, 16) for part in self.parts[1:]]

    test_dataloader = val_dataloader
