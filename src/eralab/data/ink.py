"""Finding one character's ink in a photo or a scan, without its paper, shadows, ruled lines and dirt."""

import numpy as np
from PIL import Image
from scipy import ndimage

from eralab.data.handwriting import WORKING_SIDE, Array, Form, placed, side

STROKE = 0.11  # the usual width of a stroke in MNIST, as a part of the character's size
FAINTEST = 0.05  # ink must differ from its paper by this part of the paper's brightness
STEEPEST = 0.1  # the slope of a ruled line in a photo that was not held straight


def bring_to_form(photo: Image.Image, size: tuple[int, ...], form: Form) -> Array | None:
    """A grey image of the given height and width, or None if the photo is blank."""
    small = photo.copy() if photo.mode == "RGB" else photo.convert("L")
    small.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.BOX)
    if max(small.size) < 64:  # or a stroke of one pixel could not be measured and thickened
        small = small.resize((3 * small.width, 3 * small.height), Image.Resampling.BICUBIC)
    if (found := _find_ink(small)) is None:
        return None
    ink, kept = found
    width = 2 * ink[kept].sum() / max((kept ^ ndimage.binary_erosion(kept)).sum(), 1)
    if width < 0.6 * (wanted := STROKE * side(kept)):  # a pen's line, on a large photo, would shrink to nothing
        ink = np.pad(ink, int(wanted))
        ink = np.clip((wanted - width) / 2 + 1 - ndimage.distance_transform_edt(ink < 0.4), 0, 1)
    return placed(ink.astype(np.float32), size, form["box"] / side(ink > 0.25))


def _find_ink(photo: Image.Image) -> tuple[Array, Array] | None:
    """From 0 on paper to 1 on a stroke, and a mask of the character's strokes. None if the photo is blank."""
    contrast = _contrast(np.atleast_3d(np.asarray(photo, np.float32)))
    whole, unruled = _strokes(contrast), _strokes(_without_lines(_without_lines(contrast).T).T)
    if not (whole and unruled) or side(unruled[1]) < 0.1 * side(whole[1]):
        return whole
    # In a tight crop, a character's own bar may run from edge to edge. What is left then fills the picture too.
    is_large = side(unruled[1]) > 0.6 * min(contrast.shape)
    return whole if _edges_reached(unruled[1]) + is_large >= 2 else unruled


def _contrast(pixels: Array) -> Array:
    """With the paper, in the colour where it is greatest, whichever is the lighter and however uneven the light."""
    grey = pixels.mean(2)
    dark = _is_dark_on_light(grey)
    smooth = ndimage.gaussian_filter(pixels if dark else 255 - pixels, max(grey.shape) / 400, axes=(0, 1))

    def within(window: int) -> Array:
        # Closing fills in whatever is narrower than its window, and leaves the edges of shadows where they are.
        padded = np.pad(smooth, [(window, window), (window, window), (0, 0)], "edge")
        paper = ndimage.grey_closing(padded, (window, window, 1))[window:-window, window:-window]
        return ((paper - smooth) / np.maximum(paper, 32)).max(2)  # type: ignore[no-any-return]

    wide, narrow = (within(max(max(grey.shape) // parts, 7)) for parts in (2, 14))
    strongest = wide >= 0.7 * wide.max()
    holds_the_strokes = (narrow[strongest] >= 0.7 * wide[strongest]).mean() > 0.95
    return narrow if holds_the_strokes else wide  # a narrow window also drops a finger's shadow


def _is_dark_on_light(grey: Array) -> bool:
    """Ink lies further from its surroundings than paper does. Near ones tell for a pen, and wide ones for a brush."""
    coarse, skews = np.asarray(Image.fromarray(grey).resize((32, 32), Image.Resampling.BOX)), []
    for window in (5, 25):
        around = Image.fromarray(ndimage.median_filter(coarse, window, mode="nearest"))
        away = grey - np.asarray(around.resize(grey.shape[::-1], Image.Resampling.BILINEAR))
        skews.append((away**3).mean() / ((away**2).mean() + 1e-6) ** 1.5)
    if abs(sum(skews)) < 2.5:  # as in a tight crop, half of which may be ink. Its rim is still mostly paper
        return bool(np.median([coarse[0], coarse[-1], coarse[:, 0], coarse[:, -1]]) > coarse.mean())
    return bool(sum(skews) < 0)


def _without_lines(contrast: Array) -> Array:
    """Without the straight lines that run from the left edge to the right."""
    height, width = contrast.shape
    grain, lines = np.median(contrast), np.zeros_like(contrast)
    widened, columns = ndimage.maximum_filter1d(contrast, 3, 0), np.arange(width)
    some = np.linspace(0, width - 1, 48).astype(int)
    for slope in np.arange(-STEEPEST, STEEPEST, 2 / width) if height > 40 else ():
        rows = (np.arange(height)[:, None] + slope * (columns - width / 2)).round().astype(int).clip(0, height - 1)
        faint, usual = np.percentile(widened[rows[:, some], some], [3, 70], axis=1)
        ruled = faint > max(2 * grain, FAINTEST / 2)
        lines[rows[ruled], columns] = np.maximum(lines[rows[ruled], columns], usual[ruled, None])
    lines = ndimage.maximum_filter1d(lines, 5, 0)
    left = np.where(contrast > 1.6 * lines, contrast, np.minimum(contrast, grain))
    # A stroke that crossed a line is joined again.
    joined = ndimage.grey_closing(left, (max(height // 12, 7), 1))
    return np.where(lines > 0, np.maximum(left, np.minimum(contrast, joined)), contrast)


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
