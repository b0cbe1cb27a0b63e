"""What a fork's owner may do to the project."""

import os
import shutil
import subprocess
import sys

import pytest

from helpers import ROOT

PROGRAM = f"""
import shutil, eralab
from eralab.cli import main
short = ["model=logreg", "data.fraction=0.01", "trainer.max_epochs=1"]
assert main(["train", "-m", *short, "callbacks=none", "hydra.sweep.dir=grid"]) == 0
assert eralab.train(short).evaluate()["acc"] > 0.1
assert eralab.Run(shutil.copytree(r"{ROOT}/tests/fixtures/format1/digits", "old")).resume().summary["test/acc"] > 0.8
print("exits", main(["report", "old"]), main(["compare", "old"]))
"""


@pytest.mark.parametrize(("part", "exits"), [("reports", "exits 2"), ("sweeps", " 2\n")])
@pytest.mark.system
def test_a_tool_can_be_deleted_with_its_line_in_conf(checkout, part, exits):
    pytest.importorskip(f"eralab.{part}")
    shutil.rmtree(checkout / "src/eralab" / part)
    file = checkout / "conf/config.yaml"
    file.write_text("".join(line for line in file.read_text().splitlines(True) if f"eralab/{part}/" not in line))
    env = os.environ | {"PYTHONPATH": str(checkout / "src")}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=env, capture_output=True, text=True)
    assert exits in done.stdout[done.stdout.find("exits") :], done.stderr
    assert f"This needs src/eralab/{part}/" in done.stderr


MODEL = """
from typing import TYPE_CHECKING

from torch import nn

if TYPE_CHECKING:
    from collections.abc import Sequence as Sizes

    from torch.nn import Module


def build(widths: Sizes[int]) -> Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(784, widths[0]), nn.Linear(widths[0], 10))
"""


def test_annotations_may_name_what_only_a_type_checker_imports(checkout):
    (checkout / "src/mine.py").write_text(MODEL)
    (checkout / "conf/model/mine.yaml").write_text("_target_: mine.build\nwidths: [16]\n")
    command = [sys.executable, checkout / "src/train.py", "model=mine", "data.fraction=0.01", "trainer.max_epochs=1"]
    env = os.environ | {"PYTHONPATH": str(checkout / "src")}
    done = subprocess.run([*command, "report=false"], env=env, capture_output=True, text=True)
    assert "Test accuracy" in done.stdout + done.stderr, done.stderr
