"""Samples written as users would have them."""

import gzip
import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from toys import noisy_patterns


def samples(count=60, shape=(1, 8, 8), classes=3, seed=1, noise=0.2):
    return [part.numpy() for part in noisy_patterns(count, shape, classes, noise, seed)]


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels.transpose(1, 2, 0).squeeze())
    image.save(path, **options)
    return Path(path)


def as_folders(root, inputs, labels):
    for number, (pixels, label) in enumerate(zip(inputs, labels, strict=True)):
        save_image(Path(root, str(label), f"{number}.png"), pixels)
    return Path(root)


def csv_lines(inputs, labels, header=True):
    rows = [[label, *pixels.ravel()] for pixels, label in zip(inputs, labels, strict=True)]
    return [
        ",".join(map(str, row)) for row in [["label", *(f"pixel{n}" for n in range(inputs[0].size))]] * header + rows
    ]


def write(path, lines, end="\n", encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes((end.join(lines) + end).encode(encoding))
    return Path(path)


def idx(array, packed=True):
    content = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    return gzip.compress(content, mtime=0) if packed else content


def as_idx(root, inputs, labels, prefix="train", packed=True):
    Path(root).mkdir(exist_ok=True)
    for name, array in (("images-idx3", inputs[:, 0]), ("labels-idx1", labels)):
        Path(root, f"{prefix}-{name}-ubyte{'.gz' * packed}").write_bytes(idx(array, packed))
    return Path(root)


def photographed(digit, chance, pen=False):
    """As a phone would capture it: dark on grey paper in uneven light, large, off centre, and a JPEG."""
    width, height = [(640, 480), (480, 640)][chance.integers(2)]
    side = int(chance.uniform(0.35, 0.8) * 480)
    stroke = Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC)
    if pen:
        stroke = stroke.point(lambda value: 255 * (value > 60)).filter(ImageFilter.MinFilter(side // 40 * 2 + 1))
    ink = Image.new("L", (width, height))
    ink.paste(stroke, (int(chance.integers(width - side)), int(chance.integers(height - side))))
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j].astype(np.float32)
    light = chance.uniform(140, 200) * (
        1 + chance.uniform(-0.2, 0.2) * x + chance.uniform(-0.2, 0.2) * y - 0.08 * x * x
    )
    light *= np.where(x + y > chance.uniform(0, 3), 0.75, 1)  # sometimes, the phone's own shadow
    grey = light * (1 - chance.uniform(0.5, 0.85) * np.asarray(ink) / 255) + 4 * chance.standard_normal(
        x.shape, np.float32
    )
    content = io.BytesIO()
    Image.fromarray((grey[..., None] * [1.0, 0.97, 0.9]).clip(0, 255).astype(np.uint8)).save(
        content, "JPEG", quality=80
    )
    return content.getvalue()
