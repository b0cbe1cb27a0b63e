"""Holds some layers still until a later era."""

from lightning import Callback, LightningModule, Trainer
from torch import nn

from eralab.callbacks.eras import Eras
from eralab.callbacks.history import find
from eralab.config.schema import Freeze
from eralab.errors import UsageError
from eralab.models.transfer import find_layer


class Freezing(Callback):
    """The optimizer holds the frozen weights from the start, and passes over them while they get no gradient."""

    def __init__(self, freeze: Freeze, network: nn.Module, eras: int) -> None:
        layers = nn.ModuleList(find_layer(network, name) for name in freeze.layers)
        self.weights = [weight for weight in layers.parameters() if weight.requires_grad]
        self.until = freeze.until_era
        if len(self.weights) == sum(weight.requires_grad for weight in network.parameters()):
            raise UsageError("freeze.layers names every layer with weights, so there is nothing to train.")
        if self.until and self.until >= eras:
            raise UsageError(f"freeze.until_era={self.until}, but the schedule's last era is {eras - 1}.")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        eras = find(trainer, Eras)
        thawed = bool(self.until and eras and eras.state.era >= self.until)
        for weight in self.weights:
            weight.requires_grad_(thawed)
            weight.grad = None
        # Batch norm's statistics are frozen too. It is found by its weights, since DDP may have replaced the module.
        held = set(map(id, self.weights))
        for module in pl_module.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm) and id(module.weight) in held:
                module.train(thawed)
