from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import metrics

import eralab
from eralab.metrics import BUILT_IN

from helpers import HAS_REPORTS, TOY, assert_same_run, callback
from reference import by_scikit_learn
from toys import Watch, lopsided

LOPSIDED = "data._target_=toys.lopsided"
KAPPA = "+module.metrics.kappa._target_=torchmetrics.CohenKappa"


def predictions(run, split):
    return pd.read_parquet(run.path / "predictions" / f"{split}.parquet")


def assert_scores_are_scikit_learns(run):
    for split in ("val", "test"):
        table = predictions(run, split)
        chances = table.filter(regex=r"^p\(")
        labels = np.array([list(chances).index(f"p({name})") for name in table["label"]])
        theirs = by_scikit_learn(labels, chances.to_numpy())
        theirs |= {
            "kappa": metrics.cohen_kappa_score(table["label"], table["prediction"]),
            "loss": table["loss"].mean(),
        }
        assert {name: run.summary[f"{split}/{name}"] for name in theirs} == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize(
    ("classes", "absent", "monitor"), [(2, "null", "auroc"), (3, 1, "balanced_acc"), (7, 2, "ece")]
)
def test_the_stored_predictions_are_the_best_epochs_and_give_its_scores(train, classes, absent, monitor):
    data = [LOPSIDED, f"+data.classes={classes}", f"+data.absent={absent}"]
    run = train(*data, f"monitor=val/{monitor}", KAPPA, "schedule.epochs=3", callback("Spoil", epochs=[2]))
    assert_scores_are_scikit_learns(run)
    each = [row[f"val/{monitor}"] for row in run.metrics]
    assert run.summary[f"val/{monitor}"] == (min if monitor == "ece" else max)(each)
    assert {name for name in run.metrics[0] if name.startswith("val")} == {
        "val/acc",
        "val/loss",
        "val/kappa",
        f"val/{monitor}",
    }

    inputs, _ = lopsided(classes, None if absent == "null" else absent).val.gather(slice(None))
    stored = predictions(run, "val").filter(regex=r"^p\(").to_numpy()
    assert stored == pytest.approx(run.model()(inputs).softmax(1).detach().numpy(), abs=1e-5)
    scored = run.evaluate()
    assert scored.pop("interval").keys() == run.summary["test/interval"].keys() == {"acc", monitor}
    scored.pop("class_acc", None)
    assert scored.pop("positive_class", None) == ("class 1" if classes == 2 else None)
    assert scored == pytest.approx({name: run.summary[f"test/{name}"] for name in scored}, abs=1e-6)
    assert sorted(file.name for file in (run.path / "predictions").iterdir()) == ["test.parquet", "val.parquet"]


@pytest.mark.system
@pytest.mark.parametrize(("classes", "absent"), [(2, "null"), (7, 2)])
def test_every_metric_is_the_same_on_one_two_and_three_ranks(train, classes, absent):
    asked = {name: "true" for name in BUILT_IN if name != "top5" or classes > 5}
    options = [LOPSIDED, f"+data.classes={classes}", f"+data.absent={absent}", "+data.held=97", "optimizer=sgd", KAPPA]
    options += [f"+module.metrics.{name}=true" for name in asked]
    one, *several = (train(*options, f"trainer.devices={ranks}") for ranks in (1, 2, 3))
    for run in several:  # the last batch has one sample, so some ranks have none
        assert_scores_are_scikit_learns(run)
        for theirs, ours in zip(one.metrics, run.metrics, strict=True):
            assert [ours[f"val/{name}"] for name in asked] == pytest.approx(
                [theirs[f"val/{name}"] for name in asked], abs=1e-5
            )
        for split in ("val", "test"):
            pd.testing.assert_frame_equal(predictions(run, split), predictions(one, split), atol=1e-4)


def test_the_best_epochs_predictions_outlive_a_crash(train):
    options = ["schedule.epochs=3", callback("Spoil", epochs=[1, 2])]
    with pytest.raises(ZeroDivisionError):
        train(*options, callback("Trip", epoch=2), folder="crashed")
    resumed, whole = eralab.Run("crashed", trust=True).resume(), train(*options)
    assert resumed.summary["best_epoch"] == 0
    pd.testing.assert_frame_equal(predictions(resumed, "val"), predictions(whole, "val"))


