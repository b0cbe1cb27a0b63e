"""A result belongs to the code that made it."""

import importlib
import sys
import zipfile
from pathlib import Path

import pytest

import eralab
from eralab import UsageError
from eralab.cli import main

from helpers import TOY, callback, contents

MODEL = """import importlib
from torch import nn
from my_sizes import WIDTH

class Net(nn.Sequential):
    def __init__(self):
        gate = importlib.import_module("my_gate").Gate
        super().__init__(nn.Flatten(), nn.Linear(64, WIDTH), gate(), nn.Linear(WIDTH, 3))
"""
FILES = {
    "my_net": MODEL,
    "my_sizes": "WIDTH = 8\n",
    "my_gate": "from torch.nn import ReLU as Gate\n",
    "my_other": MODEL,
}
OWN = ["~model.layers", "model._target_=my_net.Net"]


def edit(name, text):
    """As if between two commands, the second of which loads everything anew."""
    Path(f"{name}.py").write_text(text)
    for module in FILES:
        sys.modules.pop(module, None)
    importlib.invalidate_caches()


@pytest.fixture(autouse=True)
def _project(_in_an_empty_folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, text in FILES.items():
        edit(name, text)


def compare():
    pytest.importorskip("eralab.sweeps")
    return eralab.compare(["."])


def test_a_run_stores_the_modules_that_it_loaded_and_no_others(train):
    train("~model.layers", "model._target_=my_other.Net")
    with zipfile.ZipFile(train(*OWN).path / "code.zip") as archive:
        names = archive.namelist()
        assert archive.read("my_net.py").decode() == MODEL
    assert {"my_sizes.py", "toys.py", "eralab/classifier.py", "eralab/optim/rules.py"} <= set(names)
    assert not [name for name in names if name.startswith(("my_other", "torch", "eralab/reports", "eralab/cli"))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("my_net", MODEL.replace("gate(), ", "")),
        ("my_sizes", "WIDTH = 9"),
        ("my_gate", "from torch.nn import ELU as Gate"),
    ],
)
def test_runs_of_different_code_are_never_pooled_and_the_file_is_named(train, name, text):
    train(*OWN)
    edit(name, text)
    train(*OWN)
    train(*OWN, "seed=1")
    comparison = compare()
    assert (sorted(row["n"] for row in comparison.rows), comparison.left_out) == ([1, 2], [])
    assert len({row["settings"]["code"] for row in comparison.rows if f"{name}.py" in row["settings"]["code"]}) == 2


def test_comments_docstrings_layout_and_unused_modules_change_nothing(train):
    train(*OWN, folder="first")
    edit("my_other", "broken(")
    edit("my_sizes", '"""Sizes."""\n\nWIDTH = (\n  8  # enough\n)\n')
    train(*OWN, folder="first")
    train(*OWN, "seed=1")
    assert [(row["n"], row["settings"]) for row in compare().rows] == [(2, {})]


def test_training_into_a_finished_run_of_other_code_is_refused(train, capsys):
    run = train(*OWN, folder="run")
    edit("my_gate", "from torch.nn import ELU as Gate")
    before = contents("run")
    assert main(["train", *TOY, *OWN, "hydra.run.dir=run"]) == 2
    assert "my_gate.py has changed since.\nTo train the new code, choose another" in capsys.readouterr().err
    run.resume()
    assert contents("run") == before


def test_resuming_records_the_change_and_the_run_then_matches_neither_code(train):
    options = [*OWN, "trainer.max_epochs=3"]
    train(*options, "seed=1")
    run = train(*OWN)
    edit("my_gate", "from torch.nn import ELU as Gate")
    run.resume(["trainer.max_epochs=3"])
    train(*options, "seed=2")
    assert run.summary["code_changes"] == [{"epoch": 2, "files": ["my_gate.py"]}]
    assert [row["n"] for row in compare().rows] == [1, 1, 1]


def test_a_bug_that_is_mended_before_the_first_epoch_ends_leaves_no_trace(train):
    with pytest.raises(ZeroDivisionError):
        train(*OWN, callback("Trip", epoch=0), folder="run")
    edit("my_sizes", "WIDTH = 9")
    assert train(*OWN, callback("Trip", epoch=0), folder="run").summary["code_changes"] == []


def test_a_repeated_sweep_goes_on_and_marks_the_rows_of_earlier_code(capsys):
    pytest.importorskip("eralab.sweeps")
    command = ["train", "-m", *TOY, *OWN, "hydra.sweep.dir=grid"]
    assert main([*command, "seed=0,1"]) == 0
    assert "earlier" not in capsys.readouterr().out
    edit("my_sizes", "WIDTH = 9")
    assert main([*command, "seed=0,1,2"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if "my_sizes.py" in line]
    assert sorted(("(earlier code)" in row, row.replace(" (earlier code)", "").split()[2]) for row in rows) == [
        (False, "1"),
        (True, "2"),
    ]


def test_a_repeated_search_goes_on_and_says_so(capsys):
    pytest.importorskip("eralab.sweeps")
    Path("space.yaml").write_text("{trials: 1, space: {optimizer.lr: {low: 0.001, high: 0.01}}}")
    eralab.search("space.yaml", [*TOY, *OWN, "hydra.sweep.dir=found"])
    edit("my_gate", "from torch.nn import ELU as Gate")
    assert eralab.search("space.yaml", [*TOY, *OWN, "hydra.sweep.dir=found", "search.trials=2"]).winner["trials"] == 2
    assert "earlier code: my_gate.py" in capsys.readouterr().err


def test_a_record_that_names_a_file_elsewhere_is_refused(train):
    run = train()
    with zipfile.ZipFile(run.path / "code.zip", "w") as archive:
        archive.writestr("../../secret.py", "")
    with pytest.raises(UsageError, match=r"code\.zip is damaged"):
        run.resume()
