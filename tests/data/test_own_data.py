"""Training on the user's files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import eralab
from eralab import UsageError
from eralab.cli import main
from eralab.data import local

from files import as_folders, samples, save_image
from helpers import HAS_REPORTS, TOY


def train(path, *overrides):
    return eralab.train([*TOY[1:], "data=local", f"data.path={path}", *overrides])


def test_a_folder_with_any_name_trains_and_is_scored_from_anywhere(monkeypatch, capsys):
    as_folders("données (2)", *samples(200))
    run = train("données (2)", "hydra.run.dir=run")
    assert "Samples: 162 train, 18 val, 20 test" in capsys.readouterr().err
    run, moved = eralab.Run(run.path.absolute()), Path("moved").absolute()
    monkeypatch.chdir("run")
    assert run.evaluate()["acc"] == run.summary["test/acc"] > 0.9

    shutil.move("../données (2)", moved)
    assert run.evaluate(data=moved)["n"] == 20  # the run's own test split, and not its training samples too
    assert run.resume([f"data.path={moved}", "trainer.max_epochs=3"]).summary["epochs"] == 3


def test_images_are_decoded_once_and_again_when_one_changes():
    inputs, labels = samples()
    as_folders("set", inputs, labels)
    before = local("set").fingerprint
    (stored,) = Path(os.environ["ERALAB_CACHE"]).rglob("inputs")
    written = stored.stat().st_mtime_ns
    assert (local("set").fingerprint, stored.stat().st_mtime_ns) == (before, written)

    times = Path("set/0/0.png").stat()
    save_image("set/0/0.png", 255 - inputs[0])
    os.utime("set/0/0.png", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert local("set").fingerprint != before
    assert not stored.exists()


@pytest.mark.parametrize("shape", [(64,), (64, 2), (6, 6, 6)])
@pytest.mark.skipif(not HAS_REPORTS, reason="reports/ was deleted")
def test_signals_and_volumes_train_a_convolution_and_get_a_report(shape):
    inputs, labels = samples(150, shape)
    np.savez("data.npz", x_train=inputs / 100 - 1, y_train=labels)
    run = train("data.npz", "model=tiny_cnn", "optimizer.lr=0.003", "report=true")
    page = (run.path / "report.html").read_text()
    assert run.summary["test/acc"] > 0.8
    assert "could not be drawn" not in page
    assert ('id="confusion"' in page, 'id="saliency"' in page, 'id="filters"' in page) == (True, False, len(shape) < 3)


def test_unbalanced_classes_get_balanced_accuracy(capsys):
    inputs, _ = samples(200)
    np.savez("data.npz", x=inputs, y=np.random.default_rng(0).permutation(["common"] * 180 + ["rare"] * 20))
    run = train("data.npz")
    scores = run.evaluate()
    assert (scores["acc"], scores["balanced_acc"], scores["class_acc"]) == (0.9, 0.5, {"common": 1, "rare": 0})
    assert main(["eval", str(run.path)]) == 0
    assert capsys.readouterr().out.count("Balanced accuracy 50.00%. By class, worst first: rare 0.0%") == 2


@pytest.mark.parametrize(("count", "batch"), [(13, 1), (14, 5), (23, 1000)])
def test_any_number_of_samples_trains_at_any_batch_size(count, batch):
    run = train(as_folders("set", *samples(count)), f"data.batch_size={batch}", "+model.layers.fc1.batch_norm=true")
    assert run.summary["status"] == "finished"


def test_normalisation_can_be_given():
    as_folders("set", *samples())
    assert train("set", "+data.normalize={mean:[10],std:[2]}").model().spec.std == [2]
    with pytest.raises(UsageError, match="each of the 1 channels"):
        train("set", "+data.normalize={mean:[1,2],std:[2,2]}")


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA counts mappings only on Linux")
@pytest.mark.system
def test_a_set_larger_than_memory_trains_from_the_map():
    """The process may allocate 250 MB beyond its imports, and the data is 400 MB."""
    labels = np.arange(25_000) % 2
    rows = (200 * labels[:, None] + np.random.default_rng(0).integers(4, size=(25_000, 128))).astype(np.uint8)
    np.savez_compressed("big.npz", x=np.broadcast_to(rows[:, None], (25_000, 128, 128)), y=labels)
    script = """
import re, resource, sys, eralab, eralab.training
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 250_000_000,) * 2)
print(eralab.train(sys.argv[1:]).summary["test/acc"])
"""
    overrides = [
        *TOY[1:],
        "data=local",
        "data.path=big.npz",
        "model=logreg",
        "data.batch_size=100",
        "schedule.epochs=1",
    ]
    done = subprocess.run([sys.executable, "-c", script, *overrides], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["1.0"], done.stderr
