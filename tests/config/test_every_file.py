"""Every file in conf/ learns at its defaults. A new file is picked up by itself."""

from pathlib import Path

import pytest

import eralab
from eralab.config.compose import groups

SHORT = ["data.fraction=0.04", "data.batch_size=50", "trainer.limit_val_batches=10", "test=false"]


def choices(*names):
    return [f"{group}={name}" for group in names for name in groups()[group]]


@pytest.mark.parametrize("choice", choices("model"))
def test_every_model_learns_digits(choice):
    epochs = 4 if choice in ("model=logreg", "model=resnet") else 2
    assert eralab.train([*SHORT, choice, f"trainer.max_epochs={epochs}"]).summary["val/acc"] > 0.6


@pytest.mark.parametrize("choice", choices("optimizer", "schedule", "module", "callbacks"))
def test_every_training_rule_learns_digits(choice):
    assert eralab.train([*SHORT, "model=tiny_mlp", choice, "trainer.max_epochs=2"]).summary["val/acc"] > 0.75


@pytest.mark.parametrize("choice", choices("experiment"))
def test_every_experiment_learns_digits(choice):
    assert eralab.train([*SHORT, "data.fraction=0.1", choice, "trainer.max_epochs=2"]).summary["val/acc"] > 0.6


@pytest.mark.parametrize("choice", choices("debug"))
def test_debugging_never_scores_the_test_set(choice):
    run = eralab.train(["model=tiny_mlp", "data.fraction=0.02", choice])
    assert (run.summary["status"], run.summary["test/acc"]) == ("finished", None)
    if choice == "debug=overfit":
        assert run.metrics[-1]["train/acc"] == 1
    if choice == "debug=profile":
        assert "training_step" in Path(run.path, "fit-profile.txt").read_text()
