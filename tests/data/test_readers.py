"""Users' files, as they really are."""

import struct
import tempfile
import unicodedata
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from eralab import UsageError
from eralab.data import local
from eralab.data.readers.images import open_image

from files import as_folders, as_idx, csv_lines, idx, samples, save_image, write

INPUTS, LABELS = samples(30)


def read(path, **options):
    dataset = local(str(path), **options)
    arrays = {name: [part.tolist() for part in split.gather(slice(None))] for name, split in dataset.splits.items()}
    return arrays, list(dataset.classes), dataset.train.inputs.dtype


@settings(max_examples=12)
@given(st.integers(8, 40), st.integers(7, 10), st.integers(2, 4), st.integers(0, 99), st.booleans())
def test_the_same_data_gives_the_same_arrays_in_every_form(count, side, classes, seed, flag):
    inputs, labels = samples(count, (1, side, side), classes, seed)
    labels = np.random.default_rng(seed).permutation(labels) * 7  # in no order, and not consecutive
    root = Path(tempfile.mkdtemp(dir="."))
    np.savez(root / "keras.npz", x_train=inputs[:, 0].astype(float if flag else np.uint8), y_train=labels)
    np.savez_compressed(root / "med.npz", train_images=np.asfortranarray(inputs[:, 0]), train_labels=labels[:, None])
    folders = as_folders(root / "folders", inputs, labels)
    listing = [f"folders/{label}/{number}.png,{label}" for number, label in enumerate(labels)]
    arrays, names, _ = expected = read(folders)
    assert names == [str(7 * number) for number in range(classes)]
    pairs = sorted(zip(arrays["train"][0], (int(names[label]) for label in arrays["train"][1]), strict=True))
    assert pairs == sorted(zip(inputs.tolist(), labels.tolist(), strict=True))
    for path in (
        write(root / "pixels.csv", csv_lines(inputs, labels, header=flag)),
        write(root / "listing.csv", ["file,label"] * flag + listing),
        root / "keras.npz",
        root / "med.npz",
        as_idx(root / "idx", inputs, labels, packed=flag),
    ):
        assert read(path) == expected, path


SAVED = {
    "semicolons": lambda lines: [line.replace(",", ";") for line in lines],
    "tabs": lambda lines: [line.replace(",", "\t") for line in lines],
    "decimal commas": lambda lines: [lines[0].replace(",", ";"), *(one.replace(",", ",0;") for one in lines[1:])],
    "byte-order mark": lambda lines: ["\ufeff" + lines[0], *lines[1:]],
    "blank lines": lambda lines: ["", lines[0], " ", *lines[1:5], ",,,", *lines[5:], "", ""],
    "title": lambda lines: ["Digits, 2026", "Exported by:,me" + "," * 63, *lines],
    "title and no header": lambda lines: ["Digits", *lines[1:]],
    "upper case": lambda lines: [lines[0].upper(), *lines[1:]],
    "quotes and spaces": lambda lines: [", ".join(f'"{cell}"' for cell in line.split(",")) for line in lines],
    "a trailing comma": lambda lines: [line + "," for line in lines],
    "pandas' index": lambda lines: [f"{'' if n == 0 else n},{line}" for n, line in enumerate(lines)],
    "numbered columns": lambda lines: [",".join(map(str, range(65))), *lines[1:]],
    "label last": lambda lines: [",".join(line.split(",")[1:] + line.split(",")[:1]) for line in lines[1:]],
    "savetxt": lambda lines: [",".join(f"{float(cell):.18e}" for cell in line.split(",")) for line in lines[1:]],
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(how):
    lines = csv_lines(INPUTS, LABELS)
    assert read(write("SAVED.CSV", SAVED[how](lines), "\r\n")) == read(write("clean.csv", lines))


def test_words_and_accents_are_one_class_however_they_are_encoded():
    words = np.array(["été", "hiver", "a, b"])[LABELS]
    typed = [f'"{unicodedata.normalize("NFD" if n % 2 else "NFC", word)} "' for n, word in enumerate(words)]
    arrays = read(write("words.csv", csv_lines(INPUTS, typed, header=False)))
    assert arrays[1] == ["a, b", "hiver", "été"]
    assert arrays == read(as_folders("folders", INPUTS, [unicodedata.normalize("NFD", word) for word in words]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda cells: cells[:-1], "line 6 has 64 values, but others have 65"),
        (lambda cells: [*cells, "9"], "line 6 has 66 values"),
        (lambda cells: [*cells[:3], "x", *cells[4:]], "line 6, column pixel2: 'x' is not a number"),
        (lambda cells: [*cells[:3], "", *cells[4:]], "line 6, column pixel2: '' is not a number"),
        (lambda cells: [*cells[:3], "nan", *cells[4:]], "line 6, column pixel2: 'nan' is not a number"),
        (lambda cells: ["", *cells[1:]], "line 6: the label is missing"),
        (lambda cells: ["seven", *cells[1:]], "line 6: the label is 'seven', but all the others are numbers"),
    ],
)
def test_a_broken_row_is_named(row, message):
    lines = csv_lines(INPUTS, LABELS)
    lines[5] = ",".join(row(lines[5].split(",")))
    with pytest.raises(UsageError, match=f"digits.csv, {message}"):
        local(str(write("digits.csv", lines)))


