"""Image files, decoded to what their upright, plain copies would give."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from eralab.data.handwriting import WORKING_SIDE, Form, has_form
from eralab.data.readers.base import (
    CHUNK,
    Array,
    Channels,
    Framing,
    Options,
    Part,
    channels_first,
    narrowed,
    natural,
    reading,
)
from eralab.errors import UsageError
from eralab.models.geometry import Shape, show

State = Literal["as given", "brought to form", "blank", "unreadable"]

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
READABLE = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif")
SUFFIXES = (*READABLE, ".pbm", ".pgm", ".ppm", ".pnm", ".heic", ".heif", ".jxl", ".jp2")  # the last four are refused
LITTER = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini")
MOST_PIXELS = 150_000_000
LONGEST_SIDE = 96  # larger images shrink to this, unless data.shape or the model says otherwise

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MOST_PIXELS takes its place


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in LITTER


def files_under(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """At any depth, in natural order, without what operating systems leave behind."""
    if (real := os.path.realpath(folder)) in above:  # a link back to a parent
        return
    with reading(folder), os.scandir(folder) as entries:
        found = [(entry.name, entry.is_dir()) for entry in entries if not is_litter(entry.name)]
    for name, is_folder in sorted(found, key=lambda entry: natural(entry[0])):
        path = f"{folder}{os.sep}{name}"
        yield from files_under(path, (*above, real)) if is_folder else [path]


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UsageError(f"{path} has more than {MOST_PIXELS:,} pixels, which is the limit.") from None
    except UnidentifiedImageError:
        raise UsageError(f"{path} is empty, damaged, or none of {', '.join(FORMATS)}.") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # how Pillow's decoders report damage
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def open_image(path: Any, side: int, deep: bool = False) -> Image.Image:
    """Upright, opaque, and from 0 to 255: whole numbers, or fractions if it is `deep` and has 16 bits.

    A large JPEG is decoded at no less than twice `side`.
    """
    with _opened(path) as stored:
        if stored.format == "TIFF" and getattr(stored, "n_frames", 1) > 1:
            raise ValueError("it holds several pages. Save volumes in an .npz file")
        stored.draft(None, (2 * side, 2 * side))
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            values = np.asarray(image)
            if image.mode == "F" or values.min() < 0 or values.max() > 65535:
                raise ValueError("its pixels are not 8-bit or 16-bit. Save such values in an .npz file")
            if deep and (values % 257).any():
                return Image.fromarray((values / 257).astype(np.float32))
            image = Image.fromarray((values / 257).round().astype(np.uint8))
        if image.has_transparency_data:
            image = image.convert("RGBA")
            pixels = np.asarray(image)
            drawn = pixels[pixels[..., 3] > 0, :3]
            paper = "black" if drawn.size and drawn.min() > 200 else "white"  # white ink would vanish on white
            image = Image.alpha_composite(Image.new("RGBA", image.size, paper), image)
        return image if image.mode in ("L", "RGB") else image.convert("RGB")


def to_array(image: Image.Image, shape: Shape, framing: Framing | None = None) -> Array:
    """Without a framing it is stretched to the shape, so that nothing is cut off."""
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise UsageError(f"An image cannot become a {show(shape)} sample: that takes 1 or 3 channels and two axes.")
    if image.mode not in ("F", mode := "L" if shape[0] == 1 else "RGB"):
        image = image.convert(mode)
    size = shape[2], shape[1]
    if framing:
        image = _cropped(image, size, framing)
    elif image.size != size:
        image = image.resize(size, Image.Resampling.BILINEAR)
    if image.mode == "F":
        return np.asarray(image).clip(0, 255)[None].repeat(shape[0], 0)  # a cubic filter overshoots
    return np.asarray(image).reshape(*shape[1:], -1).transpose(2, 0, 1)


def _cropped(image: Image.Image, size: tuple[int, int], framing: Framing) -> Image.Image:
    """As timm's evaluation does it, with torchvision's rounding."""
    if max(image.size) > (longest := 50 * min(image.size)):  # enlarging all of a thin strip could fill the memory
        image = _centre(image, min(image.width, longest), min(image.height, longest))
    crop = max(framing["crop"], 0.25)  # a stranger's run could ask for any
    zoom = max(math.floor(side / crop) / length for side, length in zip(size, image.size, strict=True))
    resized = int(image.width * zoom + 1e-6), int(image.height * zoom + 1e-6)
    return _centre(image.resize(resized, Image.Resampling[framing["interpolation"].upper()]), *size)


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def read_image(
    path: Any, shape: Shape, form: Form | None, deep: bool = False, framing: Framing | None = None
) -> tuple[Array, State]:
    image = open_image(path, WORKING_SIDE // 2 if form else max(shape), deep and not form)
    values = to_array(image, shape, framing)
    if not form or (image.size[::-1] == shape[1:] and has_form(values[0], form)):
        return values, "as given"
    from eralab.data.ink import bring_to_form  # and with it SciPy, which is slow to import

    brought = bring_to_form(image, shape[1:], form)
    return (np.zeros_like(values), "blank") if brought is None else (brought[None], "brought to form")


def conformed(
    chunks: Iterator[Array], shape: Shape | None, channels: Channels, place: Callable[[int], str]
) -> Iterator[Array]:
    """Arrays as stored, made compact, channels first and of the given shape."""
    start = 0
    for stored in chunks:
        chunk, start = narrowed(stored, place, start), start + len(stored)
        if shape and chunk.ndim == 2 and chunk[0].size == np.prod(shape):
            yield (
                np.moveaxis(chunk.reshape(-1, *shape[1:], shape[0]), -1, 1)
                if channels == "last"
                else chunk.reshape(-1, *shape)
            )
            continue
        chunk = channels_first(
            chunk, "first" if chunk.shape[1:] == shape and channels == "auto" else channels, place(0)
        )
        if shape and chunk.shape[1:] != shape:
            if chunk.dtype != np.uint8 or chunk.ndim != 4 or chunk.shape[1] not in (1, 3) or len(shape) != 3:
                raise UsageError(f"{place(0)} is {show(chunk.shape[1:])}, which cannot be made {show(shape)}.")
            pixels = chunk[:, 0] if chunk.shape[1] == 1 else chunk.transpose(0, 2, 3, 1)
            chunk = np.stack([to_array(Image.fromarray(one), shape) for one in pixels])
        yield chunk


def image_part(
    source: Path, paths: Sequence[Any], labels: Sequence[str] | None, splits: Sequence[str | None], options: Options
) -> Part:
    def chunks() -> Iterator[Array]:
        training = [path for path, split in zip(paths, part.splits, strict=True) if split in ("train", None)]
        shape, part.framing = options.shape, options.framing
        if shape is None:
            size, part.framing = _framed(_usual_size(training or paths, options.model_size), options)
            shape = (3, *size)
        to_array(Image.new("L", (1, 1)), shape)  # a shape that no image can take is not an image's fault

        def decode(index: int) -> Array:
            try:
                return read_image(paths[index], shape, options.form, options.deep, part.framing)[0]
            except UsageError as error:
                part.unreadable[index] = str(error)
                return np.zeros(shape, np.uint8)

        step = min(max(CHUNK // int(np.prod(shape)), 64), 1024)
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # Pillow decodes without the interpreter's lock
            for start in range(0, len(paths), step):
                batch = range(start, min(start + step, len(paths)))
                groups = pool.map(
                    lambda few: [*map(decode, few)], (batch[at : at + 8] for at in range(0, len(batch), 8))
                )
                yield np.stack([image for group in groups for image in group])

    part = Part(source, chunks, labels, splits, lambda index: str(paths[index]))
    return part


def _framed(size: Shape, options: Options) -> tuple[Shape, Framing | None]:
    """Small images of the model's proportions stay whole and small, and the model enlarges them itself."""
    framing, wanted = options.framing, options.model_size
    if not (framing and wanted):
        return size, None
    if size != wanted and size[0] * wanted[1] == size[1] * wanted[0]:
        return size, {**framing, "crop": 1.0}
    return wanted, framing


def _usual_size(paths: Sequence[str], model_size: Shape | None) -> Shape:
    """The commonest height and width among a few hundred of the images, made small enough to train on."""
    sizes: Counter[tuple[int, int]] = Counter()
    for path in paths[:: max(len(paths) // 200, 1)]:
        with suppress(UsageError), _opened(path) as image:
            sideways = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
            sizes[image.size if sideways else (image.height, image.width)] += 1
    size, count = (sizes.most_common(1) or [((1, 1), 0)])[0]
    if count < sizes.total() / 2:  # no size is usual
        size = tuple(np.median(list(sizes.elements()), 0).round().astype(int).tolist())
    if model_size:
        return size if size[0] <= model_size[0] and size[1] <= model_size[1] else model_size
    return tuple(max(round(side * min(LONGEST_SIDE / max(size), 1)), 1) for side in size)
