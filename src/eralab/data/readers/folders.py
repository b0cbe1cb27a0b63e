"""A folder of images for each class, with or without train, val and test folders above or below them."""

import os
from collections.abc import Callable
from pathlib import Path

from eralab.data.readers.base import Options, Reading, some, split_named, split_within
from eralab.data.readers.images import files_under, image_part, is_image

Steps = list[str]


def read_folders(root: Path, options: Options, fewest: int = 2) -> Reading | None:
    """None if there are not at least `fewest` class folders."""
    start = len(str(root)) + 1
    files = [(path, path[start:].split(os.sep)) for path in files_under(root)]  # noqa: PTH206 (ten times quicker)
    placed = _placement([steps for path, steps in files if len(steps) > 1 and is_image(path)])
    paths, labels, splits, ignored = [], [], [], []
    for path, steps in files:
        if found := is_image(path) and len(steps) > 1 and placed(steps):
            paths.append(path)
            labels.append(found[0])
            splits.append(found[1])
        else:
            ignored.append(path[start:])
    if len(set(labels)) < fewest:
        return None
    notes = [f"Ignored, as no image in a class folder: {some(ignored)}."] if ignored else []
    return Reading(paths, lambda: [image_part(root, paths, labels, splits, options)], notes)


def _placement(images: list[Steps]) -> Callable[[Steps], tuple[str, str | None] | None]:
    """How the steps of an image's path give its class and split, or None if it has no place."""
    tops = {steps[0]: split_named(steps[0]) for steps in images}
    deep = {top: split_within(top) for top in {steps[0] for steps in images if len(steps) > 2}}
    if len(set(deep.values()) - {None}) > 1:  # such as training_set and test_set
        tops |= deep

    def under_split(steps: Steps) -> tuple[str, str | None] | None:
        inside = steps[2:] if len(steps) > 3 and steps[1] == steps[0] else steps[1:]  # unpacking may double a folder
        return (inside[0], tops[steps[0]]) if tops[steps[0]] and len(inside) > 1 else None

    # A class may be called "train", as in a set of vehicles. A split's folder holds further folders, or stands alone.
    if all(tops.values()) or any(tops[top] for top in deep):
        return under_split
    if deep and all(split_named(name) for name in {steps[1] for steps in images if len(steps) > 2}):
        return lambda steps: (steps[0], split_named(steps[1])) if len(steps) > 2 else None
    return lambda steps: (steps[0], None)
