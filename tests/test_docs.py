"""The examples in docs/extending.md, the notebooks, and the links between pages."""

import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import nbclient
import nbformat
import pytest

import eralab

from helpers import HAS_REPORTS, HAS_SWEEPS, ROOT

SHORT = ["data.fraction=0.1", "data.batch_size=50", "trainer.max_epochs=2", "test=false", "report=false"]


@pytest.mark.system
def test_the_examples_of_extending_learn_and_their_runs_open_without_trust(checkout):
    commands = []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL):
        if language == "sh":
            commands += [[*shlex.split(line)[2:], *SHORT] for line in code.splitlines()]
        else:
            (checkout / code.splitlines()[0].removeprefix("# ")).write_text(code)
    program = f"""import eralab
for overrides in {commands}:
    print("score", eralab.Run(eralab.train(overrides).path).evaluate("val")["acc"])"""
    env = os.environ | {"PYTHONPATH": str(checkout / "src")}
    done = subprocess.run([sys.executable, "-Pc", program], cwd=checkout, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores = list(map(float, re.findall("score (.*)", done.stdout)))
    assert len(scores) == len(commands) > 5
    assert min(scores) > 0.7
    (student,) = (
        eralab.Run(path) for path in (checkout / "runs").iterdir() if "Distill" in str(eralab.Run(path).config)
    )
    assert student.metrics[0]["train/teacher_acc"] > 0.7  # as it would not be on inputs that are normalised twice
    assert any("train/size" in eralab.Run(path).metrics[0] for path in (checkout / "runs").iterdir())


@pytest.mark.system
@pytest.mark.skipif(not (HAS_REPORTS and HAS_SWEEPS), reason="the notebooks draw and sweep")
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path):
    notebook = nbclient.NotebookClient(nbformat.read(path, 4), timeout=400).execute()
    outputs = json.dumps([cell.get("outputs", []) for cell in notebook.cells])
    assert outputs.count('"image/') >= 3
    assert "Warning" not in outputs


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = Path(page.parent, target or page.name)
        assert file.exists()
        headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_shows_training_as_it_is():
    (shown,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert textwrap.indent(shown, "    ") in (ROOT / "src/eralab/training.py").read_text()
