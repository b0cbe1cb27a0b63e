"""The files that eralab ships in conf/ learn digits at their defaults. A fork's own files only have to parse."""

import json
from pathlib import Path

import onnxruntime
import pytest
import torch
import yaml

import eralab
from eralab.config.compose import CONF
from eralab.data import mnist

from helpers import HAS_REPORTS, ROOT, shipped

SHORT = ["data.fraction=0.04", "data.batch_size=50", "trainer.limit_val_batches=10", "test=false", "report=false"]
NARROW = [*(f"model.layers.{name}.filters=24" for name in ("a1", "b1", "c1")), "optimizer=muon"]
SMALLER = {
    "model=timm": ["model.name=test_resnet", "model.size=32", "optimizer=adam", "optimizer.lr=0.01"],
    "model=whitened_cnn": NARROW,
    "model=wide_cnn": NARROW,
}


def choices(*names):
    return [f"{group}={name}" for group in names for name in shipped(group)]


def test_every_file_is_valid_yaml():
    for file in CONF.rglob("*.yaml"):
        assert isinstance(yaml.safe_load(file.read_bytes()), dict | None), file


@pytest.mark.parametrize("choice", choices("model"))
def test_every_model_learns_digits_and_can_be_reported_and_exported(choice):
    epochs = 4 if choice in ("model=logreg", "model=resnet") else 2
    run = eralab.train([*SHORT, choice, *SMALLER.get(choice, []), f"trainer.max_epochs={epochs}"])
    assert run.summary["val/acc"] > 0.6

    if HAS_REPORTS:
        page = run.report().read_text()
        assert "could not be drawn" not in page
        assert ('id="filters"' in page) == (choice not in ("model=logreg", "model=mlp", "model=tiny_mlp"))
        assert len(page) < 5e6

    run.export("model.onnx")
    session, digits = onnxruntime.InferenceSession("model.onnx"), mnist().test.gather(slice(33))[0].float()
    with torch.no_grad():
        expected = run.model()(digits)
    logits, probabilities = map(torch.from_numpy, session.run(None, {"inputs": digits.numpy()}))
    torch.testing.assert_close((logits, probabilities), (expected, expected.softmax(1)), atol=1e-4, rtol=0)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list("0123456789")
    assert str(ROOT).encode() not in Path("model.onnx").read_bytes()


@pytest.mark.parametrize("choice", choices("optimizer", "schedule", "module", "callbacks"))
def test_every_training_rule_learns_digits(choice):
    assert eralab.train([*SHORT, "model=tiny_mlp", choice, "trainer.max_epochs=2"]).summary["val/acc"] > 0.75


@pytest.mark.parametrize("choice", choices("experiment"))
def test_every_experiment_learns_digits(choice):
    fraction = (
        0.03 if choice.endswith(("_best", "_fast", "handwriting")) else 0.1
    )  # the largest networks, and the quickest to learn
    run = eralab.train([*SHORT, choice, "data=mnist", f"data.fraction={fraction}", "trainer.max_epochs=2"])
    assert run.summary["val/acc"] > 0.6


@pytest.mark.parametrize("choice", choices("debug"))
def test_debugging_never_scores_the_test_set(choice):
    run = eralab.train(["model=tiny_mlp", "data.fraction=0.02", "report=false", choice])
    assert (run.summary["status"], run.summary["test/acc"]) == ("finished", None)
    if choice == "debug=overfit":
        assert run.metrics[-1]["train/acc"] == 1
    if choice == "debug=profile":
        assert "training_step" in Path(run.path, "fit-profile.txt").read_text()
