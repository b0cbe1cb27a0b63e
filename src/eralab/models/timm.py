"""A model of the timm library. It resizes and normalises its own input, so checkpoints and exports do too."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from eralab.arguments import Count
from eralab.errors import RunError, require, suggest
from eralab.models.block import output_shape
from eralab.models.cpu import channels_last
from eralab.models.geometry import Shape, show


class Timm(nn.Module):
    """`body` gives features, and `head` class scores. Inputs arrive as (raw - mean) / std, with raw up to `peak`."""

    scale: Tensor
    offset: Tensor

    def __init__(
        self,
        name: str,
        input_shape: Shape,
        num_classes: int,
        mean: Sequence[float],
        std: Sequence[float],
        peak: float,
        pretrained: bool = False,
        size: Count | None = None,
        **options: Any,
    ) -> None:
        """`options` go to timm.create_model, as drop_path_rate does."""
        super().__init__()
        if places := [key for key in options if re.search("^pretrained_cfg|checkpoint|cache_dir", key)]:
            raise ValueError(f"{places[0]} would make every use of this run read other files. Use init_from.")
        if taken := options.keys() & {"img_size", "in_chans", "features_only"}:
            raise ValueError(f"{min(taken)} follows from the data and model.size, so leave it out.")
        own = _settings(name)
        if len(input_shape) != 3 or input_shape[0] not in (1, own.input_size[0]):
            raise ValueError(f"{name} takes grey or colour images, but these samples are {show(input_shape)}.")
        import timm

        self.size = self.input_size(name, size)
        try:
            resized: dict[str, Any] = {"img_size": self.size} if size and own.fixed_input_size else {}
            self.body = timm.create_model(name, pretrained=pretrained, num_classes=0, **resized | options)
        except OSError as error:
            raise RunError(f"Cannot download the weights of {name}: {error}") from None
        except (AssertionError, KeyError) as error:  # how timm refuses an option's value
            raise ValueError(f"timm cannot build {name} with {options}: {error!r}") from error
        self.head = nn.Linear(output_shape(self.body, (own.input_size[0], *self.size))[0], num_classes)

        white = 1.0 if peak <= 1 else max(peak, 255.0)
        ours, theirs = (torch.tensor(pair).view(2, -1, 1, 1) for pair in ([mean, std], [own.mean, own.std]))
        self.register_buffer("scale", ours[1] / white / theirs[1], persistent=False)
        self.register_buffer("offset", (ours[0] / white - theirs[0]) / theirs[1], persistent=False)

    @staticmethod
    def input_size(name: str, size: Count | None = None, **_: object) -> Shape:
        """A model with this method has photos decoded at its size."""
        return (size, size) if size else tuple(_settings(name).input_size[1:])

    @staticmethod
    def framing(name: str, pretrained: bool = False, **_: object) -> dict[str, Any] | None:
        """A model with this method has photos cropped and resized as it was in its pretraining."""
        own = _settings(name)
        crops = pretrained and own.crop_mode == "center"  # the others were evaluated on whole photos
        return {"crop": own.crop_pct, "interpolation": own.interpolation} if crops else None

    def parameter_stages(self) -> list[list[nn.Parameter]]:
        """For a layer-wise decay: timm's own blocks, and then the head."""
        from timm.models import group_parameters

        matcher = self.body.group_matcher(coarse=False)  # type: ignore[operator]
        stages = group_parameters(self.body, matcher, return_values=True)
        return [*(stages[depth] for depth in sorted(stages)), list(self.head.parameters())]

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            x = functional.interpolate(x, self.size, mode="bilinear", antialias=max(x.shape[2:]) > max(self.size))
        x = channels_last(x * self.scale + self.offset)
        scores: Tensor = self.head(self.body(x))
        return scores


def _settings(name: str) -> Any:
    require("timm", "timm")
    import timm

    # Only timm's own names: one like hf-hub:... would reach the network whenever the run is opened.
    if not timm.is_model(name):
        raise ValueError(f"timm has no model {name}. {suggest(name, timm.list_models())[:200]}")
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:  # an unknown tag after the dot
        raise ValueError(str(error)) from None
