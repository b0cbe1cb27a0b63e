import csv
import io
import json
import subprocess
import sys
from functools import cache
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import eralab
from eralab.cli import main
from eralab.comparing import render
from eralab.config.compose import compose
from eralab.metrics import score_names
from eralab.runs.folder import RunFolder
from eralab.sweeps.intervals import difference, estimate, holm, p_value

scores = st.lists(st.integers(9000, 10_000).map(lambda n: n / 10_000), min_size=2, max_size=8, unique=True)


def half_width(result):
    low, high = result.confidence_interval(0.95)
    return pytest.approx((high - low) / 2)


@pytest.mark.filterwarnings("ignore:Precision loss")
@given(scores, scores)
def test_intervals_are_scipys(first, second):
    assert estimate(first)["ci95"] == half_width(stats.ttest_1samp(first, 0))
    unpaired = difference(dict(enumerate(first)), dict(enumerate(second, 100)))
    assert unpaired["ci95"] == half_width(stats.ttest_ind(first, second, equal_var=False))
    first, second = first[: len(second)], second[: len(first)]
    assume(len({round(a - b, 6) for a, b in zip(first, second, strict=True)}) > 1)
    paired = difference(dict(enumerate(first)), dict(reversed(list(enumerate(second)))))
    assert paired["ci95"] == half_width(stats.ttest_rel(first, second))


@given(st.integers(2, 10_000))
def test_the_interval_is_scipys_for_any_number_of_seeds(count):
    values = [number % 2 for number in range(count)]
    assert estimate(values)["ci95"] == half_width(stats.ttest_1samp(values, 0))


def test_a_worked_example():
    assert estimate([0.98, 0.99, 1.0]) == pytest.approx({"mean": 0.99, "ci95": 4.302653 * 0.01 / 3**0.5})
    assert estimate([0.98]) == {"mean": 0.98, "ci95": None}


@cache
def configured(*overrides):
    return compose(["trainer.precision=32-true", *overrides])


def store(*overrides, val, test=0.9, seed=0, changes=None, **summary):
    folder = RunFolder(Path("runs", str(len(list(Path("runs").glob("*"))))))
    folder.write_config(configured(*overrides).replace({"seed": seed, **(changes or {})}))
    data = {"train": "a", "val": "b", "test": "c"}
    facts = {"status": "finished", "parameters": 10, "train_seconds": 2.0, "data": data, "val/loss": 0.1}
    folder.update_summary(facts | {"val/acc": val, "test/acc": test} | summary)
    return folder


def test_seeds_are_grouped_and_ranked_by_validation_never_by_test(capsys):
    for seed in range(3):
        store("model=mlp", seed=seed, val=0.90 + seed / 100, test=0.99)
        store("model=lenet5", seed=seed, val=0.95 + seed / 100, test=0.80)
    assert main(["compare", "runs", "runs/0", "--format", "json"]) == 0
    best, other = json.loads(capsys.readouterr().out)
    assert (best["settings"], best["n"], best["test/acc"]["mean"]) == ({"model": "lenet5"}, 3, pytest.approx(0.8))
    assert other["val/difference"] == {"mean": pytest.approx(-0.05), "ci95": pytest.approx(0, abs=1e-9), "paired": True}


def test_only_the_settings_that_differ_are_shown_and_precision_is_one():
    store(val=0.9)
    store("trainer.precision=bf16-mixed", "trainer.devices=2", val=0.8)
    store("optimizer.lr=0.01", "optimizer.nesterov=true", val=0.7)
    assert [row["settings"] for row in eralab.compare(["runs"]).rows] == [
        {"optimizer.lr": 3e-4, "trainer.precision": "32-true"},
        {"optimizer.lr": 3e-4, "trainer.precision": "bf16-mixed"},
        {"optimizer.lr": 0.01, "trainer.precision": "32-true"},
    ]


def test_failed_unfinished_damaged_and_repeated_runs_are_listed_and_never_averaged(capsys):
    store(val=0.9)
    store(val=0.1, seed=1, status="failed", error="diverged")
    store(val=0.1, seed=2, status="running")
    store(val=0.1, seed=3).summary_file.write_text("{")
    store(val=0.9)
    assert main(["compare", "runs", "--format", "json"]) == 0
    out, err = capsys.readouterr()
    assert [(row["n"], row["val/acc"]) for row in json.loads(out)] == [(1, {"mean": 0.9, "ci95": None})]
    for line, reason in zip(
        err.splitlines(), ["failed: diverged", "running", "damaged", "same settings and seed"], strict=True
    ):
        assert reason in line


def test_runs_scored_on_different_data_are_not_ranked_together():
    store(val=0.9)
    store("data.fraction=0.1", val=0.8)
    store(val=0.99, data={"train": "a", "val": "other", "test": "c"})
    store("data.folds=5", "data.fold=0", val=0.99, test=None)
    rows = eralab.compare(["runs"]).rows
    assert [(row["ranking"], row["val/difference"] is None) for row in rows] == [
        (1, True),
        (1, False),
        (2, True),
        (3, True),
    ]


