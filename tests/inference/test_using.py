"""predict, features, eval and export."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import eralab
from eralab import RunError, UsageError
from eralab.cli import main
from eralab.data import local, mnist
from eralab.data.handwriting import has_form, measure_form
from eralab.data.ink import bring_to_form
from eralab.data.styles import restyled, restyled_mnist

from files import as_folders, csv_lines, photographed, samples, save_image, write
from helpers import TOY
from reference import by_scikit_learn

DIGITS, TRUTH = (part.numpy() for part in mnist().test.gather(slice(None)))


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    options = ["model=tiny_cnn", "optimizer=adam", "optimizer.lr=0.01", "data.fraction=0.15", "data.batch_size=50"]
    short = ["schedule=one_cycle", "trainer.max_epochs=1", "trainer.limit_val_batches=2", "test=false", "report=false"]
    return eralab.train([*options, *short, f"hydra.run.dir={tmp_path_factory.mktemp('digits')}"])


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.system
def test_photos_of_digits_score_within_two_points_of_the_originals(digits, capsys):
    chance, count = np.random.default_rng(0), 150
    Path("photos").mkdir()
    for number in range(count):
        Path(f"photos/{number}.jpg").write_bytes(photographed(DIGITS[number, 0], chance))
    original = (digits.model()(torch.from_numpy(DIGITS[:count])).argmax(1).numpy() == TRUTH[:count]).mean()

    def accuracy(*options):
        assert main(["predict", str(digits.path), "photos", *options]) == 0
        shown = capsys.readouterr()
        assert ("Brought 150 images" in shown.err) != bool(options)
        return np.mean([int(row["label"]) for row in table(shown.out)] == TRUTH[:count])

    assert accuracy() >= original - 0.02 > 0.9
    assert accuracy("--raw") < 0.5


def test_every_test_digit_counts_as_in_form_and_other_data_has_none(digits):
    form = digits.model().spec.form
    assert all(has_form(digit[0], form) for digit in DIGITS)
    assert measure_form(DIGITS[:300], None)["box"] == 20
    assert measure_form(samples(300, (1, 28, 28))[0], None) is None


def test_any_polarity_size_or_place_is_read_and_a_blank_is_reported(digits):
    seven = Image.fromarray(DIGITS[0, 0])
    save_image("in/1 plain.png", seven)
    save_image("in/2 inverted.png", seven.point(lambda value: 255 - value))
    save_image("in/3 chalk.png", seven.resize((200, 200)).crop((-150, -20, 220, 260)))
    save_image("in/4 tight.png", seven.crop(seven.getbbox()).resize((90, 110)).point(lambda value: 255 - value))
    save_image("in/5 canvas.png", Image.merge("LA", [Image.new("L", (280, 280)), seven.resize((280, 280))]))
    save_image("in/6 black.png", Image.new("L", (28, 28)))
    Path("in/7 paper.jpg").write_bytes(photographed(0 * DIGITS[0, 0], np.random.default_rng(0)))
    assert [(one.label, one.state) for one in digits.predict(["in"])] == [
        ("7", "as given"),
        *[("7", "brought to form")] * 4,
        *[(None, "blank")] * 2,
    ]


@pytest.mark.parametrize(
    "clutter",
    [
        [(88, 0, 88, 139)],
        [(2, 10, 2, 130)],
        [(0, 124, 89, 124)],
        [(0, 30, 89, 34), (0, 96, 89, 100)],
        [(15, 0, 15, 139), (75, 0, 75, 139), (0, 70, 89, 70)],
        [(20, 118, 21, 118)],
        [(10, 20, 80, 20, 80, 120, 10, 120, 10, 20)],
    ],
    ids=["box at right", "box at left", "box below", "ruled", "squared", "dot", "whole box"],
)
def test_lines_and_dots_on_the_paper_are_not_taken_for_ink(clutter):
    def prepared(lines, strokes=((30, 42), (66, 42), (44, 100))):
        paper = Image.new("RGB", (90, 140), (250, 250, 248))
        for line in lines:
            ImageDraw.Draw(paper).line(line, (110, 110, 110), 2)
        if strokes:
            ImageDraw.Draw(paper).line(strokes, (40, 60, 170), 3, joint="curve")
        return bring_to_form(paper, (28, 28), {"box": 20, "slack": 2})

    assert np.corrcoef(prepared(clutter).flatten(), prepared([]).flatten())[0, 1] > 0.9
    if len(clutter) > 1 or len(clutter[0]) > 4:  # one upright line alone is a 1
        assert prepared(clutter, []) is None


@pytest.mark.parametrize("angle", [0, 8])
def test_a_sheet_on_a_desk_is_not_taken_for_ink(angle):
    sheet, desk = Image.new("RGB", (300, 300), (230, 228, 220)), (110, 80, 55)
    ImageDraw.Draw(sheet).line([(100, 70), (200, 70), (140, 230)], (20, 20, 60), 8, joint="curve")
    scene = Image.new("RGB", (640, 480), desk)
    scene.paste(sheet.rotate(angle, expand=True, fillcolor=desk), (170, 70))
    images = scene, sheet.rotate(angle, fillcolor=(230, 228, 220))
    assert np.corrcoef([bring_to_form(one, (28, 28), {"box": 20, "slack": 2}).flatten() for one in images])[0, 1] > 0.85


def test_the_inside_of_a_large_zero_is_no_sheet():
    paper = Image.new("L", (300, 300), 170)
    ImageDraw.Draw(paper).ellipse((30, 20, 270, 280), outline=30, width=8)
    zero = bring_to_form(paper, (28, 28), {"box": 20, "slack": 2})
    assert (zero[14, 14], zero[14].max() > 200) == (0, True)


def test_a_strip_of_one_pixel_is_blank():
    assert bring_to_form(Image.new("L", (5000, 2)), (28, 28), {"box": 20, "slack": 2}) is None


def test_a_tight_crop_keeps_a_digits_own_bars(digits):
    def tight(digit):
        image = Image.fromarray(digit[0]).resize((140, 140), Image.Resampling.BICUBIC)
        return bring_to_form(image.crop(image.point(lambda value: value > 100).getbbox()), (28, 28), form)

    form = digits.model().spec.form
    likeness = [np.corrcoef(tight(digit).flatten(), digit.flatten())[0, 1] for digit in DIGITS[:100][TRUTH[:100] != 1]]
    assert np.percentile(likeness, 3) > 0.7


def test_a_faint_pen_under_a_lamp_is_dark_on_light():
    down, across = np.mgrid[-1:1:400j, -1:1:300j]
    paper = Image.fromarray((220 - 70 * (down**2 + across**2)).astype(np.uint8))
    ImageDraw.Draw(paper).line([(150, 120), (150, 280)], 170, 3)
    ink = bring_to_form(paper, (28, 28), {"box": 20, "slack": 2}) > 127
    assert (ink.any(1).sum() > 17, ink.any(0).sum() < 5) == (True, True)


def test_a_restyled_digit_keeps_the_form_and_a_one_gains_a_flag(digits):
    chance, form = np.random.RandomState(0), digits.model().spec.form
    redrawn = np.stack([restyled(DIGITS[index, 0], TRUTH[index], chance) for index in range(200)])
    assert all(has_form(image, form) for image in redrawn)
    before, after = ((images[TRUTH[:200] == 1] > 127).any(1).sum() for images in (DIGITS[:200, 0], redrawn))
    assert after > 1.3 * before


@pytest.mark.system
def test_restyling_changes_only_training_digits():
    plain, redrawn = mnist().fingerprint, restyled_mnist().fingerprint
    assert [name for name in plain if plain[name] != redrawn[name]] == ["train"]


def test_images_tables_and_arrays_get_exactly_the_preparation_of_training(digits):
    as_folders("images", DIGITS[:300], ["all"] * 300)
    np.savez("arrays.npz", DIGITS[:300, 0])
    lines = csv_lines(DIGITS[:300], TRUTH[:300])
    write("labelled.csv", lines)
    write("unlabelled.csv", [line.partition(",")[2] for line in lines[1:]])
    with torch.no_grad():
        expected = digits.model()(torch.from_numpy(DIGITS[:300])).softmax(1).numpy()
    for source in ("images", "arrays.npz", "labelled.csv", "unlabelled.csv"):
        assert main(["predict", str(digits.path), source, "-o", "out.csv"]) == 0
        rows = table(Path("out.csv").read_text())
        assert list(rows[0]) == ["input", "label", "confidence", *"0123456789"]
        assert np.allclose([[float(row[name]) for name in "0123456789"] for row in rows], expected, atol=1e-5)
        assert [int(row["label"]) for row in rows] == expected.argmax(1).tolist()


def test_bad_input_is_named_and_costs_no_other_result_or_file(digits, capsys):
    run, good = str(digits.path), str(save_image("=cmd.png", DIGITS[0]))
    write("broken.png", ["no image"])
    assert main(["predict", run, "broken.png", good, "-o", "out.csv"]) == 2
    assert "broken.png is empty, damaged" in capsys.readouterr().err
    before = Path("out.csv").read_text()
    assert [(row["input"], row["label"]) for row in table(before)] == [("broken.png", ""), ("'=cmd.png", "7")]

    np.savez("unit.npz", DIGITS[:5] / 255)
    for source, cause in {"unit.npz": "one scale", "absent.png": "no absent.png", "out.csv": "would be lost"}.items():
        assert main(["predict", run, source, "-o", "out.csv"]) == 2
        assert cause in capsys.readouterr().err
    assert Path("out.csv").read_text() == before


def test_features_are_the_layers_outputs(digits, capsys):
    np.savez("arrays.npz", DIGITS[:300])
    assert main(["features", str(digits.path), "arrays.npz", "--layer", "out", "-o", "out.npz"]) == 0
    assert np.allclose(
        np.load("out.npz")["features"], digits.model()(torch.from_numpy(DIGITS[:300])).detach(), atol=1e-4
    )
    digits.features(["arrays.npz"], "conv1", "out.npz")
    assert (np.load("out.npz")["features"].shape, len(np.load("out.npz")["inputs"])) == ((300, 9, 14, 14), 300)
    assert main(["features", str(digits.path), "arrays.npz", "--layer", "conv", "-o", "out.npz"]) == 2
    assert "Did you mean conv" in capsys.readouterr().err


def test_other_data_is_scored_by_the_models_own_class_names(digits):
    chosen = np.flatnonzero(TRUTH[:200] >= 7)
    right = digits.model()(torch.from_numpy(DIGITS[chosen])).argmax(1).numpy() == TRUTH[chosen]
    scores = digits.evaluate(data=as_folders("high", DIGITS[chosen], TRUTH[chosen]))
    assert (scores["acc"], scores["n"]) == (right.mean(), len(chosen))
    with pytest.raises(UsageError, match="has the labels seven, but the classes are 0, 1"):
        digits.evaluate(data=as_folders("words", DIGITS[:1], ["seven"]))


def test_an_ensemble_averages_probabilities_over_the_same_samples(train, capsys):
    runs = [train(f"seed={seed}", f"data.normalize={how}") for seed, how in enumerate(["standard", "unit"])]
    inputs, labels = map(torch.from_numpy, samples(101, seed=3, noise=0.8))
    mean = sum(run.model()(inputs).softmax(1) for run in runs).detach() / 2
    capsys.readouterr()
    assert main(["eval", *(str(run.path) for run in runs), "--json", "--trust"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["auroc"] == pytest.approx(by_scikit_learn(labels.numpy(), mean.double().numpy())["auroc"])
    assert {name: scores[name] for name in ("acc", "loss", "n", "ensemble", "members_acc")} == pytest.approx(
        {
            "acc": (mean.argmax(1) == labels).double().mean().item(),
            "loss": -mean[range(101), labels].log().mean().item(),
            "n": 101,
            "ensemble": 2,
            "members_acc": (members := (runs[0].summary["test/acc"] + runs[1].summary["test/acc"]) / 2),
        }
    )
    assert main(["eval", *(str(run.path) for run in runs), "--trust"]) == 0
    line = capsys.readouterr().out.splitlines()[0]
    assert (line[:33], line[-6:]) == ("Ensemble of 2 runs: test accuracy", f"{members:.2%}")
    with pytest.raises(UsageError, match="different val samples"):
        eralab.evaluate([train("data.folds=2", f"data.fold={fold}") for fold in range(2)], "val")


def test_an_export_that_disagrees_with_the_model_is_not_written():
    run = eralab.train([*TOY, "model._target_=toys.TwoFaced", "~model.layers"])
    with pytest.raises(RunError, match="differs from the model"):
        run.export("model.onnx")
    assert not Path("model.onnx").exists()


def test_using_a_model_never_imports_lightning(digits):
    save_image("seven.png", DIGITS[0])
    label = "next(eralab.Run(sys.argv[1]).predict(['seven.png'])).label"
    script = f"import sys, eralab; print({label}, 'lightning' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, digits.path], text=True) == "7 False\n"


def test_named_columns_are_matched_by_name_in_every_split_and_in_prediction():
    rows = [{"length": n % 7, "width": n % 2 * 5 + n / 99, "class": "ab"[n % 2], "remark": "fine"} for n in range(40)]
    rows = [row | {"owner": "lab"} for row in rows]

    def save(path, *names):
        return write(path, [",".join(names), *(",".join(str(row[name.lower()]) for name in names) for row in rows)])

    plain = save("iris/train.csv", "length", "width", "class")
    mixed = save("iris/test.csv", "class", "Width", "remark", "length")
    run = eralab.train(["data=local", "data.path=iris", "model=logreg", "report=false"])
    assert run.model().spec.columns == ["length", "width"]
    assert run.summary["data"]["test"] == local(str(plain)).train.fingerprint()
    for table in (mixed, save("new.csv", "remark", "width", "owner", "length")):
        assert [one.probabilities for one in run.predict(table)] == [one.probabilities for one in run.predict(plain)]
    with pytest.raises(UsageError, match="no column length"):
        list(run.predict([save("short.csv", "width", "class")]))


def test_eval_prepares_photos_as_predict_does(digits):
    chance = np.random.default_rng(0)
    for number, label in enumerate(TRUTH[:30]):
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Path(f"photos/{label}/{number}.jpg").write_bytes(photographed(DIGITS[number, 0], chance))
    scores = digits.evaluate(data="photos")
    assert scores["acc"] == np.mean([one.label == Path(one.input).parent.name for one in digits.predict("photos")])
    assert scores["brought_to_form"] == 30
    assert digits.evaluate(data="photos", raw=True)["acc"] < 0.5 < scores["acc"]


def test_a_runs_own_table_is_neither_scored_as_new_nor_overwritten(capsys):
    lines = ["a,b,c,label", *(f"{n * 20},{n % 3},0.5,{n % 2}" for n in range(50))]
    table = write("table.csv", lines[:41])
    run = eralab.train(["data=local", "data.path=table.csv", "model=logreg", "report=false"])
    row = write("row.csv", ["0,0.2,1"])  # small numbers in a table are no pixels on another scale
    for output in (table, run.path / "metrics.csv"):
        assert main(["predict", str(run.path), str(row), "-o", str(output)]) == 2
        assert "would be lost" in capsys.readouterr().err
    assert [main(["predict", str(run.path), str(row), "-o", "out.csv"]) for _ in range(2)] == [0, 0]

    scores = run.evaluate(data=write("table.csv", lines))  # ten rows more, which changes its splits
    assert (scores["n"], scores["left_out"]) == (50 - 32, 32)


@pytest.mark.parametrize("path", ["set", "set/list.csv"])
def test_a_list_whose_label_column_had_to_be_named_is_not_overwritten(path):
    images = [save_image(f"set/{number}.png", pixels) for number, pixels in enumerate(samples(30)[0])]
    table = write("set/list.csv", ["file,kind,owner", *(f"{n}.png,{n % 3},{n % 2}" for n in range(30))])
    run = eralab.train(["data=local", f"data.path={path}", "data.label=kind", "model=logreg", "report=false"])
    assert main(["predict", str(run.path), str(images[0]), "-o", str(table)]) == 2
    assert table.read_text().startswith("file,kind,owner")


def test_predict_needs_no_label_among_named_pixels():
    header = ",".join(["label", "target", *(f"pixel{n}" for n in range(49))])
    table = write("both.csv", [header, *(f"{n % 2},{n % 3},{','.join([str(n), *'012345' * 8])}" for n in range(30))])
    run = eralab.train(["data=local", f"data.path={table}", "data.label=target", "model=logreg", "report=false"])
    assert [len(one.probabilities) for one in run.predict(table)] == [3] * 30


@pytest.mark.parametrize("line", [(95, 0, 95, 149), (3, 10, 3, 140), (0, 138, 99, 138)])
def test_what_is_left_of_a_forms_box_is_no_part_of_the_digit(digits, line):
    page = Image.new("L", (100, 150), 245)
    page.paste(0, (15, 35), Image.fromarray(DIGITS[0, 0]).resize((70, 80)))
    save_image("plain.png", page)
    ImageDraw.Draw(page).line(line, 60, 2)
    plain, boxed = digits.predict(["plain.png", save_image("boxed.png", page)])
    assert (plain.label, boxed.label, boxed.confidence) == ("7", "7", pytest.approx(plain.confidence, abs=0.05))
