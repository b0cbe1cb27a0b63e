"""Tables of features: identifiers, labels, text, gaps, and what must follow them into eval, predict and export."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv as arrow_csv
from pyarrow import parquet

import eralab
from eralab import UsageError
from eralab.cli import main
from eralab.data import Split, local
from eralab.data.loader import Data

from files import write
from helpers import HAS_REPORTS, ROOT

QUICK = ["experiment=table", "schedule.epochs=8", "trainer.accelerator=cpu", "report=false"]


def table(path, header, rows, separator=","):
    return write(path, [separator.join(map(str, row)) for row in [header] * bool(header) + list(rows)])


def train(path, *overrides):
    return eralab.train([*QUICK, f"data.path={path}", *overrides])


def prepared(path, **options):
    data = Data.prepare(local(str(path), **options), 16)
    arrays = {name: [part.tolist() for part in split.gather(slice(None))] for name, split in data.splits.items()}
    return arrays, data.spec.classes


def plants(count=120):
    chance = np.random.default_rng(0)
    rows = []
    for n in range(count):
        height, weight = (f"{value:.2f}" for value in chance.normal(10 + n % 3, 0.3, 2))
        soil = ["clay", "sand", "peat"][n % 3 if n % 5 else 0]
        rows.append([f"T{n:03}", "" if n % 11 == 3 else height, soil, "NA" if n % 17 == 0 else weight, "abc"[n % 3]])
    return ["tag", "height", "soil", "weight", "label"], rows


def cells(change):
    return lambda lines: [",".join(change(n, line.split(","))) for n, line in enumerate(lines)]


SAVED = {
    "semicolons.csv": lambda lines: [line.replace(",", ";").replace(".", ",") for line in lines],
    "tabs.txt": lambda lines: [line.replace(",", "\t") for line in lines],
    "spaces.data": lambda lines: ["  " + line.replace(",,", ",?,").replace(",", "   ") for line in lines],
    "units.csv": lambda lines: [lines[0], ",cm,,kg,", *lines[1:]],
    "title.csv": lambda lines: ["\ufeffPlants of 2026", "", *lines, ",,,,"],
    "empty column.csv": lambda lines: [line + "," for line in lines],
    "constant.csv": cells(lambda n, row: [row[0], "lab" if n else "site", *row[1:]]),
    "index.csv": cells(lambda n, row: [str(n - 1) if n else "", *row]),
    "quoted.csv": cells(lambda n, row: [f' "{cell}"' for cell in row]),
    "other gaps.csv": lambda lines: [line.replace(",,", ",n/a,").replace("NA", "?") for line in lines],
    "full stops.csv": cells(lambda n, row: [*row[:2], row[2] + "." * (n % 2), *row[3:]]),
    "case.csv": cells(lambda n, row: [*row[:2], row[2].upper() + " " if n % 2 else row[2], *row[3:]]),
}


@pytest.mark.parametrize("name", [*SAVED, "table.parquet"])
def test_each_way_of_saving_a_mixed_table_gives_the_clean_result(name):
    clean = table("clean.csv", *plants())
    if name in SAVED:
        write(name, SAVED[name](clean.read_text().splitlines()), "\r\n")
    else:
        parquet.write_table(arrow_csv.read_csv(clean), name)
    assert prepared(name) == prepared(clean)


@pytest.mark.parametrize("cell", ["tall", "$12", "12%", '"1,200"'])
def test_a_bad_cell_is_named_with_its_own_column(cell):
    header, rows = plants()
    rows[7][3] = cell
    with pytest.raises(UsageError, match=r"line 9, column weight: .* is not a number"):
        local(str(table("plants.csv", header, rows)))


def test_units_in_every_cell_make_no_category_and_no_identifier():
    header, rows = plants()
    with pytest.raises(UsageError, match=r"column weight: '.* kg' is not a number"):
        local(str(table("plants.csv", header, [[*row[:3], f"{n / 8} kg", row[4]] for n, row in enumerate(rows)])))


def test_gaps_and_categories_are_learnt_from_the_training_split_alone():
    rows = [
        [size, kind, "ab"[n % 2], "train"] for n, (size, kind) in enumerate([(1.5, "x"), (2.5, "y"), (9.5, "x")] * 4)
    ]
    rows += [[500.5, "z", "a", "val"], ["", "y", "b", "val"], [700.5, "z", "a", "test"]]
    data = Data.prepare(local(str(table("t.csv", ["size", "sort", "label", "split"], rows))), 4)
    assert data.spec.encoding == [
        {"name": "size", "fill": 2.5, "centre": 0.0},
        {"name": "sort", "categories": ["x", "y"]},
    ]
    assert data.splits["val"].inputs.tolist() == [[500.5, 0, 0], [2.5, 0, 1]]


def test_eval_predict_and_export_apply_the_stored_encoding_also_to_an_unseen_category(capsys):
    header, rows = plants()
    run = train(table("plants.csv", header, rows), f"report={HAS_REPORTS}")
    said = capsys.readouterr().err
    for words in (
        "is column label",
        "Categories as inputs: soil",
        "subjects: tag",
        "by class: a 32",
        "Always guessing",
    ):
        assert words in said
        assert not HAS_REPORTS or words in (run.path / "report.html").read_text()
    assert run.evaluate(data="plants.csv") == run.evaluate()
    Path("plants.csv").unlink()

    new = [["chalk", 12.1, "", "=N1", "c"], ["Sand", 11, 11, "N2", "b"]]
    table("new.csv", ["soil", "weight", "height", "tag"], [row[:4] for row in new])
    assert main(["predict", str(run.path), "new.csv", "-o", "out.csv"]) == 0
    with Path("out.csv").open() as file:
        answers = list(csv.DictReader(file))
    assert [(row["tag"], row["label"]) for row in answers] == [("'=N1", "c"), ("N2", "b")]
    assert run.evaluate(data=table("scored.csv", ["soil", "weight", "height", "tag", "label"], new))["acc"] == 1

    run.export("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    inputs = np.float32([[np.nan, -1, 12.1], [11, columns[1]["categories"].index("sand"), 11]])
    expected = [[float(row[name]) for name in "abc"] for row in answers]
    assert session.run(["probabilities"], {"inputs": inputs})[0] == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.parametrize("name", ["SampleID", "record_no", "position", None])
def test_a_row_number_that_follows_the_label_is_no_input(name):
    noise = np.random.default_rng(0).normal(size=(150, 2)).round(3)
    rows = [[n + 1, *noise[n], "xyz"[n // 50] * 2] for n in range(150)]
    path = table("sorted.csv", name and [name, "p", "q", "class"], rows)
    assert local(str(path)).layout["inputs"] == [1, 2]
    assert local(str(path), keep=[0]).layout["inputs"] == [0, 1, 2]
    assert local(str(path), ignore=[1]).layout["inputs"] == [2]


@pytest.mark.parametrize(("name", "value"), [("patient_id", "{}"), ("Subject", "{}"), ("who", "P{}")])
def test_a_subjects_rows_stay_together_so_noise_scores_as_chance(name, value):
    chance = np.random.default_rng(0)
    people = [(value.format(n + 100), chance.normal(size=12), chance.integers(2)) for n in range(200)]
    rows = [[who, *(own + chance.normal(0, 0.01, 12)).round(3), label] for who, own, label in people for _ in range(3)]
    path = table("visits.csv", [name, *"abcdefghijkl", "label"], rows)
    for dataset in (whole := local(str(path)).completed(0), whole.cross_validated(4, 1, 0)):
        groups = [set(split.groups.tolist()) for split in dataset.splits.values()]
        assert sum(map(len, groups)) == len(set.union(*groups)) == 200
    if name == "who":
        options = [
            "optimizer.lr=0.02",
            "optimizer.weight_decay=0",
            "schedule.epochs=20",
            "monitor=null",
            "data.test_fraction=0.3",
        ]
        assert (
            train(path, *options).summary["test/acc"]
            < 0.65
            < train(path, *options, "data.group=null").summary["test/acc"]
        )


@given(st.lists(st.tuples(st.integers(-1, 30), st.integers(0, 2)), min_size=40, max_size=80), st.integers(0, 9))
def test_no_group_is_ever_parted_and_no_sample_lost(pairs, seed):
    split = Split(torch.arange(len(pairs))[:, None], [label for _, label in pairs])
    split.groups = torch.tensor([group if n > 1 else 40 + n for n, (group, _) in enumerate(pairs)])
    rest, held = split.hold_out(0.25, seed)
    assert sorted(rest.rows.tolist() + held.rows.tolist()) == list(range(len(pairs)))
    assert set(rest.groups.tolist()) & set(held.groups.tolist()) <= {-1}


@pytest.mark.parametrize(
    ("header", "row", "asked"),
    [
        (None, lambda n: [n % 30, n / 7, int(n % 25 == 0)], r"0 \(30 values\), 2 \(2 values\)"),
        (None, lambda n: [n % 60, *(n / k for k in range(3, 51)), int(n % 25 == 0)], r"0 \(60 values\), 49"),
        (["UserId", "Stayed", "Spend", "Calls"], lambda n: [n, n % 2, n / 7, n % 4], "Stayed .*, Calls"),
        (["survived", "class", "fare"], lambda n: [n % 2, n % 3, n / 7], "survived .*, class"),
        (["category", "sum", "fraud"], lambda n: ["abc"[n % 3], n / 7, int(n % 25 == 0)], "category .*, fraud"),
        (["a", "grade", "b", "city"], lambda n: [n / 3, n % 3, n / 7, "uvwx"[n % 4]], "grade .*, city"),
        (["a", "breed", "sex"], lambda n: [n / 3, f"b{n % 60}", "mf"[n % 2]], "breed .*, sex"),
    ],
)
def test_a_label_that_is_not_plain_is_asked_for(header, row, asked):
    with pytest.raises(UsageError, match=f"which column is the label. It could be {asked}"):
        local(str(table("t.csv", header, map(row, range(200)))))


@pytest.mark.parametrize(("width", "named"), [(32, True), (49, True), (57, False)])
def test_a_wide_table_is_features_each_normalised_alone(width, named):
    values = np.random.default_rng(0).normal(size=(60, width)) * np.geomspace(1, 1e5, width)
    header = [f"{chr(97 + n % 26) * (1 + n // 26)}_score" for n in range(width)] + ["label"] if named else None
    rows = [[*row.round(3), "ab"[n % 2] * 2] for n, row in enumerate(values)]
    spec = Data.prepare(local(str(table("wide.csv", header, rows))), 16).spec
    assert (spec.shape, len(spec.std)) == ((width,), width)


def test_smooth_nameless_rows_are_a_signal():
    rows = np.random.default_rng(0).normal(size=(40, 60)).cumsum(1)
    for split in ("TRAIN", "TEST"):
        np.savetxt(write(f"set/Beat_{split}.txt", []), np.c_[np.tile([-1, 1], 20), rows], "%16.7e", "")
    dataset = local("set")
    assert (dataset.train.inputs.shape[1:], dataset.classes, len(dataset.test)) == ((1, 60), ["-1", "1"], 40)


def test_large_values_are_centred_before_float32_and_a_column_that_gives_the_label_away_is_named(capsys):
    rows = [[1_800_000_000 + n % 2 * 16 + n % 7, n / 9 % 1, n % 2] for n in range(300)]
    run = train(table("times.csv", ["stamp", "level", "label"], rows))
    assert run.summary["test/acc"] == 1
    assert "stamp alone predicts the label almost perfectly" in capsys.readouterr().err
    assert run.export("model.onnx") < 1e-4


def test_labels_that_differ_stay_apart_and_those_named_like_columns_double_none(capsys):
    codes = ["007", "7", "1.5", "1.50", "label"]
    run = train(table("codes.csv", ["a", "target"], [[n / 7, codes[n % 5]] for n in range(100)]), "schedule.epochs=1")
    capsys.readouterr()
    assert main(["predict", str(run.path), "codes.csv"]) == 0
    assert capsys.readouterr().out.splitlines()[0] == "input,label,confidence,1.5,1.50,007,7,p(label)"
    with pytest.raises(UsageError, match="the same class as 'dark red'"):
        local(
            str(
                table("t.csv", ["a", "label"], [[n / 7, ["dark red", '"dark\nred"', "blue"][n % 3]] for n in range(30)])
            )
        )


def test_fractions_and_the_batch_size_fit_the_set(capsys):
    path = table("plants.csv", *plants(200))
    run = train(path, "data.val_fraction=0.25", "data.test_fraction=0", "schedule.epochs=1")
    assert "150 train, 50 val;" in capsys.readouterr().err
    assert run.summary["test/acc"] is None
    assert torch.load(run.checkpoint)["global_step"] == 10
    sizes = eralab.describe([*QUICK, f"data.path={path}", "data.val_fraction=0.2", "data.test_fraction=0.2"])
    assert sizes["data"]["samples"] == {"train": 120, "val": 40, "test": 40}
    with pytest.raises(UsageError, match="would be ignored"):
        eralab.describe(["data.test_fraction=0.2"])
    with pytest.raises(UsageError, match="Try experiment=table"):
        eralab.describe(["data=local", f"data.path={path}"])


def test_a_run_of_format_1_reads_its_table_as_it_did():
    """It took the row number for an input, 32 columns for a signal, and 07 for 7."""
    shutil.copytree(ROOT / "tests/fixtures/format1_wide", ".", dirs_exist_ok=True)
    run = eralab.Run("run").resume(["data.path=wide.csv", "trainer.max_epochs=2"])
    assert (run.model().spec.shape, run.model().spec.classes) == ((1, 33), ["3", "7"])
    assert run.evaluate()["acc"] == run.summary["test/acc"]
    assert len(list(run.predict("wide.csv"))) == 60


def noise(n):
    return round(float(np.sin(n * 12.9898) * 43758 % 1), 4)


@pytest.mark.parametrize(
    ("name", "value"),
    [("PID", "{}"), ("patient_nbr", "{}"), ("USUBJID", "{}"), ("take", "rec{}"), ("Versuchsperson", "{}")],
)
def test_a_subject_is_known_by_its_name_or_by_its_values(name, value):
    rows = [[value.format(n // 25), noise(n), n // 25 % 2] for n in range(600)]
    layout = local(str(table("t.csv", [name, "level", "label"], rows))).layout
    assert (layout["inputs"], layout["group"]) == ([1], 0)


@pytest.mark.parametrize("name", ["Unnamed: 0", "__index_level_0__"])
def test_an_index_of_pandas_is_no_input_wherever_it_stands(name):
    rows = [[noise(n), n % 2, n * 37 % 1009] for n in range(100)]
    assert local(str(table("t.csv", ["level", "label", name], rows))).layout["inputs"] == [0]


def test_of_two_identifiers_the_subject_groups_and_otherwise_it_is_a_question():
    rows = [[n // 12, n % 12, noise(n), n % 2] for n in range(360)]
    assert local(str(table("t.csv", ["patient_id", "visit_id", "level", "label"], rows))).layout["group"] == 0
    with pytest.raises(UsageError, match=r"whose rows must stay in one split. It could be store_id, item_id"):
        local(str(table("t.csv", ["store_id", "item_id", "level", "label"], rows)))
    layout = local("t.csv", group="store_id", keep="store_id").layout
    assert (layout["group"], layout["inputs"]) == (0, [0, 2])


def test_categories_named_like_subjects_and_numbers_with_dashes_are_inputs():
    rows = [[["new", "old", "vip"][n % 3], n % 5 % 2, noise(n) if n % 5 else "-", n % 2] for n in range(200)]
    layout = local(str(table("t.csv", ["customer", "member", "level", "label"], rows))).layout
    assert (layout["inputs"], layout["text"], layout["group"]) == ([0, 1, 2], [True, False, False], None)


def test_a_rare_class_within_groups_reaches_every_split():
    rows = [[n // 10, noise(n), int(n % 30 == 9)] for n in range(600)]
    dataset = local(str(table("t.csv", ["patient_id", "level", "label"], rows)))
    for seed in range(5):
        assert [int(split.labels.sum()) for split in dataset.completed(seed).splits.values()] == [16, 2, 2]


@pytest.mark.parametrize(
    "value", [lambda n, k: 1 + int(noise(n) * 3 + noise(n * k) * 2), lambda n, k: noise(n) + noise(k) * 200]
)
def test_numbered_ratings_and_genes_are_no_image_and_no_signal(value):
    for width in (40, 49):
        rows = [[*(value(n, k) for k in range(width)), n % 2] for n in range(60)]
        path = table("t.csv", [*(f"Q{k}" for k in range(width)), "label"], rows)
        assert local(str(path)).train.inputs.shape[1:] == (width,)


def test_an_array_of_columns_in_different_units_is_features():
    np.savez(
        "set.npz", x=np.random.default_rng(0).normal(size=(50, 40)) * np.geomspace(1, 1e5, 40), y=np.arange(50) % 2
    )
    assert local("set.npz").train.inputs.shape[1:] == (40,)


@pytest.mark.parametrize("header", ['"a" "b" "c" "Species"', "row 0 1 2 target"])
def test_the_headers_of_r_and_of_pandas_name_the_right_columns(header):
    rows = [f'"{n + 1}" {noise(n):.3f} {noise(n + 99):.3f} {noise(n + 199):.3f} "{"xy"[n % 2] * 2}"' for n in range(60)]
    dataset = local(str(write("t.txt", [header, *rows])))
    assert (len(dataset.train), dataset.layout["inputs"], dataset.layout["label"]) == (60, [1, 2, 3], 4)


def test_other_files_follow_training_in_names_gaps_and_spelling_or_are_doubted(capsys):
    header = ["patient_id", "CD4+", "CD4-", "flag", "size", "label"]
    rows = [
        [n // 2, noise(n), noise(-n), n % 3 == 0, ["1", "2", "3+"][n % 7 % 3], int(noise(n) > 0.5)] for n in range(99)
    ]
    run = train(table("t.csv", header, rows), "schedule.epochs=1")

    def answers(names, rows):
        return [one.probabilities for one in run.predict(table("new.csv", names, rows))]

    expected = answers(header[:5], [[7, "", "", "", ""], [8, 0.9, 0.1, True, "2"]])
    assert len(expected) == 2
    assert answers(["CD4-", "CD4+", "size", "flag"], [["?", "?", "?", "?"], [0.1, 0.9, "2.0", 1]]) == expected

    capsys.readouterr()
    run.evaluate(data=table("more.csv", header, [[row[0], 2.5, row[2], "ja", *row[4:]] for row in rows]))
    said = capsys.readouterr().err
    assert "Most values of flag are none of training's: 0, 1." in said
    assert "of the 99 samples share a group with training samples" in said
