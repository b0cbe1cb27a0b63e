"""Bringing a photo or a scan of one character to the form of sets like MNIST: light on black, of one size, centred."""

from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]

WORKING_SIDE = 320
FAINTEST = 0.1  # ink must differ from its paper by this part of the paper's brightness
STROKE = 0.11  # the usual width of a stroke in MNIST, as a part of the character's size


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
    sides = np.percentile([_side(image > 32) for image in inked], [10, 50, 90])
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
    return bool(centred and 0.6 * form["box"] <= _side(image > 32) <= 1.2 * form["box"])


def bring_to_form(photo: Image.Image, size: tuple[int, ...], form: Form) -> Array | None:
    """A grey image of the given height and width, or None if the photo is blank."""
    from scipy import ndimage  # slow to import, and most inputs need none of this

    grey = photo.convert("L")
    grey.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.BOX)
    ink = _ink(np.asarray(grey, np.float32))
    if ink is None:
        return None

    # The largest stroke, and any others near it, such as the dot of an i. Specks and far marks are dirt.
    strokes, count = ndimage.label(ink > 0.3, np.ones((3, 3)))
    masses = ndimage.sum_labels(ink, strokes, range(1, count + 1))
    lines = np.array([_is_box_line(place, ink.shape) for place in ndimage.find_objects(strokes)])
    if masses[~lines].sum() > 0.2 * masses.max():  # or the line is all there is, and so a 1
        masses[lines] = 0
    main = strokes == 1 + masses.argmax()
    if _side(main) < 4:
        return None
    near = np.unique(strokes[ndimage.distance_transform_edt(~main) < 0.6 * _side(main)])
    kept = np.isin(strokes, [stroke for stroke in near if stroke and masses[stroke - 1] > 0.02 * masses.max()])
    ink = ink * ndimage.binary_dilation(kept, iterations=max(_side(kept) // 25, 1)) * (ink > 0.12)

    width = 2 * ink[kept].sum() / max((kept ^ ndimage.binary_erosion(kept)).sum(), 1)
    if width < 0.6 * (wanted := STROKE * _side(kept)):  # a pen's line, on a large photo, would shrink to nothing
        ink = np.pad(ink, int(wanted))
        ink = np.clip((wanted - width) / 2 + 1 - ndimage.distance_transform_edt(ink < 0.4), 0, 1)
    return _placed(ink.astype(np.float32), size, form["box"] / _side(ink > 0.25))


def _is_box_line(place: tuple[slice, ...], size: tuple[int, ...]) -> bool:
    """Whether a stroke is long, thin and along an edge, as what is left of a form's box is."""
    spans = [(part.start / whole, part.stop / whole) for part, whole in zip(place, size, strict=True)]
    return any(
        end - start > 0.6 and far - near < 0.12 and (far < 0.2 or near > 0.8)
        for (start, end), (near, far) in (spans, spans[::-1])
    )


def _ink(grey: Array) -> Array | None:
    """From 0 on paper to 1 on a stroke, whichever is the lighter and however uneven the light."""
    from scipy import ndimage

    coarse = np.asarray(Image.fromarray(grey).resize((32, 32), Image.Resampling.BOX))
    around = Image.fromarray(ndimage.median_filter(coarse, 25, mode="nearest")).resize(grey.shape[::-1])
    dark = ((grey - np.asarray(around)) ** 3).sum() < 0  # ink lies further from its surroundings than paper does
    smooth = ndimage.gaussian_filter(grey if dark else 255 - grey, max(grey.shape) / 400)
    # Closing fills in whatever is narrower than its window, and leaves the edges of shadows where they are.
    window = max(min(grey.shape) // 2, 3)
    paper = ndimage.grey_closing(np.pad(smooth, window, "edge"), window)[window:-window, window:-window]
    ink = (paper - smooth) / np.maximum(paper, 32)
    grain = np.median(ink)
    if (peak := ink.max()) - grain < max(FAINTEST, 2.5 * grain):
        return None
    return np.clip((ink - grain) / (np.percentile(ink[ink > (peak + grain) / 2], 75) - grain), 0, 1)  # type: ignore[no-any-return]


def _placed(ink: Array, size: tuple[int, ...], scale: float) -> Array:
    """Scaled, with its centre of mass in the middle."""
    reach = np.array(size) / scale  # of the result, in the photo's pixels
    margin = int(reach.max()) + 1
    top, left = margin + _off_centre(ink) + np.array(ink.shape) / 2 + 0.5 - reach / 2 - 0.5 / scale
    region = (left, top, left + reach[1], top + reach[0])
    small = np.asarray(
        Image.fromarray(np.pad(ink, margin)).resize((size[1], size[0]), Image.Resampling.BICUBIC, region)
    )
    return (255 * np.clip(small / small.max(), 0, 1)).round().astype(np.uint8)  # type: ignore[no-any-return]


def _side(mask: Array) -> int:
    return max(int(np.ptp(np.flatnonzero(mask.any(axis)))) + 1 for axis in (0, 1))


def _off_centre(image: Array) -> Array:
    """From the pixel at (height / 2, width / 2), on which MNIST is centred, to the centre of mass."""
    profiles = (image.sum(axis, dtype=np.float64) for axis in (1, 0))
    return np.array([np.average(np.arange(len(mass)), weights=mass) - len(mass) / 2 for mass in profiles])
