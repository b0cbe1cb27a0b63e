"""A folder of images for each class, with or without train, val and test folders above them."""

import os
from pathlib import Path

from eralab.data.readers.base import Options, Reading, some, split_named
from eralab.data.readers.images import files_under, image_part, is_image


def read_folders(root: Path, options: Options, fewest: int = 2) -> Reading | None:
    """None if there are not at least `fewest` class folders."""
    start = len(str(root)) + 1
    files = [(path, path[start:].split(os.sep)) for path in files_under(root)]  # noqa: PTH206 (ten times quicker)
    tops = {steps[0]: split_named(steps[0]) for path, steps in files if len(steps) > 1 and is_image(path)}
    # A class may be called "train", as in a set of vehicles. A split's folder holds further folders, or stands alone.
    divided = all(tops.values()) or any(tops.get(s[0]) and len(s) > 2 and is_image(path) for path, s in files)
    paths, labels, splits, ignored = [], [], [], []
    for path, steps in files:
        if is_image(path) and len(steps) > 1 + divided and (tops[steps[0]] or not divided):
            paths.append(path)
            labels.append(steps[divided])
            splits.append(tops[steps[0]] if divided else None)
        else:
            ignored.append(path[start:])
    if len(set(labels)) < fewest:
        return None
    notes = [f"Ignored, as no image in a class folder: {some(ignored)}."] if ignored else []
    return Reading(paths, lambda: [image_part(root, paths, labels, splits, options)], notes)
