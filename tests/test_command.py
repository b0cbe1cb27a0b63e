"""The command as a user meets it: on a terminal, in a pipe, installed, and in a checkout."""

import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from helpers import HAS_REPORTS, TOY, commit_all, finish

SHORT = ["model=logreg", "trainer.max_epochs=1"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_in_a_checkout_an_edit_to_conf_takes_effect_is_recorded_and_only_plain_lines_are_printed(checkout):
    commit = commit_all(checkout)
    file = checkout / "conf/optimizer/rmsprop.yaml"
    file.write_text(file.read_text().replace("lr: 3e-4", "lr: 7e-4"))

    done = run(sys.executable, checkout / "src/train.py", *SHORT, "hydra.run.dir=run")
    result, interval, others, folder = done.stdout.splitlines()
    assert (interval[:12], others[:12]) == ("95% interval", "balanced_acc")
    assert (result[:15], folder) == ("Test accuracy 9", "Run folder: run")
    words = [line.split()[0] for line in done.stderr.splitlines() if line.strip(" ─")]
    assert (
        words
        == ["logreg,", "10", "Samples:", "layer", "input", "out", "total", "epoch", "0"] + ["Report:"] * HAS_REPORTS
    )
    assert "7.00e-04" in done.stderr
    assert "\x1b" not in done.stderr
    assert "+lr: 7e-4" in Path("run/code.diff").read_text()
    assert commit in Path("run/summary.json").read_text()


def test_the_wheel_trains_in_an_empty_folder(checkout):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist", checkout)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *Path("dist").iterdir())
    shutil.rmtree(checkout)
    Path("empty").mkdir()
    env = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    assert "site" in run(sys.executable, "-c", "from eralab.config.compose import CONF; print(CONF)", env=env).stdout
    assert "Test accuracy" in run(Path("site/bin/eralab").absolute(), "train", *SHORT, cwd="empty", env=env).stdout


def test_a_terminal_gets_a_progress_bar_and_its_cursor_back(start):
    ours, theirs = pty.openpty()
    process = start("train", *TOY, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert finish(process).code == 0
    assert "━" in shown.decode()
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")
