"""Reports and pictures of real runs."""

import base64
import html
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import eralab
from eralab import UsageError
from eralab.cli import main

from files import samples
from helpers import TOY, assert_same_run, callback, checkpoint
from toys import Watch


def figures(page):
    """The texts in each figure of a page."""
    found = re.findall(r'<figure id="([^"]+)">.*?base64,([^"]+)"', page, re.DOTALL)
    return {
        name: [text.strip() for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()] for name, svg in found
    }


def test_a_single_run_writes_a_whole_page_whose_command_repeats_it(train):
    run = train(
        "report=auto", "model=tiny_cnn", "seed=null", "schedule.epochs=[2,1]", "+data.shape=[3,16,16]", "+data.noise=3"
    )
    page = (run.path / "report.html").read_text()
    drawn = figures(page)
    assert len(drawn) == 19
    assert re.search(r">class</th><th>samples</th>.*<th>auroc</th><th>ap</th>", page)
    assert f"<strong>{run.summary['test/acc']:.2%}</strong>" in page
    assert {"best epoch", "new era, rolled back"} <= set(drawn["loss"])
    assert not re.search(r"https?://|<script", page)
    command = shlex.split(html.unescape(re.search(r"<pre>(.*)</pre>", page)[1]))
    assert_same_run(run, eralab.train([*command[2:], "report=false"]))


def test_class_names_stay_text_in_the_page_and_the_plots():
    inputs, labels = samples(150, noise=3)
    names = ["$x_1$", "<script>", "_$\\bad{$"]
    np.savez("<b>.npz", x=inputs, y=np.array(names)[labels * (np.arange(150) % 2)])
    run = eralab.train([*TOY[1:], "data=local", "data.path=<b>.npz"])
    assert main(["report", str(run.path), "--figures", "pdf"]) == 0
    page = (run.path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script>|<b>|could not be drawn", page)
    for name in ("confusion", "classes", "features"):
        assert set(names) <= set(figures(page)[name]), name
        assert (run.path / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


def test_a_hundred_classes(train):
    page = train("+data.classes=100", "+data.train=300", "+data.held=300").report().read_text()
    assert "predicted class, by number" in figures(page)["confusion"]
    assert "could not be drawn" not in page


@pytest.mark.parametrize("epoch", [0, 1])
def test_an_interrupted_run(train, epoch):
    with pytest.raises(KeyboardInterrupt):
        train(callback("Trip", epoch=epoch, action="SIGINT"), folder="run")
    page = eralab.report("run", trust=True).read_text()
    assert "Its status is interrupted" in page
    assert ("confusion" in figures(page)) == bool(epoch)


def test_a_failing_report_never_fails_the_run(train, capsys):
    Path("run/report.html").mkdir(parents=True)
    assert train("report=true", folder="run").summary["status"] == "finished"
    assert "its report could not be written" in capsys.readouterr().err


def test_divergence_is_marked_and_the_norms_are_the_layers(train):
    run = train("schedule.epochs=3", callback("Watch"), callback("Spoil", epochs=[1], factor="spoilt"))
    assert "diverged, rolled back" in run.figure("loss")._repr_svg_()
    norms = checkpoint(run)["callbacks"]["Norms"]
    assert norms["weights"][2]["fc2"] == pytest.approx(
        Watch.latest.ends[2][0]["network.layers.fc2.operation.weight"].norm()
    )
    assert [list(row) for row in norms["gradients"]] == [["fc1", "fc2", "out"]] * 3
    with pytest.raises(UsageError, match="does not apply"):
        run.figure("filters")


def test_a_sweep_gets_one_page_and_its_jobs_none():
    sweep = eralab.sweep([*TOY, "report=auto", "model=logreg,tiny_mlp", "optimizer.lr=1e-4,1e-2", "seed=0,1"])
    assert not list(sweep.path.rglob("*.html"))
    page = eralab.report(sweep.path).read_text()
    assert list(figures(page)) == ["accuracy", "loss", "seconds", "parameters", "by-model", "by-optimizer.lr"]
    assert page.count("<tr>") == 5
    assert "tiny_mlp, 0.01" in figures(page)["accuracy"]


def test_the_visualizer_saves_pictures_and_changes_no_result(train):
    options = [
        "model=tiny_cnn",
        "schedule.epochs=4",
        "+model.layers.conv2.batch_norm=true",
        "+model.layers.conv2.dropout=0.3",
    ]
    run = train(*options, "callbacks.visualizer.every=3")
    saved = {file.name for file in (run.path / "pictures").iterdir()}
    assert saved >= {f"epoch00{epoch}-{name}.png" for epoch in (0, 3) for name in ("inputs", "filters", "activations")}
    assert not any("001" in name for name in saved)
    assert_same_run(run, train(*options))
