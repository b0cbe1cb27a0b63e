"""The form of sets like MNIST: light on black, of one size, centred."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]

WORKING_SIDE = 320


class Form(TypedDict):
    """In pixels."""

    box: float  # the usual longer side of the ink
    slack: float  # how far from the middle the centre of mass can be


def measure_form(samples: Array, known: bool | None) -> Form | None:
    """None unless the samples are characters. If that is not `known`: are they sparse, bright, alike in size?"""
    if known is False or samples.dtype != np.uint8 or samples.ndim != 4 or samples.shape[1] != 1:
        return None
    inked = [image for image in samples[:, 0] if image.max() > 127]
    if not inked:
        return None
    sides = np.percentile([side(image > 32) for image in inked], [10, 50, 90])
    sparse = (samples == 0).mean() > 0.6 and len(inked) > 0.98 * len(samples)
    if not known and not (sparse and sides[0] > 0.8 * sides[2] and sides[1] > max(samples.shape[2:]) / 2):
        return None
    offsets = [np.abs(_off_centre(image)).max() for image in inked]
    return {"box": float(sides[1]), "slack": float(max(offsets)) + 1}


def has_form(image: Array, form: Form) -> bool:
    """Whether a grey image of the data's size could be one of its samples."""
    if np.percentile(image, 40) > 16 or image.max() <= 127:
        return False
    centred = np.abs(_off_centre(np.where(image > 16, image, 0))).max() <= form["slack"]
    return bool(centred and 0.6 * form["box"] <= side(image > 32) <= 1.2 * form["box"])


def placed(ink: Array, size: tuple[int, ...], scale: float) -> Array:
    """Scaled, with its centre of mass in the middle."""
    reach = np.array(size) / scale  # of the result, in the photo's pixels
    margin = int(reach.max()) + 1
    top, left = margin + _off_centre(ink) + np.array(ink.shape) / 2 + 0.5 - reach / 2 - 0.5 / scale
    region = (left, top, left + reach[1], top + reach[0])
    small = np.asarray(
        Image.fromarray(np.pad(ink, margin)).resize((size[1], size[0]), Image.Resampling.BICUBIC, region)
    )
    return (255 * np.clip(small / small.max(), 0, 1)).round().astype(np.uint8)  # type: ignore[no-any-return]


def side(mask: Array) -> int:
    """The longer side of the box around a mask."""
    return max(int(np.ptp(np.flatnonzero(mask.any(axis)))) + 1 for axis in (0, 1))


def _off_centre(image: Array) -> Array:
    """From the pixel at (height / 2, width / 2), on which MNIST is centred, to the centre of mass."""
    profiles = (image.sum(axis, dtype=np.float64) for axis in (1, 0))
    return np.array([np.average(np.arange(len(mass)), weights=mass) - len(mass) / 2 for mass in profiles])