def test_users_text_stays_text_in_every_format():
    text = "=1|<b>_&%\\x\n\x1b[31m"
    store(val=0.9, changes={"model.note": text})
    store(val=0.8, changes={"model.note": -1})
    comparison = eralab.compare(["runs"])
    rows = list(csv.DictReader(io.StringIO(render(comparison, "csv"))))
    assert [row["model.note"] for row in rows] == ["'=1|<b>_&%\\x  [31m", "-1"]
    assert r"| =1\|\<b\>\_\&%\\x  \[31m |" in render(comparison, "markdown")
    assert r"=1\textbar{}\textless{}b\textgreater{}\_\&\%\textbackslash{}x  {[}31m &" in render(comparison, "latex")
    assert "=1|<b>_&%\\x  [31m" in render(comparison, "table")
    assert json.loads(render(comparison, "json"))[0]["settings"]["model.note"] == text


def test_compare_imports_no_torch():
    store(val=0.9)
    store(val=0.8, seed=1)
    script = (
        "import sys, eralab.cli; assert eralab.cli.main(['compare', 'runs']) == 0; assert 'torch' not in sys.modules"
    )
    assert (
        "85.00 ± 63.53"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.filterwarnings("ignore:Precision loss")
@given(scores, scores)
def test_p_values_are_scipys(first, second):
    welch = stats.ttest_ind(first, second, equal_var=False).pvalue
    assert p_value(dict(enumerate(first)), dict(enumerate(second, 100))) == pytest.approx(welch)
    first, second = first[: len(second)], second[: len(first)]
    assume(len({round(a - b, 6) for a, b in zip(first, second, strict=True)}) > 1)
    assert p_value(dict(enumerate(first)), dict(enumerate(second))) == pytest.approx(
        stats.ttest_rel(first, second).pvalue
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holms_correction_is_the_closure_of_bonferronis_test(values):
    families = [family for size in range(len(values)) for family in combinations(range(len(values)), size + 1)]
    closed = [
        max(min(len(family) * min(values[other] for other in family), 1) for family in families if place in family)
        for place in range(len(values))
    ]
    assert holm([None, *values]) == [None, *map(pytest.approx, closed)]


def test_another_metric_ranks_and_a_baseline_is_tested_against(capsys):
    tests = {"sgd": [0.80, 0.82, 0.85], "adam": [0.83, 0.86, 0.87], "adamw": [0.81, 0.81, 0.88]}
    for place, (name, values) in enumerate(tests.items()):
        for seed, value in enumerate(values):
            store(
                f"optimizer={name}",
                seed=seed,
                val=0.9 - place / 10,
                **{"val/auroc": 0.7 + place / 10, "test/auroc": value},
            )
    for baseline in ("sgd", "optimizer=sgd, optimizer.lr=3e-2", "runs/1"):
        assert main(["compare", "runs", "--metric", "auroc", "--baseline", baseline, "--format", "json"]) == 0
        rows = json.loads(capsys.readouterr().out)
        assert [(row["settings"]["optimizer"], row["baseline"]) for row in rows] == [
            ("adamw", False),
            ("adam", False),
            ("sgd", True),
        ]
    raw = [stats.ttest_rel(tests[name], tests["sgd"]).pvalue for name in ("adamw", "adam")]
    assert [row["p"] for row in rows] == [pytest.approx(raw[0]), pytest.approx(2 * raw[1]), None]
    assert rows[1]["test/difference"]["mean"] == pytest.approx(0.03)
    for wrong in (["--baseline", "lion"], ["--baseline", "seed=null"], ["--metric", "aucroc"]):
        assert main(["compare", "runs", *wrong]) == 2
    assert "Did you mean auroc" in capsys.readouterr().err


@pytest.mark.parametrize("width", [60, 80, 140])
def test_the_table_fits_and_names_folders_and_every_departure(width):
    for number in range(12):
        store(val=0.9 - number / 100, changes={f"model.a_long_option_{number}": number + 1})
    text = render(eralab.compare(["runs"]), "table", width)
    assert max(map(len, text.splitlines())) <= width
    assert all(f"\n{number} " in text and f"model.a_long_option_{number}={number + 1}" in text for number in range(12))
    assert "Folders are in runs." in " ".join(text.split())


def test_a_tested_twin_is_preferred_and_a_score_that_is_not_finite_is_none():
    store(val=0.9, test=None)
    for name, values in {"rmsprop": [0.8, 0.81], "sgd": [0.9, float("nan")], "adam": [0.9, 0.92]}.items():
        for seed, value in enumerate(values):
            store(f"optimizer={name}", seed=seed, val=0.9, test=value)
    rows = {row["settings"]["optimizer"]: row for row in eralab.compare(["runs"], baseline="rmsprop").rows}
    assert (rows["rmsprop"]["test/acc"]["mean"], rows["sgd"]["test/acc"]) == (pytest.approx(0.805), None)
    assert rows["adam"]["p_of"] == "val"


@pytest.mark.parametrize(
    ("val", "test"),
    [("val/acc", "test/acc"), ("valid_mse", "test_mse"), ("mae/val", "test/mae/test"), ("value", "test/value")],
)
def test_a_validation_scores_twin_on_the_test_set(val, test):
    assert score_names(val)["test"] == test
