"""The network that training starts from: random, pretrained, or an earlier run's."""

from pathlib import Path

from torch import nn

from eralab.assembly import build_network
from eralab.config.schema import Config
from eralab.data.batches import Spec
from eralab.errors import UsageError
from eralab.models.geometry import show
from eralab.models.transfer import take_weights
from eralab.runs.checkpoints import read_best, read_checkpoint, scored_weights
from eralab.runs.folder import RunFolder


def starting_network(config: Config, spec: Spec, needed: bool, trusted: bool) -> tuple[nn.Module, list[str]]:
    """The network, and what to tell the user of it. Weights that are not `needed` are not fetched."""
    pretrained = needed and not config.init_from and bool(config.model.arguments.get("pretrained"))
    if pretrained and not trusted:
        raise UsageError("This run has no best epoch yet, so it would download its first weights. Add --trust.")
    network = build_network(config.model, spec, pretrained)
    if not (needed and config.init_from):
        return network, []

    path = Path(config.init_from)
    checkpoint = read_best(RunFolder(path)) if path.is_dir() else read_checkpoint(path)
    theirs = Spec(**checkpoint["eralab"]["data"])
    try:
        kept = take_weights(network, scored_weights(checkpoint), new_head=theirs.classes != spec.classes)
    except ValueError as error:
        model = checkpoint["eralab"]["config"]["groups"].get("model")
        raise UsageError(
            f"init_from={path} does not fit: {error}\nThat run had model={model} and {show(theirs.shape)} samples."
        ) from None
    new = dict.fromkeys(name.removeprefix("layers.").partition(".")[0] for name in kept)
    return network, [f"Weights from {path}" + (f", with new ones in {', '.join(new)}." if new else ".")]