def test_samples_are_named_by_their_files_lines_or_identifiers():
    rows = [
        f"P{number:03},{number % 2 * 3 + number % 7 / 10},{number % 5},{['no', 'NA?'][number % 2]}"
        for number in range(80)
    ]
    Path("named.csv").write_text("\n".join(["id,x,y,label", *rows]))
    Path("plain.csv").write_text("\n".join(["x,y,label", *(row.partition(",")[2] for row in rows)]))
    for number in range(40):
        Path("photos", ["no", "NA?"][number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.RandomState(number).randint(255, size=(8, 8), dtype=np.uint8)
        Image.fromarray(pixels).save(Path("photos", ["no", "NA?"][number % 2], f"é{number}.png"))
    for path, pattern in {
        "named.csv": r"P(\d+)",
        "plain.csv": r"plain.csv, line (\d+)",
        "photos": r"[^/]+/é(\d+).png",
    }.items():
        run = eralab.train([*TOY[1:], "data=local", f"data.path={path}", "schedule.epochs=1"])
        table = pd.concat([predictions(run, split) for split in ("val", "test")])
        numbers = table["sample"].str.extract(f"^{pattern}$")[0].astype(int)
        assert numbers.is_unique
        assert list(table["label"]) == [["no", "NA?"][number % 2] for number in numbers]


def test_many_classes_store_five_for_each_sample(train):
    run = train(
        "+data.classes=1001", "+data.train=1001", "schedule.epochs=1", "data.batch_size=500", f"report={HAS_REPORTS}"
    )
    table = predictions(run, "test")
    assert list(table)[5:] == [name for place in "12345" for name in (f"top{place}", f"p(top{place})")]
    assert table.filter(regex="^top").eq(table["label"], axis=0).any(axis=1).mean() == run.summary["test/top5"]
    assert not {"test/auroc", "test/ap", "test/mcc"} & run.summary.keys()
    assert not HAS_REPORTS or "could not" not in (run.path / "report.html").read_text()


@pytest.mark.parametrize("data", [[LOPSIDED], ["data._target_=toys.Loaders"]])
def test_balanced_weights_follow_the_training_classes(train, data):
    run = train(*data, "module.class_weights=balanced", callback("Watch"))
    counts = torch.cat([labels for _, labels in Watch.latest.batches]).bincount().double()
    assert_same_run(
        run, train(*data, f"module.class_weights={(counts.sum() / 3 / counts).tolist()}", callback("Watch"))
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["module.metrics=[aucroc]"], "Did you mean auroc"),
        (["monitor=val/top5"], "only 3 classes"),
        (["monitor=val/auroc", "+data.classes=1001"], "at most 1,000 classes"),
        (["+module.metrics.table._target_=torchmetrics.ConfusionMatrix"], "must make one number"),
        (["+module.metrics.f1._target_=torchmetrics.F1Score"], "uses that name"),
        ([KAPPA, "+module.metrics.kappa.weights=cubic"], "module.metrics.kappa"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_before_training(train, overrides, message):
    with pytest.raises(eralab.UsageError, match=message):
        train(*overrides, folder="refused")
    assert not Path("refused").exists()


def test_an_area_on_one_class_says_why_it_is_not_defined(train):
    with pytest.raises(eralab.UsageError, match="all validation samples are of one class"):
        train(LOPSIDED, "+data.classes=2", "+data.absent=1", "monitor=val/auroc")


def test_a_positive_class_that_is_the_common_one_is_pointed_out(capsys):
    Path("ward.csv").write_text(
        "x,y,label\n" + "".join(f"{n % 7},{n % 11},{'healthy' if n % 5 else 'disease'}\n" for n in range(77))
    )
    eralab.train([*TOY[1:], "data=local", "data.path=ward.csv", "monitor=val/f1", "schedule.epochs=1"])
    out, err = capsys.readouterr()
    assert "For that of disease, list it second" in err
    assert "take healthy for the positive class" in out


def test_a_run_that_is_extended_without_a_test_names_no_positive_class(train, capsys):
    run = train("+data.classes=2", "trainer.max_epochs=1")
    capsys.readouterr()
    run.resume(["trainer.max_epochs=2", "test=false"])
    assert "positive class" not in capsys.readouterr().out


@pytest.mark.skipif(not HAS_REPORTS, reason="needs reports/")
def test_a_report_leads_with_accuracy_if_the_test_set_has_no_area(train):
    run = train("data._target_=toys.tested_on_one_class", "monitor=val/auroc", "schedule.epochs=1")
    assert "test/auroc" not in run.summary
    assert "</strong> test accuracy" in run.report().read_text()
