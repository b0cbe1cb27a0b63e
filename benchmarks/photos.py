"""Photos at 224 pixels through ResNet-18, beside ordinary code.

python benchmarks/photos.py augmentation
python benchmarks/photos.py finetune FOLDER...    # each with train/ and val/
python benchmarks/photos.py predict FOLDER        # whose photos are repeated to make 2,000 and 20,000
"""

import argparse
import os
import shutil
import statistics
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import torch

from eralab.data import local
from eralab.data.augment import Augment, Draws
from eralab.hardware import has_bf16, keep_freed_memory
from eralab.models.timm import Timm

from measuring import header, peak_megabytes, python, ratio_row, row, script, timed, train

AUGMENTATIONS = {
    "`crop` and `flip`": Augment(crop=0.65, flip=0.5),
    "those, `jitter`, `policy` and `erase`": Augment(crop=0.65, flip=0.5, jitter=0.4, policy=0.3, erase=0.25),
}
FINETUNE = ["experiment=finetune", "data.test_fraction=0", "report=false"]
HEAD_ONLY = ["schedule.epochs=1", "freeze.until_era=null"]


def augmentation(scratch, folders):
    keep_freed_memory()
    images, labels = torch.randint(256, (32, 3, 224, 224)).float(), torch.randint(2, (32,))
    network = Timm("resnet18", (3, 224, 224), 2, [0.0], [1.0], 255)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)

    def step():
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bf16(images.device)):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    whole = timed(step, 5)
    header("augmentation", "time", f"of a step of {whole:.2f} s")
    for name, augment in AUGMENTATIONS.items():
        seconds = timed(partial(augment, images, Draws(torch.Generator(), len(images))), 9)
        row(name, f"{1000 * seconds:.0f} ms", f"{seconds / whole:.1%}")


def finetune(scratch, folders, seeds):
    header("photos", "validation, by seed", "mean", "the head alone", "time", "an ordinary epoch", "ordinary epochs")
    for folder in folders:
        [(_, ordinary)] = script("stock_photos.py", "train", folder, "--epochs", 1)
        decoding = timed(partial(local, folder, model_size=(224, 224), framing=Timm.framing("resnet18", True)))
        runs = [train(scratch, *FINETUNE, f"data.path={folder}", f"seed={seed}") for seed in range(seeds)]
        scores = [run.summary["val/acc"] for run in runs]
        heads = [max(epoch["val/acc"] for epoch in run.metrics if epoch["era"] == 0) for run in runs]
        seconds = decoding + statistics.mean(run.summary["train_seconds"] for run in runs)
        means = (f"{statistics.mean(values):.1%}" for values in (scores, heads))
        times = f"{seconds:.0f} s", f"{ordinary:.0f} s", f"{seconds / ordinary:.1f}"
        row(folder.name, ", ".join(f"{score:.1%}" for score in scores), *means, *times)


def repeated(source, count, target):
    for number, photo in enumerate(islice(cycle(sorted(source.rglob("*.jpg"))), count)):
        (target / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, target / photo.parent.name / f"{number}.jpg")
    return target


def predict(scratch, folders):
    run = train(scratch, *FINETUNE, *HEAD_ONLY, f"data.path={folders[0]}")
    few, many = (repeated(folders[0], count, scratch / str(count)) for count in (2000, 20_000))
    command = ["-m", "eralab", "predict", run.path, "-o", scratch / "answers.csv"]
    header("whole commands", "a plain timm loop", "eralab", "ratio")
    theirs = timed(partial(script, "stock_photos.py", "predict", few))
    ratio_row("`predict` on 2,000 photos", theirs=theirs, ours=timed(partial(python, *command, few)))
    print()
    # A tiny network on photos of the same size, since ResNet-18 would take long and add the same to both.
    tiny = [*FINETUNE, *HEAD_ONLY, "model.name=test_resnet", "model.pretrained=false", "model.size=224"]
    header("peak memory", "2,000 photos", "20,000 photos")
    peaks = []
    for folder in (few, many):
        path = folder.with_suffix(".run")
        training = peak_megabytes("-m", "eralab", "train", *tiny, f"data.path={folder}", f"hydra.run.dir={path}")
        peaks.append((training, peak_megabytes("-m", "eralab", "predict", path, folder)))
    for name, pair in zip(("`train`", "`predict`"), zip(*peaks, strict=True), strict=True):
        row(name, *(f"{megabytes:,.0f} MB" for megabytes in pair))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (augmentation, finetune, predict)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folders", type=Path, nargs="*")
    parser.add_argument("--seeds", type=int, default=3, help="for finetune")
    options = parser.parse_args()
    parts["finetune"] = partial(finetune, seeds=options.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ERALAB_CACHE"] = scratch  # so that photos are decoded afresh
        parts[options.part](Path(scratch), options.folders)
