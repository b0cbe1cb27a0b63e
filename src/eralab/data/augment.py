"""Random changes to a whole batch of images, drawn anew for each sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from eralab.arguments import Count, Fraction, NonNegative, Positive, Probability, Whole
from eralab.data import colour

JITTER = (colour.brighten, colour.add_contrast, colour.saturate)
POLICY = (*JITTER, colour.sharpen, colour.posterize, colour.solarize, colour.stretch_contrast)
MOVES = 4  # the policy's other choices: a turn, a shear, and a shift each way. One more choice changes nothing


@dataclass(frozen=True)
class Draws:
    """Random numbers for a part of a batch: those that its samples would get in the whole."""

    generator: torch.Generator
    samples: int
    part: slice = slice(None)

    def uniform(self, *size: int) -> Tensor:
        return torch.rand(self.samples, *size, generator=self.generator, device=self.generator.device)[self.part]

    def displacements(self, *size: int) -> Tensor:
        """Normal noise for each of two axes."""
        noise = torch.randn(2, self.samples, *size, generator=self.generator, device=self.generator.device)
        return noise[:, self.part]


@dataclass(frozen=True)
class Augment:
    """Sizes are upper limits of uniform draws, in either direction."""

    shift: Whole = 0  # whole pixels
    rotation: NonNegative = 0.0  # degrees
    scale: Fraction = 0.0  # 0.1 zooms by 0.9 to 1.1
    shear: NonNegative = 0.0  # degrees
    elastic: NonNegative = 0.0  # the standard deviation of a smooth displacement, in pixels
    elastic_sigma: Positive = 4.0  # how smooth: the width of its Gaussian, in pixels
    flip: Probability | Literal["alternate"] = 0.0  # the chance of a left-right mirror, or one in every other epoch
    erase: Probability = 0.0  # the chance of losing a rectangle, with sides 15% to 50% of the image's
    crop: Fraction = 0.0  # a random resized crop that loses up to this part of the area
    jitter: Fraction = 0.0  # 0.4 scales brightness, contrast and saturation by 0.6 to 1.4
    policy: Probability = 0.0  # the strength of two changes, drawn as in RandAugment (Cubuk et al., 2020)
    fill: Literal["zeros", "reflect"] = "zeros"  # for the pixels that a move uncovers
    sizes: Sequence[Count] = ()  # shorter sides to grow through, since small images make the first epochs cheap

    def __call__(
        self,
        images: Tensor,
        draws: Draws,
        white: float = 255.0,
        epoch: int = 0,
        rows: Tensor | None = None,
    ) -> Tensor:
        """`images` is floating point: (samples, channels, height, width). `rows` numbers them in their split."""
        if self.flip:
            images = torch.where(self._mirrored(images, draws, epoch, rows), images.flip(-1), images)
        drawn = self._draw_policy(draws) if self.policy else None
        if self.jitter or self.policy:  # first, so that uncovered pixels stay 0
            images = self._recolour(images / white, draws, drawn) * white
        if self.shift or self.rotation or self.scale or self.shear or self.elastic or self.crop or self.policy:
            images = self._warp(images, draws, None if drawn is None else drawn[:, len(POLICY) :, 0])
        if self.erase:
            erased = draws.uniform(1, 1) < self.erase
            down, across = (_band(images, draws, size) for size in images.shape[2:])
            images = images.masked_fill((erased & down[:, :, None] & across[:, None, :])[:, None], 0.0)
        return images

    def shrunk(self, images: Tensor, epoch: int, epochs: int) -> Tensor:
        """Each of `sizes`, and then the full size, has an equal share of the epochs. The last epoch is always full."""
        if epoch + 1 >= epochs or (stage := epoch * (len(self.sizes) + 1) // epochs) >= len(self.sizes):
            return images
        size = resized(images.shape[2:], self.sizes[stage])
        return functional.interpolate(images, size, mode="bilinear", antialias=True)

    def _mirrored(self, images: Tensor, draws: Draws, epoch: int, rows: Tensor | None) -> Tensor:
        if self.flip != "alternate":
            return draws.uniform(1, 1, 1) < self.flip
        # Two epochs then show each image both ways, where chance would repeat half of them (Jordan, 2024).
        rows = torch.arange(len(images)) if rows is None else rows
        return ((rows.to(images.device, non_blocking=images.is_cuda) + epoch) % 2 == 1).view(-1, 1, 1, 1)

    def _draw_policy(self, draws: Draws) -> Tensor:
        """For each sample and change, an amount: the policy's strength, of either sign, for two, and else 0."""
        luck, signs = draws.uniform(2, len(POLICY) + MOVES + 1).unbind(1)
        chosen = luck >= luck.topk(2).values[:, 1:]
        return (chosen * torch.where(signs < 0.5, -self.policy, self.policy))[:, :-1, None, None, None]

    def _recolour(self, images: Tensor, draws: Draws, drawn: Tensor | None) -> Tensor:
        for change in JITTER if self.jitter else ():
            images = change(images, self.jitter * (2 * draws.uniform(1, 1, 1) - 1))
        for change, amount in zip(POLICY, drawn.unbind(1), strict=False) if drawn is not None else ():
            images = change(images, amount)
        return images

    def _warp(self, images: Tensor, draws: Draws, moves: Tensor | None) -> Tensor:
        # One resampling for all the geometry, so that an image is blurred once. Each output pixel looks up its
        # source in pixels from the centre, which keeps angles true in an image that is not square.
        height, width = images.shape[2:]
        turn, zoom, slant, right, down = (2 * draws.uniform(5, 1, 1) - 1).unbind(1)
        x = torch.arange(width, device=images.device) - (width - 1) / 2 - (right * (self.shift + 0.499)).round()
        y = (
            torch.arange(height, device=images.device)[:, None]
            - (height - 1) / 2
            - (down * (self.shift + 0.499)).round()
        )
        turn, slant = turn * math.radians(self.rotation), slant * math.radians(self.shear)
        zoom = 1 + zoom * self.scale
        if moves is not None:  # RandAugment's limits: 30 degrees, a shear of 0.3, and 45% of the side
            turn, slant = turn + moves[:, 0] * math.radians(30), slant + (moves[:, 1] * 0.3).atan()
            x, y = x - moves[:, 2] * 0.45 * width, y - moves[:, 3] * 0.45 * height
        cos, sin = turn.cos() / zoom, turn.sin() / zoom
        x, y = cos * x + sin * y, cos * y - sin * x
        x = x + slant.tan() * y
        if self.elastic:
            noise = draws.displacements(height, width)
            dx, dy = self.elastic * self._blur(height, images) @ noise @ self._blur(width, images).T
            x, y = x + dx, y + dy
        if self.crop:
            area, shape, across, up = draws.uniform(4, 1, 1).unbind(1)
            area, shape = 1 - self.crop * area, (4 / 3) ** (2 * shape - 1)
            shape = shape.clamp(area, 1 / area)  # so that it fits inside
            wide, high = (area * shape).sqrt(), (area / shape).sqrt()
            # The crop stays between the outermost pixels' centres, or black would bleed into its edge.
            x, y = (
                x * wide + (across - 0.5) * (1 - wide) * (width - 1),
                y * high + (up - 0.5) * (1 - high) * (height - 1),
            )
        grid = torch.stack([x * (2 / width), y * (2 / height)], -1)
        padding = "reflection" if self.fill == "reflect" else "zeros"
        return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)

    def _blur(self, size: int, images: Tensor) -> Tensor:
        """A Gaussian blur along one axis, as a matrix whose rows have norm 1 so that noise keeps its variance."""
        places = torch.arange(size, device=images.device)
        # The floor keeps far tails from becoming denormal numbers, which are slow.
        weights = (-0.5 * ((places[:, None] - places) / self.elastic_sigma) ** 2).clamp(min=-30).exp()
        return functional.normalize(weights)


def resized(sides: Sequence[int], shorter: int) -> list[int]:
    return [round(side * shorter / min(sides)) for side in sides]


def _band(images: Tensor, draws: Draws, size: int) -> Tensor:
    length, place = draws.uniform(2, 1).unbind(1)
    length = ((0.15 + 0.35 * length) * size).ceil()
    offsets = torch.arange(size, device=images.device) - (place * (size - length + 1)).floor()
    return (offsets >= 0) & (offsets < length)
