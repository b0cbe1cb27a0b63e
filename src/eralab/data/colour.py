"""Changes of colour to a batch of images from 0 to 1. Each sample has its own `amount`, and 0 changes nothing."""

import torch
from torch import Tensor
from torch.nn import functional


def brighten(images: Tensor, amount: Tensor) -> Tensor:
    return _away_from(images.new_zeros(()), images, amount)


def add_contrast(images: Tensor, amount: Tensor) -> Tensor:
    return _away_from(_grey(images).mean((2, 3), keepdim=True), images, amount)


def saturate(images: Tensor, amount: Tensor) -> Tensor:
    return _away_from(_grey(images), images, amount)


def sharpen(images: Tensor, amount: Tensor) -> Tensor:
    return _away_from(functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False), images, amount)


def posterize(images: Tensor, amount: Tensor) -> Tensor:
    """An amount of 1 leaves four bits of eight."""
    step = (4 * amount.abs()).round().exp2() / 255
    return torch.where(step > 1.5 / 255, (images / step + 1e-4).floor() * step, images)


def solarize(images: Tensor, amount: Tensor) -> Tensor:
    """Inverts that part of the range, from the top."""
    return torch.where(images > 1 - amount.abs(), 1 - images, images)


def stretch_contrast(images: Tensor, amount: Tensor) -> Tensor:
    """Any amount but 0 spreads each channel over the whole range."""
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where((amount != 0) & (high > low), (images - low) / (high - low), images)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def _away_from(base: Tensor, images: Tensor, amount: Tensor) -> Tensor:
    return torch.addcmul(images, images - base, amount).clamp_(0, 1)
