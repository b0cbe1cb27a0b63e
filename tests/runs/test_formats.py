"""Runs stored by each released format open, score and resume. fixtures/make.py wrote them."""

import json
import shutil
from pathlib import Path

import pytest

import eralab

from helpers import ROOT, same, timeless, weights

STORED = ROOT / "tests/fixtures/format1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def _copied(_in_an_empty_folder):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_run_opens_scores_and_ends_as_its_release_ended_it(name):
    run, table = eralab.Run(name, trust=name == "datamodule"), name in ("table", "wandb")
    history = timeless(run)
    assert (run.summary["status"], len(history)) == ("interrupted", run.summary["epochs"])
    scored = run.evaluate("val", data="table.csv" if table else None)
    assert scored["acc"] == pytest.approx(run.summary["val/acc"], abs=2e-4)

    run.resume(["data.path=table.csv"] if table else [])
    assert (run.summary["status"], timeless(run)[: len(history)]) == ("finished", history)
    assert run.evaluate()["acc"] == run.summary["test/acc"]
    # Other processors round differently. Muon's unshared bias now takes another step, as it always should have.
    for ours, theirs in zip(run.metrics, EXPECTED[name]["metrics"], strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=0.15 if name == "muon" else 2e-3)


def test_a_run_of_format_2_goes_on_from_within_its_epoch():
    stored = ROOT / "tests/fixtures/format2"
    run, expected = eralab.Run(shutil.copytree(stored / "era", "newer")), (stored / "expected.json").read_text()
    assert run.evaluate("val")["acc"] == pytest.approx(run.summary["val/acc"], abs=2e-4)
    for ours, theirs in zip(run.resume().metrics, json.loads(expected)["era"]["metrics"], strict=True):
        assert ours | {"seconds": 0} == pytest.approx(theirs | {"seconds": 0}, rel=2e-3)
    assert "Continuing in epoch 3, after 5 batches" in Path("newer/train.log").read_text()


def test_a_run_stopped_between_eras_goes_on_with_a_rollback():
    run = eralab.Run("digits")
    stored = weights(run)
    assert run.config["model"]["layers"]["conv1"]["filters"] == 2
    run.resume()
    assert [row["lr"] for row in run.metrics] == pytest.approx([3e-3, 2.85e-3, 3e-4])
    assert run.summary["test/acc"] > 0.8
    assert not same(stored, weights(run))


def test_a_stored_run_keeps_its_wandb_id():
    run_id = eralab.Run("wandb").summary["wandb"]["id"]
    eralab.Run("wandb").resume(["data.path=table.csv"])
    assert len(list(Path("wandb/wandb").glob(f"offline-run-*-{run_id}"))) == 1


def test_the_command_that_began_a_stored_run_continues_it():
    overrides = eralab.Run("table").summary["overrides"]
    assert eralab.train(overrides).summary["test/acc"] == EXPECTED["table"]["test/acc"]
    assert "Continuing after epoch 0" in Path("table/train.log").read_text()


def test_a_stored_search_goes_on():
    pytest.importorskip("eralab.sweeps")
    first = timeless(eralab.Run("search/trial-000"))
    found = eralab.search("space.yaml", ["data.path=table.csv", "data.batch_size=20", "hydra.sweep.dir=search"])
    assert (found.winner["trials"], found.failures, timeless(eralab.Run("search/trial-000"))) == (3, [], first)
    assert found.winner["test/acc"] == eralab.Run(found.path / found.winner["run"]).evaluate(data="table.csv")["acc"]
    assert len(eralab.compare(["search"]).rows) == 3


def test_a_stored_run_with_its_own_datamodule_still_notices_changed_data(monkeypatch):
    monkeypatch.setattr("toys.Loaders.on_after_batch_transfer", lambda self, batch, index: (batch[0] / 99, batch[1]))
    run = eralab.Run("datamodule", trust=True)
    for action in (run.evaluate, run.resume):
        with pytest.raises(eralab.UsageError, match="has changed"):
            action()
