"""Image sets as they are published, damaged images, and the cache."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import eralab
from eralab import UsageError
from eralab.data import local
from eralab.data.loader import Data

from files import as_folders, samples, save_image, write

INPUTS, LABELS = samples(36)
NAMES = np.array(["ant", "bee", "cow"])[LABELS]


def read(path, **options):
    dataset = local(str(path), **options)
    return dataset.fingerprint, list(dataset.classes)


def save_all(pattern):
    for number, (pixels, name) in enumerate(zip(INPUTS, NAMES, strict=True)):
        save_image(pattern.format(number=number, name=name, part=number // 18), pixels)


def contest():
    save_all("set/train_images/k{number}.png")
    save_image("set/test_images/u0.png", INPUTS[0])
    write("set/train.csv", ["id_code,grade", *(f"k{n},{name}" for n, name in enumerate(NAMES))])
    write("set/test.csv", ["id_code", "u0"])
    write("set/sample_submission.csv", ["id_code,grade", "u0,ant"])


def parts():
    save_all("set/part_{part}/s{number}.png")
    write("set/meta.csv", ["age,image_id,label", *(f"{n % 5},s{n},{name}" for n, name in enumerate(NAMES))])


def file_names():
    save_all("set/train/{name}.{number}.png")
    save_image("set/test1/1.png", INPUTS[0])


def one_hot():
    save_all("set/train/{number}.png")
    rows = (f"{n}.png, {', '.join(map(str, np.eye(3, dtype=int)[label]))}" for n, label in enumerate(LABELS))
    write("set/train/_classes.csv", ["filename, ant, bee, cow", *rows])


def wrong_folders():
    save_all("set/{part}/{number}.png")
    write("set/labels.txt", [f"{n // 18}/{n}.png {name}" for n, name in enumerate(NAMES)])


def strangers():
    save_all("set/train/{name}/{number}.png")
    save_image("set/test/unknown/0.png", INPUTS[0])


def annotations():
    save_all("set/{part}/s{number}.png")
    write("set/annotations/all.csv", ["patient_id,scan,label", *(f"{n},s{n},{name}" for n, name in enumerate(NAMES))])


def same_names():
    save_all("set/train/{number}.png")
    save_image("set/test/1.png", INPUTS[0])
    write("set/trainLabels.csv", ["id,label", *(f"{n},{name}" for n, name in enumerate(NAMES))])


def stray_split():
    save_all("set/{name}/{number}.png")
    save_image("set/test_images/0.png", INPUTS[0])


def wrapped():
    save_all("set/dataset/{name}/{number}.png")
    save_image("set/single_prediction/0.png", INPUTS[0])


def hugging_face():
    Path("set/data").mkdir(parents=True)
    files = [io.BytesIO() for _ in INPUTS]
    for file, pixels in zip(files, INPUTS, strict=True):
        Image.fromarray(pixels[0]).save(file, "PNG")
    whole = pa.table({"image": [{"bytes": file.getvalue(), "path": None} for file in files], "label": LABELS})
    features = {"info": {"features": {"label": {"names": ["ant", "bee", "cow"]}}}}
    whole = whole.replace_schema_metadata({"huggingface": json.dumps(features)})
    for shard in range(2):
        parquet.write_table(whole.slice(18 * shard, 18), f"set/data/train-0000{shard}-of-00002.parquet")


def arrays():
    Path("set").mkdir()
    np.save("set/X_train.npy", INPUTS)
    np.save("set/y_train.npy", NAMES)


@pytest.mark.parametrize(
    "layout",
    [
        contest,
        parts,
        file_names,
        one_hot,
        wrong_folders,
        strangers,
        annotations,
        same_names,
        stray_split,
        wrapped,
        hugging_face,
        arrays,
    ],
)
def test_a_published_layout_reads_like_class_folders(layout):
    layout()
    assert read("set") == read(as_folders("plain", INPUTS, NAMES))


def test_folders_named_like_splits_or_parts_are_never_classes_and_an_archive_is_to_be_unpacked():
    for pattern in ("a/part_{part}/{number}.png", "b/train/{number}.png", "b/test1/{number}.png"):
        save_all(pattern)
    for path in "ab":
        with pytest.raises(UsageError, match="holds no data set"):
            local(path)
    with pytest.raises(UsageError, match="Unpack it"):
        local(str(write("set.zip", [])))


@pytest.mark.parametrize(
    "rows",
    [
        ["file,ant,bee", "0.png,1,0", "1.png,1,1"],
        ["file,label", "0.png,ant", "1.png,bee", "2.png,ant|bee"],
        ["file,label", "0.png,ant", "0.png,bee"],
    ],
)
def test_rows_with_several_labels_are_called_that(rows):
    save_all("set/{number}.png")
    with pytest.raises(UsageError, match=r"(line \d|2\.png).* several labels"):
        local(str(write("set/list.csv", rows)))


def test_a_subject_in_a_table_of_images_stays_in_one_split():
    save_all("set/{number}.png")
    write("set/list.csv", ["patient,file,label", *(f"{n // 3},{n}.png,{name}" for n, name in enumerate(NAMES))])
    groups = [set(split.groups.tolist()) for split in local("set").completed(0).splits.values()]
    assert sum(map(len, groups)) == 12


def test_damaged_images_are_named_all_at_once_and_can_be_skipped():
    as_folders("set", INPUTS, NAMES)
    damaged = [Path("set/ant/0.png"), Path("set/bee/4.png"), Path("set/cow/35.png")]
    for size, file in zip((0, 20, 70), damaged, strict=True):
        file.write_bytes(file.read_bytes()[:size])
    with pytest.raises(UsageError, match=r"(?s)3 of the images.*/0\.png.*/4\.png.*/35\.png.*skip_unreadable"):
        local("set")
    skipped = read("set", skip_unreadable=True)
    for file in damaged:
        file.unlink()
    assert skipped == read("set")


def test_dim_16_bit_images_keep_their_differences():
    counts = np.random.default_rng(0).poisson(20, (120, 8, 8)).astype(np.uint16)
    counts[1::2, :4] += 40
    for number, image in enumerate(counts):
        save_image(f"set/{number % 2}/{number}.png", Image.fromarray(image))
    run = eralab.train(["data=local", "data.path=set", "model=logreg", "optimizer.lr=0.01", "report=false"])
    assert run.summary["test/acc"] == 1
    assert [one.label for one in run.predict(["set/0/0.png", "set/1/1.png"])] == ["0", "1"]


@pytest.mark.parametrize("name", ["inputs", "samples.npy", "about.json"])
@pytest.mark.parametrize("damage", [lambda content: content[:40], lambda content: content[:-50] + bytes(50)])
def test_a_damaged_cache_rebuilds_itself(name, damage):
    whole = local(str(as_folders("set", INPUTS, NAMES))).train.gather(slice(None))[0].tolist(), read("set")
    (file,) = Path(os.environ["ERALAB_CACHE"]).rglob(name)
    file.write_bytes(damage(file.read_bytes()))
    assert (local("set").train.gather(slice(None))[0].tolist(), read("set")) == whole


def test_a_cache_that_cannot_be_locked_is_still_read():
    whole = read(as_folders("set", INPUTS, NAMES))
    (lock,) = (file.parents[1] / ".lock" for file in Path(os.environ["ERALAB_CACHE"]).rglob("inputs"))
    lock.unlink(missing_ok=True)
    lock.mkdir()  # permissions would not stop a test that runs as root
    assert read("set") == whole


def test_a_table_of_labels_in_another_encoding_is_refused_and_not_passed_over():
    save_all("set/{part}/{number}.png")
    Path("set/labels.csv").write_bytes("file,label\n0.png,chèvre\n1.png,chat\n".encode("cp1252"))
    with pytest.raises(UsageError, match="is not UTF-8"):
        local("set")


def test_classes_may_be_called_images_of_something_and_a_column_needs_a_table():
    save_all("set/{name}_images/{number}.png")
    assert list(local("set").classes) == ["ant_images", "bee_images", "cow_images"]
    with pytest.raises(UsageError, match="no table was read"):
        local("set", label="kind")


@pytest.mark.parametrize("options", [{}, {"folds": 3, "fold": 1}])
def test_copies_of_an_image_stay_in_one_split(options):
    images, labels = samples(60)
    as_folders("twice", images.repeat(2, 0), labels.repeat(2))
    data = Data.prepare(local("twice"), 8, **options)
    digests = [set(split.digests.tolist()) for split in data.splits.values()]
    assert sum(map(len, digests)) == len(set.union(*digests)) == 60
    assert not data.warnings
