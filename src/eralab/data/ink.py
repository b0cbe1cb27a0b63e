"""Finding one character's strokes in a photo or a scan, and bringing them to the form of the training data."""

import numpy as np
from PIL import Image
from scipy import ndimage

from eralab.data.handwriting import WORKING_SIDE, Array, Form, placed, side
from eralab.data.paper import FAINTEST, contrast_with_paper, without_desk, without_lines

STROKE = 0.11  # the usual width of a stroke in MNIST, as a part of the character's size


def bring_to_form(photo: Image.Image, size: tuple[int, ...], form: Form) -> Array | None:
    """A grey image of the given height and width, or None if the photo is blank."""
    small = photo.copy() if photo.mode == "RGB" else photo.convert("L")
    small.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.BOX)
    if max(small.size) < 64:  # or a stroke of one pixel could not be measured and thickened
        small = small.resize((3 * small.width, 3 * small.height), Image.Resampling.BICUBIC)
    if min(small.size) < 4 or (found := _find_ink(small)) is None:
        return None
    ink, kept = found
    width = 2 * ink[kept].sum() / max((kept ^ ndimage.binary_erosion(kept)).sum(), 1)
    if width < 0.6 * (wanted := STROKE * side(kept)):  # a pen's line, on a large photo, would shrink to nothing
        ink = np.pad(ink, int(wanted))
        ink = np.clip((wanted - width) / 2 + 1 - ndimage.distance_transform_edt(ink < 0.4), 0, 1)
    return placed(ink.astype(np.float32), size, form["box"] / side(ink > 0.25))


def _find_ink(photo: Image.Image) -> tuple[Array, Array] | None:
    """From 0 on paper to 1 on a stroke, and a mask of the character's strokes. None if the photo is blank."""
    contrast = contrast_with_paper(without_desk(np.atleast_3d(np.asarray(photo, np.float32))))
    if not (whole := _strokes(contrast)):
        return None
    unruled = _strokes(without_lines(contrast))
    if not unruled or side(unruled[1]) < 0.1 * side(whole[1]):  # there are only lines, and one upright line is a 1
        is_narrow = whole[1].any(0).sum() < 0.4 * whole[1].any(1).sum()
        return whole if is_narrow else None
    # In a tight crop, a character's own bar may run from edge to edge. What is left then fills the picture too.
    is_large = side(unruled[1]) > 0.6 * min(contrast.shape)
    return whole if _edges_reached(unruled[1]) + is_large >= 2 else unruled


def _strokes(contrast: Array) -> tuple[Array, Array] | None:
    """The largest stroke, and any others near it, such as the dot of an i. Specks and far marks are dirt."""
    middle = contrast[tuple(slice(length // 6, length - length // 6) for length in contrast.shape)]
    judged = middle if middle.max() > 0.3 * contrast.max() else contrast  # a desk or a binding may be darker than ink
    grain, peak = np.percentile(contrast, 35), judged.max()
    if peak - grain < max(FAINTEST, 3 * grain):
        return None
    ink = np.clip((contrast - grain) / (np.percentile(judged[judged > (peak + grain) / 2], 75) - grain), 0, 1)
    gap = 2 * (min(ink.shape) // 80) + 1  # that a dry pen may leave in a stroke
    strokes, count = ndimage.label(ndimage.maximum_filter(ink > 0.3, gap), np.ones((3, 3)))
    strokes *= ink > 0.3
    numbers, places = np.arange(1, count + 1), ndimage.find_objects(strokes)
    masses, peaks = ndimage.sum_labels(ink, strokes, numbers), ndimage.maximum(ink, strokes, numbers)
    marginal = np.array([_is_marginal(place, ink.shape) for place in places])
    if masses[~marginal].sum() > 0.1 * masses.max():  # or a line at the edge is all there is, and so a 1
        masses[marginal] = 0
    main = strokes == numbers[masses.argmax()]
    if side(main) < 4:
        return None
    near = ndimage.minimum(ndimage.distance_transform_edt(~main), strokes, numbers) < 0.4 * side(main)
    kept = np.isin(strokes, numbers[near & (masses > 0.04 * masses.max()) & (peaks > 0.6 * peaks[masses.argmax()])])
    return ink * ndimage.binary_dilation(kept, iterations=max(side(kept) // 25, 1)) * (ink > 0.12), kept


def _is_marginal(place: tuple[slice, ...], size: tuple[int, ...]) -> bool:
    """Whether a stroke lies in a thin strip along an edge, as a scan's border or what is left of a form's box does."""
    spans = [(part.start / whole, part.stop / whole) for part, whole in zip(place, size, strict=True)]
    return any(
        (end - start > 0.6 and far - near < 0.12 and (far < 0.2 or near > 0.8))
        or (min(size) > 40 and (far < 0.06 or near > 0.94))
        for (start, end), (near, far) in (spans, spans[::-1])
    )


def _edges_reached(mask: Array) -> int:
    margins = [max(length // 20, 1) for length in mask.shape]
    strips = mask[: margins[0]], mask[-margins[0] :], mask[:, : margins[1]], mask[:, -margins[1] :]
    return sum(bool(strip.any()) for strip in strips)
