import csv
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml
from scipy import stats

import eralab
from eralab.cli import main
from eralab.data import Split
from eralab.sweeps.study.plan import load_plan

from helpers import HAS_REPORTS, TOY, callback, finish, sessions, wait_for
from toys import blobs

AWKWARD = "=β_2 & 50% <b>$x$ [a]|\\{#}~^ λ₁² é"
METHODS = {
    "SGD": {"overrides": ["optimizer=sgd"], "tune": {"optimizer.lr": [1e-6, 0.03, 1e30]}},
    AWKWARD: {"overrides": ["optimizer=adam"], "tune": {"optimizer.lr": [1e-6, 1e-3]}},
    "../untuned": None,
}
SEARCHED = {
    "Adam": {
        "overrides": ["optimizer=adam"],
        "tune": {"optimizer.lr": {"low": 1e-4, "high": 0.1, "log": True}},
        "trials": 3,
    }
}


def define(methods, *overrides, **keys):
    study = {"overrides": [*TOY, "schedule.epochs=2", *overrides], "methods": methods, "seeds": 2, **keys}
    Path("study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return "study.yaml"


def timeless(folder):
    return pd.read_csv(Path(folder, "table.csv")).drop(columns="train_seconds").to_csv()


def test_a_study_tunes_on_validation_tests_on_fresh_seeds_and_writes_its_table():
    done = eralab.study(define(METHODS, "+data.noise=2", baseline="SGD", seeds=3)).path.absolute()
    entries = json.loads((done / "study.json").read_text())
    assert [(entry["method"], entry["trials"]) for entry in entries] == [("SGD", 3), (AWKWARD, 2), ("../untuned", 0)]
    assert [entry["chosen"] for entry in entries] == [{"optimizer.lr": 0.03}, {"optimizer.lr": 1e-3}, {}]
    assert [len(entry["warnings"]) for entry in entries] == [0, 1, 0]
    assert "optimizer.lr=0.001 is at the edge" in (done / "table.md").read_text()
    assert {(run["seed"], run.get("test")) for run in eralab.ls(done) if "/tuning/" in run["folder"]} == {(0, None)}
    assert [row["n"] for row in eralab.compare([done]).rows if row["test/acc"]] == [3, 3, 3]

    scores = []
    for entry in entries:
        summaries = [eralab.Run(run).summary for run in entry["runs"]]
        assert [summary["seed"] for summary in summaries] == [1, 2, 3]
        assert all(Path(run).resolve().is_relative_to(done) for run in entry["runs"])
        scores.append([summary["test/acc"] for summary in summaries])
        low, high = stats.ttest_1samp(scores[-1], 0).confidence_interval()
        assert entry["test/acc"] == pytest.approx({"mean": (low + high) / 2, "ci95": (high - low) / 2})
    raw = [stats.ttest_rel(own, scores[0]).pvalue for own in scores[1:]]
    corrected = [min(max(2 * min(raw), p), 1) for p in raw]
    assert [entry["p"] for entry in entries] == [None, *map(pytest.approx, corrected)]
    best = max(entry["test/acc"]["mean"] for entry in entries)
    assert f"| **{100 * best:.2f} ±" in (done / "table.md").read_text()
    assert rf"\textbf{{{100 * best:.2f} $\pm$" in (done / "table.tex").read_text()

    assert [row["method"] for row in csv.DictReader((done / "table.csv").read_text().splitlines())][1] == f"'{AWKWARD}"
    assert r"=$\beta$\_2 \& 50\% \textless{}b\textgreater{}\$x\$ {[}a]" in (done / "table.tex").read_text()
    if HAS_REPORTS:
        shutil.copytree(done, "moved")
        page = eralab.report("moved").read_text()
        assert "<b>$x$" not in page
        assert "could not" not in page
        for name in ("curves", "tuning-optimizer.lr"):
            assert (done / f"{name}.pdf").read_bytes().startswith(b"%PDF")
            assert eralab.figure("moved", name).legends[0].get_texts()[0].get_text() == " SGD"
    if shutil.which("pdflatex"):
        start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        Path("paper.tex").write_text(f"{start}\n{(done / 'table.tex').read_text()}\\end{{document}}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)


def test_no_trial_asks_a_datamodule_for_the_test_set():
    methods = {"SGD": {"tune": {"optimizer.lr": [1e-3, 1e-2]}}, **SEARCHED}
    study = eralab.study(define(methods, "data._target_=toys.Guarded", "monitor=val/auroc", seeds=[7]))
    assert [entry["trials"] for entry in study.methods] == [2, 3]
    assert {marker.parent.absolute() for marker in study.path.rglob("tested")} == {
        Path(run) for entry in study.methods for run in entry["runs"]
    }
    trials = [eralab.Run(path).summary["val/auroc"] for path in study.path.glob("Adam/tuning/trial-*")]
    chosen = next(trial for trial in study.methods[1]["tuning"] if trial["values"] == study.methods[1]["chosen"])
    assert chosen["score"] == max(trials)
    assert "test/auroc" in (study.path / "table.md").read_text()


def test_no_batch_of_the_test_set_is_made_until_all_tuning_is_over(monkeypatch):
    gather, tests, moments = Split.gather, blobs().test.digests, []

    def spy(split, positions):
        if split.digests.equal(tests):
            moments.append({run["status"] for run in eralab.ls("out") if "/tuning/" in run["folder"]})
        return gather(split, positions)

    monkeypatch.setattr(Split, "gather", spy)
    eralab.study(define({"a": {"tune": {"optimizer.lr": [1e-3, 1e-2]}}}, seeds=1), ["hydra.sweep.dir=out"])
    assert moments == [{"finished"}] * 7  # one run's batches


def test_a_method_that_always_diverges_has_no_score_and_the_rest_have_theirs(capsys):
    wild = {"overrides": ["optimizer=sgd"], "tune": {"optimizer.lr": [1e30]}}
    methods = {"wild": wild, "fixed": {"overrides": ["optimizer=sgd", "optimizer.lr=1e30"]}, "tame": None}
    assert main(["study", define(methods, seeds=1, baseline="wild"), "hydra.sweep.dir=out"]) == 1
    assert [entry["test/acc"] is None for entry in json.loads(Path("out/study.json").read_text())] == [
        True,
        True,
        False,
    ]
    assert "fixed diverged on 1 of 1 seeds" in capsys.readouterr().err


def test_a_trial_that_crashes_stops_the_study_until_it_is_repeated():
    file = define(SEARCHED, callback("Trip", epoch=1, only="'001'"), seeds=1)
    with pytest.raises(eralab.RunError, match="ZeroDivisionError"):
        eralab.study(file, ["hydra.sweep.dir=out"])
    assert not Path("out/table.md").exists()
    assert None not in [trial["score"] for trial in eralab.study(file, ["hydra.sweep.dir=out"]).methods[0]["tuning"]]


@pytest.mark.parametrize(
    ("keys", "typed", "message"),
    [
        ({"baseline": "SDG"}, [], "Did you mean SGD"),
        ({"seeds": [0, 1]}, [], "tuning's seed=0"),
        ({"trials": 5}, [], "only lists"),
        ({"seed": 5}, [], "Did you mean seeds"),
        ({}, ["optimizer.lr=0.1"], "SGD sets optimizer.lr itself"),
        ({}, ["test=false"], "cannot take test=false"),
        ({}, ["monitor=train/loss"], "tunes on validation"),
        ({}, ["model=mlp,logreg"], "several values"),
        ({"methods": {"a": {"tune": {"optimizer.lrr": [1]}}}}, [], "Did you mean optimizer.lr"),
        ({"methods": {"a": {"tune": {"optimizer.lr": [1, -1]}}}}, [], "optimizer.lr=-1"),
        ({"methods": {"a": {"tune": {"seed": [1, 2]}}}}, [], "same for all methods"),
        ({"methods": {"a": None, "A": None}}, [], "share a folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_trains(keys, typed, message):
    with pytest.raises(eralab.UsageError, match=message):
        eralab.study(define(**{"methods": {"SGD": METHODS["SGD"]}} | keys), typed)
    assert not Path("runs").exists()


def test_the_shipped_study_tunes_each_rule_alike():
    plan = load_plan("optimizers", ["study.seeds=3"])
    assert {len(method.grid()) for method in plan.methods} == {4}
    assert (len({method.config.groups["optimizer"] for method in plan.methods}), plan.seeds) == (7, [1, 2, 3])


@pytest.mark.system
def test_a_study_that_is_killed_again_and_again_gives_the_same_table(start):
    file = define(
        {"SGD": METHODS["SGD"], **SEARCHED}, callback("Trip", epoch=1, action="wait", only="'1'"), baseline="SGD"
    )
    kills = 0
    while not Path("killed/study.json").exists():  # in a grid's trial, a search's trial and final runs
        before, process = len([*Path().glob("killed/**/tripped")]), start("study", file, "hydra.sweep.dir=killed")
        wait_for(lambda: len([*Path().glob("killed/**/tripped")]) > before or process.poll() is not None)  # noqa: B023
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            kills += 1
        assert finish(process).code in (0, -signal.SIGKILL)
    assert kills >= 3
    eralab.study(define({"SGD": METHODS["SGD"], **SEARCHED}, baseline="SGD"), ["hydra.sweep.dir=whole"])
    assert timeless("killed") == timeless("whole")


@pytest.mark.system
@pytest.mark.parametrize(
    "launcher", [["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"], ["hydra/launcher=submitit_local"]]
)
def test_a_launcher_gives_the_same_table_and_one_wandb_group(start, launcher):
    file = define(
        {"SGD": {"overrides": ["optimizer=sgd"], "tune": {"optimizer.lr": [0.03, 1e30]}}, **SEARCHED}, seeds=1
    )
    result = finish(start("study", file, *launcher, "logger=wandb", "hydra.sweep.dir=launched"))
    assert result.code == 0, result.err
    eralab.study(file, ["hydra.sweep.dir=alone"])
    assert timeless("launched") == timeless("alone")
    starts = [one for run in eralab.ls("launched") for one in sessions(run["folder"])]
    assert (len(starts), {run.run_group for run in starts}) == (7, {"launched"})
    assert "Adam/tuning/trial-002" in {run.display_name for run in starts}
