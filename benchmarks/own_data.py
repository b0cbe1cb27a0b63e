"""The part of `make bench` that reads a user's files: digits saved as PNG images and as arrays."""

import os
import shutil
import statistics

import numpy as np
from PIL import Image

from eralab.data import local, mnist

from measuring import SAME_WORK, header, our_epoch, peak_megabytes, ratio_row, row, stock_epoch, timed, train


def save_images(root, split, count):
    for number, (pixels, label) in enumerate(zip(*split.gather(slice(count)), strict=True)):
        (root / str(int(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[0].numpy()).save(root / str(int(label)) / f"{number}.png")


def first_reading(file, cache):
    shutil.rmtree(cache)
    return timed(lambda: local(str(file)))


def own_data(scratch):
    os.environ["ERALAB_CACHE"] = str(scratch / "cache")
    images, splits = scratch / "images", mnist().splits
    for name, count in (("train", 16_000), ("val", 2_000), ("test", 2_000)):
        save_images(images / name, splits[name], count)

    header("a folder of 20,000 images", "ImageFolder", "eralab", "ratio")
    first, again = timed(lambda: local(str(images))), timed(lambda: local(str(images)), 3)
    theirs = stock_epoch("tiny_cnn", 500, 4, "--images", images)
    ours = our_epoch(scratch, "tiny_cnn", 500, 4, "data=local", f"data.path={images}")
    ratio_row("an epoch of `tiny_cnn`", theirs=theirs, ours=ours)
    print(f"\nDecoding them takes {first:.2f} s, and reopening their cache {again:.2f} s.\n")

    header("samples in an .npz file", "reading", "the whole command, 2 epochs of `tiny_cnn`", "an epoch")
    inputs, labels = (part.numpy() for part in splits["train"].gather(slice(None)))
    for count in (60_000, 600_000):
        file, runs = scratch / f"{count}.npz", []
        np.savez(file, x=np.resize(inputs, (count, 28, 28)), y=np.resize(labels, count))
        reading = statistics.median(first_reading(file, scratch / "cache") for _ in range(5))
        options = [*SAME_WORK, "model=tiny_cnn", "data=local", f"data.path={file}", "trainer.max_epochs=2"]
        whole = timed(lambda runs=runs, options=options: runs.append(train(scratch, *options)))
        row(f"{count:,}", f"{reading:.2f} s", f"{whole:.1f} s", f"{runs[0].metrics[1]['seconds']:.2f} s")

    print()
    header("`eralab predict` on", "peak memory")
    for count, folder in ((2_000, images / "val"), (20_000, images)):
        row(f"{count:,} images", f"{peak_megabytes('-m', 'eralab', 'predict', runs[0].path, folder):.0f} MB")
