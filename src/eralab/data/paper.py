"""Telling what is written from what it is written on: a desk, uneven light, ruled lines and a form's box."""

import numpy as np
from PIL import Image
from scipy import ndimage

from eralab.data.handwriting import Array

FAINTEST = 0.05  # ink must differ from its paper by this part of the paper's brightness
STEEPEST = 0.1  # the slope of a ruled line in a photo that was not held straight


def without_desk(pixels: Array) -> Array:
    """If a light sheet lies on something darker, only the sheet. `pixels` is (height, width, channels)."""
    grey = pixels.mean(2)
    regions, count = ndimage.label(grey > np.percentile(grey, [5, 95]).mean())
    if not count or min(grey.shape) < 100:
        return pixels
    number = 1 + np.bincount(regions.flatten())[1:].argmax()
    place, sheet = ndimage.find_objects(regions)[number - 1], ndimage.binary_fill_holes(regions == number)
    sides = sheet[place].shape
    edges = sum((part.start == 0) + (part.stop == whole) for part, whole in zip(place, grey.shape, strict=True))
    # A thick light character is not this solid, and the edge of a shadow runs out of the picture.
    solid = sheet[place].mean() > 0.65 and (regions == number).sum() > 0.85 * sheet.sum()
    if not (solid and edges <= 2 and sheet.mean() > 0.1 and max(sides) < 2 * min(sides)):
        return pixels
    inner, outer = ndimage.binary_erosion(sheet, iterations=4), ndimage.binary_dilation(sheet, iterations=4)
    around = max(np.median(grey[outer & ~sheet]), np.median(grey[~sheet]))
    if np.median(grey[sheet & ~inner]) - around < 40:  # a lamp's light fades slowly, and a large 0 has paper around it
        return pixels
    nearest = ndimage.distance_transform_edt(~inner, return_distances=False, return_indices=True)
    return pixels[tuple(nearest)][place]  # type: ignore[no-any-return]


def contrast_with_paper(pixels: Array) -> Array:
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


def without_lines(contrast: Array) -> Array:
    """Without ruled lines in either direction, and without a form's box."""
    return _without_box(_without_level_lines(_without_level_lines(contrast).T).T)


def _without_box(contrast: Array) -> Array:
    marks, _ = ndimage.label(contrast > max(0.4 * contrast.max(), FAINTEST), np.ones((3, 3)))
    for place in ndimage.find_objects(marks):
        inside = marks[place] > 0
        if min(inside.shape) < 40:
            continue
        band = min(inside.shape) // 16
        strips = inside[:band].any(0), inside[-band:].any(0), inside[:, :band].any(1), inside[:, -band:].any(1)
        if all(strip.mean() > 0.9 for strip in strips):  # a 0 has no corners
            content = tuple(slice(part.start + band + 1, part.stop - band - 1) for part in place)
            unboxed = np.full_like(contrast, np.median(contrast))
            unboxed[content] = contrast[content]
            return unboxed
    return contrast


def _without_level_lines(contrast: Array) -> Array:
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