def test_what_is_ambiguous_is_asked_about():
    for slip in ("Cat", "cat.", "\N{FULLWIDTH LATIN SMALL LETTER C}at"):
        with pytest.raises(UsageError, match=f"is '{slip}' the same class as 'cat'"):
            local(str(write("case.csv", csv_lines(INPUTS, [slip] + ["cat", "dog"] * 14 + ["dog"]))))
    with pytest.raises(UsageError, match="line 31: a lone 'Total'"):
        local(str(write("sum.csv", csv_lines(INPUTS, ["cat", "dog"] * 14 + ["dog", "Total"]))))
    with pytest.raises(UsageError, match="not UTF-8"):
        local(str(write("old.csv", csv_lines(INPUTS, np.array(["é", "è", "e"])[LABELS]), encoding="cp1252")))
    both = write("both.csv", [f"{n % 2},0.5,{n % 3}" for n in range(30)])
    with pytest.raises(UsageError, match=r"could be 0 .*, 2 .*\nSet data\.label"):
        local(str(both))
    assert read(both, label=-1)[1] == ["0", "1", "2"]

    inputs, labels = samples(shape=(3, 8, 8))
    planar = write("planar.csv", csv_lines(inputs, labels))
    with pytest.raises(UsageError, match=r"Set data\.channels"):
        local(str(planar))
    packed = write("packed.csv", csv_lines(inputs.transpose(0, 2, 3, 1), labels))
    assert read(planar, channels="first") == read(packed, channels="last") == read(as_folders("rgb", inputs, labels))


@pytest.mark.parametrize(
    ("stored", "shape"),
    [
        ((9, 8), (1, 9, 8)),
        ((9, 8, 3), (3, 9, 8)),
        ((3, 9, 8), (3, 9, 8)),
        ((100,), (1, 100)),
        ((100, 3), (3, 100)),
        ((6, 7, 8), (1, 6, 7, 8)),
        ((6, 7, 8, 2), (2, 6, 7, 8)),
        ((4,), (4,)),
    ],
)
def test_signals_images_and_volumes_get_their_channels_first(stored, shape):
    np.savez("data.npz", X=np.random.default_rng(0).normal(size=(30, *stored)), y=np.eye(3)[LABELS])
    dataset = local("data.npz")
    assert (dataset.train.inputs.shape[1:], dataset.classes) == (shape, ["0", "1", "2"])


def test_shape_and_classes_can_be_overridden():
    np.savez("data.npz", x=INPUTS[:, 0], y=LABELS)
    options = {"shape": [3, 4, 6], "classes": ["zero", "one", "two"]}
    arrays, classes, _ = found = read("data.npz", **options)
    assert (np.shape(arrays["train"][0]), classes) == ((30, 3, 4, 6), ["zero", "one", "two"])
    assert found == read(as_folders("folders", INPUTS, LABELS), **options)
    assert read("data.npz", classes=[2, 1, 0])[0]["train"][1][:3] == [2, 1, 0][::-1]


def test_a_split_that_lacks_a_class_shifts_no_label():
    names = np.array(["ant", "bee", "cow"])
    as_folders("set/Train", INPUTS, names[LABELS])
    as_folders("set/TEST", INPUTS[LABELS > 0], names[LABELS[LABELS > 0]])
    dataset = local("set")
    assert (dataset.classes, set(dataset.test.labels.tolist())) == (["ant", "bee", "cow"], {1, 2})
    assert dataset.warnings() == ["20 of the 20 test samples are identical to training samples."]


