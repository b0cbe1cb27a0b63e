"""A folder of images for each class, with or without train, val and test folders above or below them."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from eralab.data.readers.base import Options, Reading, some, split_named, split_within
from eralab.data.readers.images import files_under, image_part, is_image

Steps = list[str]
Placement = Callable[[Steps], tuple[str, str | None] | None]  # from the steps of an image's path to its class and split
PARTS = r"(.*[-_ ])?(part|batch|fold|shard|chunk|images|imgs|photos)[-_ ]?\d+|images|imgs|photos"
# Beside classes. A bare "train" is a class there, as in a set of vehicles.
STRAYS = r"train(ing)?[-_ ]?(images|imgs|set|data)|(test(ing)?|val|valid(ation)?)[-_ ]?(images|imgs|set|data|\d)?"
CAMERAS = r"img|image|dsc.?|pxl|photo|pic|picture|scan|frame|sample|screenshot|file"


def read_folders(root: Path, options: Options, fewest: int = 2) -> Reading | None:
    """None if there are not at least `fewest` class folders."""
    start = len(str(root)) + 1
    files = [(path, path[start:].split(os.sep)) for path in files_under(root)]  # noqa: PTH206 (ten times quicker)
    images = [steps for path, steps in files if is_image(path)]
    placed = _by_folder([steps for steps in images if len(steps) > 1], options.classes) or _by_file_name(images)
    paths, labels, splits, ignored = [], [], [], []
    for path, steps in files:
        if found := is_image(path) and placed(steps):
            paths.append(path)
            labels.append(found[0])
            splits.append(found[1])
        else:
            ignored.append(path[start:])
    if len(set(labels)) < fewest:
        return None
    notes = [f"Ignored, as no image with a class: {some(ignored)}."] if ignored else []
    return Reading(paths, lambda: [image_part(root, paths, labels, splits, options)], notes)


def _by_folder(images: list[Steps], classes: Sequence[str] | None) -> Placement | None:
    """None if the folders are only splits or parts. A trained run's `classes` are classes, whatever their names."""
    tops = {steps[0]: split_named(steps[0]) for steps in images}
    deep = {top: split_within(top) for top in {steps[0] for steps in images if len(steps) > 2}}
    if len(set(deep.values()) - {None}) > 1:  # such as training_set and test_set
        tops |= deep

    flat = {name for name in tops if name not in deep}
    if len(flat) == len(tops) and all(map(_is_no_class, flat)) and flat != set(classes or ["?"]):
        return None

    def under_split(steps: Steps) -> tuple[str, str | None] | None:
        inside = steps[2:] if len(steps) > 3 and steps[1] == steps[0] else steps[1:]  # unpacking may double a folder
        return (inside[0], tops[steps[0]]) if tops.get(steps[0]) and len(inside) > 1 else None

    # A class may be called "train", as in a set of vehicles. A split's folder holds further folders, or stands alone.
    if all(tops.values()) or any(tops[top] for top in deep):
        return under_split
    if deep and all(split_named(name) for name in {steps[1] for steps in images if len(steps) > 2}):
        return lambda steps: (steps[0], split_named(steps[1])) if len(steps) > 2 else None
    are_parts = all(re.fullmatch(PARTS, name, re.IGNORECASE) for name in tops) and set(tops) != set(classes or ())
    if are_parts and len(deep) > 1:
        return lambda steps: (steps[1], None) if len(steps) > 2 else None
    wrappers = {top for top in deep if top.lower() in ("data", "dataset", "images")} - {*(classes or ())}
    if len(wrappers) == 1 < len(tops):  # the set, and something else beside it
        inner = _by_folder([steps[1:] for steps in images if steps[0] in wrappers and len(steps) > 2], classes)
        return inner and (lambda steps: inner(steps[1:]) if steps[0] in wrappers else None)
    strays = {top for top in tops if re.fullmatch(STRAYS, top, re.IGNORECASE)} - {*(classes or ())}
    return lambda steps: (steps[0], None) if len(steps) > 1 and steps[0] not in strays else None


def _is_no_class(name: str) -> bool:
    return bool(split_within(name) or re.fullmatch(PARTS, name, re.IGNORECASE))


def _by_file_name(images: list[Steps]) -> Placement:
    """As in cat.0.jpg and Maine_Coon_12.jpg."""

    def prefix(steps: Steps) -> str | None:
        found = re.fullmatch(r"(\D+?)[-._ ]+\(?\d+\)?\.\w+", steps[-1])
        if not found or re.fullmatch(CAMERAS, found[1], re.IGNORECASE) or split_named(found[1]):
            return None
        return found[1]

    counts = Counter(map(prefix, images))

    def placed(steps: Steps) -> tuple[str, str | None] | None:
        label = prefix(steps)
        return (label, split_within(steps[0]) if len(steps) > 1 else None) if label and counts[label] > 1 else None

    return placed
