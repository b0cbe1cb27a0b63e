"""Random changes to a whole batch of images, drawn anew for each sample."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from eralab.arguments import Fraction, NonNegative, Positive, Probability, Whole


@dataclass(frozen=True)
class Augment:
    """Sizes are upper limits of uniform draws, in either direction. Uncovered pixels become 0."""

    shift: Whole = 0  # whole pixels
    rotation: NonNegative = 0.0  # degrees
    scale: Fraction = 0.0  # 0.1 zooms by 0.9 to 1.1
    shear: NonNegative = 0.0  # degrees
    elastic: NonNegative = 0.0  # the standard deviation of a smooth displacement, in pixels
    elastic_sigma: Positive = 4.0  # how smooth: the width of its Gaussian, in pixels
    flip: Probability = 0.0  # the chance of a left-right mirror
    erase: Probability = 0.0  # the chance of losing a rectangle, with sides 15% to 50% of the image's

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """`images` is floating point, of shape (samples, channels, height, width)."""
        if self.flip:
            images = torch.where(_uniform(images, generator, 1, 1, 1) < self.flip, images.flip(-1), images)
        if self.shift or self.rotation or self.scale or self.shear or self.elastic:
            images = self._warp(images, generator)
        if self.erase:
            erased = _uniform(images, generator, 1, 1) < self.erase
            rows, columns = (_band(images, generator, size) for size in images.shape[2:])
            images = images.masked_fill((erased & rows[:, :, None] & columns[:, None, :])[:, None], 0.0)
        return images

    def _warp(self, images: Tensor, generator: torch.Generator) -> Tensor:
        # One resampling for all the geometry, so that an image is blurred once. Each output pixel looks up its
        # source in pixels from the centre, which keeps angles true in an image that is not square.
        height, width = images.shape[2:]
        turn, zoom, slant, right, down = (2 * _uniform(images, generator, 5, 1, 1) - 1).unbind(1)
        x = torch.arange(width, device=images.device) - (width - 1) / 2 - (right * (self.shift + 0.499)).round()
        y = (
            torch.arange(height, device=images.device)[:, None]
            - (height - 1) / 2
            - (down * (self.shift + 0.499)).round()
        )
        turn, zoom = turn * math.radians(self.rotation), 1 + zoom * self.scale
        cos, sin = turn.cos() / zoom, turn.sin() / zoom
        x, y = cos * x + sin * y, cos * y - sin * x
        x = x + (slant * math.radians(self.shear)).tan() * y
        if self.elastic:
            noise = torch.randn(2, len(images), height, width, generator=generator, device=images.device)
            dx, dy = self.elastic * self._blur(height, images) @ noise @ self._blur(width, images).T
            x, y = x + dx, y + dy
        return functional.grid_sample(images, torch.stack([x * (2 / width), y * (2 / height)], -1), align_corners=False)

    def _blur(self, size: int, images: Tensor) -> Tensor:
        """A Gaussian blur along one axis, as a matrix whose rows have norm 1 so that noise keeps its variance."""
        places = torch.arange(size, device=images.device)
        # The floor keeps far tails from becoming denormal numbers, which are slow.
        weights = (-0.5 * ((places[:, None] - places) / self.elastic_sigma) ** 2).clamp(min=-30).exp()
        return functional.normalize(weights)


def _uniform(images: Tensor, generator: torch.Generator, *size: int) -> Tensor:
    return torch.rand(len(images), *size, generator=generator, device=images.device)


def _band(images: Tensor, generator: torch.Generator, size: int) -> Tensor:
    length, place = _uniform(images, generator, 2, 1).unbind(1)
    length = ((0.15 + 0.35 * length) * size).ceil()
    offsets = torch.arange(size, device=images.device) - (place * (size - length + 1)).floor()
    return (offsets >= 0) & (offsets < length)
