"""A researcher's own LightningDataModule or torch Dataset, through src/train.py."""

from pathlib import Path

import pytest

import researcher
from helpers import TOY, callback, contents, plain, same, timeless, weights
from toys import Watch

MODULE = [*TOY, "data._target_=researcher.Module"]


def notes():
    return Path("notes").read_text().splitlines()


@pytest.mark.parametrize("kind", ["+data.form=dict", "+data.form=indexed", "+data.stream=true"])
def test_any_batch_structure_trains_with_or_without_a_length_or_a_test_loader(script, kind):
    run = script(*MODULE, kind)
    assert (run.summary["status"], run.summary["test/acc"]) == ("finished", None)
    assert run.summary["val/acc"] > 0.9
    assert notes() == ["prepare", "setup fit of 1", "teardown after 1 starts"]


@pytest.mark.parametrize("kind", ["+data.generator=true", "+data.stream=true"])
def test_its_state_is_restored_and_it_resumes_to_the_same_bits(script, kind):
    resumed = script(*MODULE, kind, "trainer.max_epochs=1").resume(["trainer.max_epochs=3"])
    assert notes()[-1] == "teardown after 2 starts"
    whole = script(*MODULE, kind, "trainer.max_epochs=3")
    assert timeless(resumed) == timeless(whole)
    assert same(weights(resumed), weights(whole))


def test_two_ranks_prepare_once_divide_the_samples_and_score_each_once(script):
    run = script(*plain("Regressor", "monitor=val/mae", epochs=1), MODULE[-1], "trainer.devices=2")
    assert sorted(notes())[:3] == ["prepare", "setup fit of 2", "setup fit of 2"]
    assert run.metrics[0]["batch"] == 1  # three batches on each rank
    assert run.evaluate("val")["mae"] == pytest.approx(run.summary["val/mae"])


def test_a_stored_run_opens_although_its_module_ignores_the_batch_size(script, monkeypatch):
    class Fixed(researcher.Module):
        def __init__(self):
            super().__init__(batch_size=16)

    run = script(*MODULE)
    monkeypatch.setattr(researcher, "Module", Fixed)
    assert run.evaluate("val")["acc"] == pytest.approx(run.summary["val/acc"])
    assert run.resume(["trainer.max_epochs=3"]).summary["epochs"] == 3
    assert script(*MODULE) == 2


def test_a_common_key_reaches_a_module_that_takes_it_and_is_refused_otherwise(script, capsys):
    script(*MODULE, "data.shuffle=false", callback("Watch"))
    assert Watch.latest.batches[0][1].tolist() == [index % 3 for index in range(16)]
    assert script(*MODULE, "data.fraction=0.5") == 2
    assert "does its own fraction" in capsys.readouterr().err


def test_a_torch_dataset_is_split_and_served_by_workers(script):
    run = script(*TOY, "data._target_=researcher.Samples", "+data.noted=true", "+data.num_workers=1")
    assert (run.summary["test/n"], run.model().spec.classes) == (15, ["a", "b", "c"])
    assert run.summary["test/acc"] > 0.9
    assert len(notes()) > 2 * 122


def test_a_split_in_the_constructor_is_seeded_and_each_loader_is_scored_alone(script):
    first, second = (script(*TOY, "data._target_=researcher.SplitEarly", f"seed={seed}") for seed in (0, 1))
    assert first.summary["data"] == second.summary["data"]
    assert first.summary["test/n"] == 30
    assert first.summary["test/loss/dataloader_idx_1"] == pytest.approx(
        first.summary["val/loss/dataloader_idx_1"], rel=1e-5
    )


def test_a_modules_defaults_yield_only_to_what_was_chosen_and_a_secret_is_not_stored(script, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    script(*TOY, "data._target_=researcher.SplitEarly")
    run = script(*TOY, "data._target_=researcher.SplitEarly", "data.shuffle=true", "+data.key=${oc.env:TOKEN}")
    assert notes() == ["False None", "True hunter2"]
    assert not any(b"hunter2" in content for content in contents(run.path).values())
