"""MNIST with the ways of writing that are rare in it: flags and feet on 1, bars on 7, tails on 9, and other pens."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from eralab.data.handwriting import Array, placed, side
from eralab.data.sources import mnist
from eralab.data.splits import Dataset, Split

ZOOM, MARGIN = 3, 8  # strokes are drawn this much larger, with room around the digit


def restyled_mnist() -> Dataset:
    """Half of the training 1s, 7s and 9s are redrawn, and a fifth of the rest. The other splits are as they were."""
    digits, chance = mnist(), np.random.RandomState(0)  # whose stream NumPy never changes
    images, labels = (part.numpy() for part in digits.train.gather(slice(None)))
    for index in np.flatnonzero(chance.rand(len(labels)) < np.where(np.isin(labels, [1, 7, 9]), 0.5, 0.2)):
        images[index, 0] = restyled(images[index, 0], labels[index], chance)
    return replace(digits, train=Split(images, labels))


def restyled(digit: Array, label: int, chance: np.random.RandomState) -> Array:
    padded = np.pad(digit, MARGIN)
    image = Image.fromarray(padded).resize((ZOOM * len(padded),) * 2, Image.Resampling.BILINEAR)
    ink = np.asarray(image) > 110
    rows = np.flatnonzero(ink.any(1))
    pen = int(np.median(ink[rows].sum(1)).clip(ZOOM, 3 * ZOOM))
    for stroke in _added_strokes(ink, rows, label, chance):
        ImageDraw.Draw(image).line([(x, y) for x, y in stroke], 255, pen, "curve")

    if chance.rand() < 0.2:  # a marker
        image = image.filter(ImageFilter.MaxFilter(5))
    image = image.filter(ImageFilter.GaussianBlur(ZOOM / 2))
    level = chance.uniform(0.15, 0.75) * np.asarray(image).max()  # a low one thickens strokes, and a high one thins
    stretch = chance.uniform(0 if label == 7 else -0.4, 0.4)  # a narrow 7 is a 1 with a flag
    image = image.resize((round(image.width * np.exp(stretch)), image.height))
    redrawn = np.clip((np.asarray(image, np.float32) - level) / 40 + 0.5, 0, 1).astype(np.float32)
    return placed(redrawn, digit.shape, 20 / side(redrawn > 0.25))


def _added_strokes(ink: Array, rows: Array, label: int, chance: np.random.RandomState) -> list[list[Array]]:
    def stem(depth: float) -> Array:
        """The middle of the ink, from 0 at the top to 1 at the bottom."""
        row = rows[round(depth * (len(rows) - 1))]
        return np.array([np.flatnonzero(ink[row]).mean(), row])

    def bar(depth: float, lengths: tuple[float, float]) -> list[Array]:
        half = np.array([1, chance.uniform(-0.2, 0.1)]) * height * chance.uniform(*lengths) / 2
        return [stem(depth) - half, stem(depth) + half]

    height, strokes = len(rows), []
    if label == 1:
        across, down = stem(0.95) - stem(0.05)
        angle = max(np.arctan2(-across, down) + chance.uniform(0.4, 1.0), 0.3)  # to the left of straight down
        angle, length = min(angle, 1.1), height * chance.uniform(0.25, 0.8)  # a flatter flag would make it a 7
        strokes.append([stem(0.05), stem(0.05) + length * np.array([-np.sin(angle), np.cos(angle)])])
        if chance.rand() < 0.4:
            strokes.append(bar(0.95, (0.35, 0.8)))
    elif label == 7 and chance.rand() < 0.6:
        strokes.append(bar(chance.uniform(0.5, 0.65), (0.35, 0.7)))
    elif label == 9 and chance.rand() < 0.6:
        reach, rise = height * chance.uniform(0.15, 0.35), chance.uniform(0.5, 0.9) * np.pi
        turns = np.linspace(0, rise, 6)
        strokes.append([stem(0.93) + reach * np.array([np.cos(turn) - 1, 0.5 * np.sin(turn)]) for turn in turns])
    return strokes