def test_a_class_may_be_called_train():
    assert local(str(as_folders("set", INPUTS, np.array(["bus", "car", "train"])[LABELS]))).classes[2] == "train"


def test_stray_files_change_nothing_and_are_mentioned():
    clean = read(as_folders("outer/set", INPUTS, LABELS))
    for name in (".DS_Store", "0/Thumbs.db", "0/._1.png", "1/notes.txt", "docs/readme.md", "labels.csv"):
        write(Path("outer/set", name), ["stray"])
    for name in ("cover.png", ".ipynb_checkpoints/a.png", "__MACOSX/0/1.png", "2/.thumbnails/a.png"):
        save_image(Path("outer/set", name), INPUTS[0])
    Path("outer/set/empty").mkdir()
    Path("outer/set/0/0.png").rename("outer/set/0/0.PNG")
    assert read("outer/set") == clean
    assert "1/notes.txt" in local("outer/set").notes[0]


def test_kaggles_folder_with_its_unlabelled_test_table():
    lines = csv_lines(INPUTS, LABELS)
    write("kaggle/test.csv", [line.partition(",")[2] for line in lines])
    write("kaggle/sample_submission.csv", ["ImageId,Label", "1,0"])
    assert read(write("kaggle/train.csv", lines)) == read("kaggle")
    assert "Ignored, as it has no labels: the test data in test.csv." in local("kaggle").notes


def test_a_table_may_name_images_loosely_and_give_their_splits():
    for number, pixels in enumerate(INPUTS):
        save_image(f"set/images/{number}.PNG", pixels)
    rows = [f"{n};{label};{'Test' if n < 6 else 'train'}" for n, label in enumerate(LABELS)]
    assert [len(split) for split in local(str(write("set/a.csv", ["id;breed;split", *rows]))).splits.values()] == [
        24,
        6,
    ]
    Path("set/images/7.PNG").unlink()
    with pytest.raises(UsageError, match="line 9, column id: '7' is not an image"):
        local("set/a.csv")


def test_any_ordinary_image_gives_what_its_upright_plain_copy_gives():
    grey = Image.fromarray(samples(1, (1, 6, 9))[0][0, 0])
    exif = Image.Exif()
    exif[0x0112] = 6
    ink = Image.merge("LA", [Image.new("L", grey.size), grey.point(lambda value: 255 - value)])
    for name, (image, options) in {
        "sideways.png": (grey.transpose(Image.Transpose.ROTATE_90), {"exif": exif}),
        "colour.bmp": (grey.convert("RGB"), {}),
        "palette.gif": (grey.convert("P"), {}),
        "opaque.webp": (grey.convert("RGBA"), {"lossless": True}),
        "ink on nothing.png": (ink, {}),
        "print.tif": (grey.convert("CMYK"), {}),
        "deep.png": (Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), {}),
    }.items():
        assert np.array_equal(open_image(str(save_image(name, image, **options)), 9).convert("L"), grey), name


def test_one_colour_image_among_grey_ones_keeps_its_colour(monkeypatch):
    monkeypatch.setattr("eralab.data.readers.images.CHUNK", 1)
    inputs, labels = samples(150)
    as_folders("set", inputs.repeat(3, 1), labels)
    assert local("set").train.inputs.shape[1] == 1
    save_image("set/2/999.png", Image.new("RGB", (8, 8), "red"))
    stored = local("set").train.inputs
    assert stored[-1, :, 0, 0].tolist() == [255, 0, 0]
    assert np.array_equal(stored[0], inputs[0].repeat(3, 0))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_damage_and_input_past_the_limits_are_refused_by_name():
    as_folders("set", INPUTS, LABELS)
    png = bytearray(Path("set/0/0.png").read_bytes())
    Path("set/0/0.png").write_bytes(png[:60])
    with pytest.raises(UsageError, match=r"0\.png"):
        local("set")
    png[16:24] = struct.pack(">II", 13_000, 13_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("set/0/0.png").write_bytes(png)
    with pytest.raises(UsageError, match="more than 150,000,000 pixels"):
        local("set")

    images = next(as_idx("idx", INPUTS, LABELS).glob("*images*"))
    whole = idx(INPUTS[:, 0], packed=False)
    for content in (
        whole[:4] + struct.pack(">I", 2**31) + whole[8:],
        idx(INPUTS[:, 0])[:-99],
        whole + b"more",
        b"<html>",
    ):
        images.write_bytes(content)
        with pytest.raises(UsageError, match="train-images"):
            local("idx")

    with zipfile.ZipFile("claims.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "u1", "fortran_order": False, "shape": (10**9, 28, 28)})
    with pytest.raises(UsageError, match="its header claims"):
        local("claims.npz")


def test_nothing_is_unpickled():
    class Payload:
        def __reduce__(self):
            return Path.mkdir, (Path("executed"),)

    np.savez("data.npz", x=INPUTS, y=np.array([Payload()] * 30))
    with pytest.raises(UsageError, match="pickled Python objects"):
        local("data.npz")
    assert not Path("executed").exists()


def test_pixels_on_two_scales_are_refused():
    np.savez("data.npz", x_train=INPUTS / 255, y_train=LABELS, x_test=INPUTS, y_test=LABELS)
    with pytest.raises(UsageError, match="Bring them to one scale"):
        local("data.npz")


@given(st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(data):
    np.savez("whole.npz", x=INPUTS[:6], y=LABELS[:6])
    whole = data.draw(st.sampled_from([Path("whole.npz"), write("whole.csv", csv_lines(INPUTS[:6], LABELS[:6]))]))
    content = whole.read_bytes()
    start = data.draw(st.integers(0, len(content)))
    damaged = Path(tempfile.mkdtemp(dir="."), whole.name)
    damaged.write_bytes(
        content[:start] + data.draw(st.binary(max_size=4)) + content[start + data.draw(st.integers(0, 40)) :]
    )
    try:
        outcome = len(local(str(damaged)).train) <= 7
    except UsageError as error:
        outcome = damaged.name in str(error)
    assert outcome


@pytest.mark.parametrize(
    "layout", ["{split}ing_set/{label}", "seg_{split}/seg_{split}/{label}", "{label}/{split}", "{split}/{label}/more"]
)
def test_split_folders_are_found_under_the_names_and_nesting_that_people_use(layout):
    for root, pattern in (("plain", "{split}/{label}"), ("found", layout)):
        for number, (pixels, label) in enumerate(zip(INPUTS, LABELS, strict=True)):
            save_image(
                Path(root, pattern.format(split="test" if number < 9 else "train", label=label), f"{number}.png"),
                pixels,
            )
    assert read("found") == read("plain")


@pytest.mark.parametrize(
    "header",
    ["400,402,404,label", "x,y,z,activity", "mass,index,age,class", ",".join(f"f{n}" for n in range(48)) + ",outcome"],
)
def test_no_measurement_is_taken_for_a_label_or_a_row_number(header):
    rows = [
        ",".join(str(n * (k % 10 + 1) % 11) for k in range(header.count(","))) + f",{'ab'[n % 2]}" for n in range(30)
    ]
    dataset = local(str(write("idx.csv", [header, *rows])))
    assert (dataset.classes, dataset.columns, len(dataset.train)) == (["a", "b"], header.split(",")[:-1], 30)
    assert dataset.notes[0] == f"The label in idx.csv is column {header.rpartition(',')[2]}."


@pytest.mark.parametrize(
    ("first", "row", "message"),
    [
        ("region,2019,2020", "{label},3,4", "line 1 looks like a header"),
        ("label\tmass\na\t997", "{label}\t1,250", "line 3, column mass: is 1,250 a fraction or thousands"),
        ("label;mass\na;0,5", "{label};1.250", "line 3, column mass: is 1.250 a fraction or thousands"),
    ],
)
def test_a_row_that_could_be_misread_is_refused(first, row, message):
    with pytest.raises(UsageError, match=message):
        local(str(write("table.csv", [first, *(row.format(label=label) for label in "ab" * 10)])))


def test_unused_columns_and_an_unlabelled_test_table_are_named():
    write("set/train.csv", ["id,a,b,c,outcome", *(f"{n},{n},{n % 4},0.5,{n % 2}" for n in range(30))])
    write("set/test.csv", ["id,a,b,c", *(f"{n},{n % 2},1,{n % 3}" for n in range(30))])
    notes = local("set").notes
    assert "Left out, as it identifies rows or subjects: id." in notes
    assert "Ignored, as it has no labels: the test data in test.csv." in notes


def test_a_class_called_train_is_kept_in_the_train_folder():
    for split in ("train", "test"):
        as_folders(f"set/{split}", INPUTS, np.array(["bus", "car", "train"])[LABELS])
    assert local("set").train.labels.bincount().tolist() == [10, 10, 10]
