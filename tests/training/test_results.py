"""The numbers that a run reports are the true ones."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import eralab
from eralab.cli import main
from eralab.data.datamodule import DataModule
from eralab.data.loader import Data
from eralab.hardware import best_precision

from helpers import BUSY, HAS_REPORTS, TOY, assert_same_run, callback, checkpoint, same, weights
from toys import Watch, blobs


@pytest.mark.parametrize("seed", [0, 7])
def test_a_seed_twice_gives_the_same_bits_and_another_does_not(train, seed):
    first = train(*BUSY, f"seed={seed}")
    torch.rand(5)
    assert_same_run(first, train(*BUSY, f"seed={seed}"))
    assert not same(weights(first), weights(train(*BUSY, f"seed={seed + 1}")))


def test_a_drawn_seed_is_recorded(train):
    drawn = train("seed=null")
    assert drawn.summary["seed"] == drawn.config["seed"] != train("seed=null").summary["seed"]
    assert_same_run(drawn, train(f"seed={drawn.summary['seed']}"))


def test_the_sanity_check_touches_neither_the_best_score_nor_patience(train):
    # The first weights are good and each epoch spoils them, so a sanity check that counted would stay the best.
    options = [f"init_from={train().path}", "schedule.epochs=4", "callbacks.early_stopping.patience=1"]
    options += [callback("Spoil", epochs=[0, 1, 2, 3]), callback("Watch")]
    plain, checked = train(*options), train(*options, "trainer.num_sanity_val_steps=2")
    assert len(Watch.latest.val_batches) == 2 + 7 * checked.summary["epochs"]
    assert checked.summary["val/acc"] < 0.5
    assert_same_run(plain, checked)


def test_the_result_is_the_best_epochs_and_last_ckpt_holds_the_last(train):
    run = train("schedule.epochs=3", callback("Spoil", epochs=[2]), callback("Watch"))
    assert run.summary["best_epoch"] == 1
    assert (checkpoint(run, "best")["epoch"], checkpoint(run, "last")["epoch"]) == (1, 2)
    assert same(weights(run, "best"), Watch.latest.ends[1][0])
    assert same(weights(run, "last"), Watch.latest.ends[2][0])

    inputs, labels = blobs().test.gather(slice(None))
    assert run.summary["test/acc"] == int((run.model()(inputs).argmax(1) == labels).sum()) / 101
    assert run.summary["test/acc"] > eralab.Run(run.path / "checkpoints/last.ckpt", trust=True).evaluate()["acc"]


def test_epoch_metrics_weigh_each_sample_once(train):
    run = train("+data.train=37", "optimizer=sgd", "optimizer.lr=1e-30", "trainer.accumulate_grad_batches=2")
    for name, split in (("train", blobs(train=37).train), ("val", blobs().val)):
        logits = run.model()(split.inputs)
        assert run.metrics[0][f"{name}/loss"] == pytest.approx(
            torch.nn.functional.cross_entropy(logits, split.labels).item()
        )
        assert run.metrics[0][f"{name}/acc"] == int((logits.argmax(1) == split.labels).sum()) / len(split)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_moved_checkpoint_alone_gives_exactly_the_reported_score(precision, capsys):
    options = ["model=tiny_cnn", "model.layers.conv1.filters=3", "data.fraction=0.005", "data.normalize=unit"]
    short = ["trainer.max_epochs=1", "trainer.limit_val_batches=1", "optimizer=adam", "trainer.gradient_clip_val=1"]
    run = eralab.train([*options, *short, f"trainer.precision={precision}"])
    summary, moved = run.summary, Path("my model [é].ckpt")
    run.checkpoint.rename(moved)
    shutil.rmtree("runs")
    capsys.readouterr()
    assert main(["eval", str(moved), "--json"]) == 0
    tested = {name.removeprefix("test/"): value for name, value in summary.items() if name.startswith("test/")}
    assert json.loads(capsys.readouterr().out) == tested


def test_a_compiled_models_checkpoint_loads_safely(train):
    graphs = []  # Dynamo traces and wraps as usual; this backend only spares the test a C++ compiler's minute
    with torch.compiler.set_stance(force_backend=lambda graph, inputs: graphs.append(graph) or graph):
        compiled = train("module.compile=true")
    assert graphs
    assert weights(compiled).keys() == weights(train()).keys()
    assert compiled.evaluate()["acc"] == compiled.summary["test/acc"]


def test_launches_in_the_same_second_get_their_own_folders(monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "the-same-second")
    assert eralab.train(TOY).path != eralab.train(TOY).path
    assert len(list(Path("runs").glob("the-same-second*/summary.json"))) == 2


def test_the_folder_holds_what_the_docs_list(train):
    run = train()
    assert (
        (run.path / "metrics.csv")
        .read_text()
        .startswith("epoch,era,lr,momentum,train/loss,train/acc,val/loss,val/acc,seconds\n0,0,0.0003,0.65,")
    )
    assert "Test accuracy" in (run.path / "train.log").read_text()
    assert (
        run.summary.items()
        >= {"format": 2, "status": "finished", "seed": 0, "epochs": 2, "precision": "32-true"}.items()
    )
    assert run.summary["versions"]["torch"] in torch.__version__
    assert run.summary["train_seconds"] > sum(row["seconds"] for row in run.metrics)


def test_the_datamodule_serves_all_three_splits():
    module = DataModule(Data.prepare(blobs(train=40, held=25), batch_size=16))
    loaders = (module.train_dataloader(), module.val_dataloader(), module.test_dataloader())
    assert [[len(labels) for _, labels in loader] for loader in loaders] == [[16, 16, 8], [16, 9], [16, 9]]


@pytest.mark.parametrize(("flags", "precision"), [({"avx2": True}, "32-true"), ({"avx512_bf16": True}, "bf16-mixed")])
def test_auto_precision_needs_native_bf16(flags, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert best_precision(torch.device("cpu")) == precision


@pytest.mark.gpu
def test_a_gpu_is_used_by_default_and_holds_the_data():
    run = eralab.train([*TOY[:4], *BUSY, callback("Watch")])
    assert Watch.latest.batches[0][0].is_cuda
    assert run.summary["hardware"] == torch.cuda.get_device_name()
    assert run.evaluate()["acc"] == run.summary["test/acc"]


@pytest.mark.gpu
def test_a_step_never_waits_for_the_gpu():
    options = ["module.max_norm=3", "trainer.precision=32-true"]  # under 16-mixed, loss scaling waits
    assert eralab.train([*TOY[:4], *BUSY, *options, callback("ForbidWaits")]).summary["status"] == "finished"


def test_a_frozen_recipe_trains_on_every_sample_and_is_tested_as_usual(train):
    held = train(callback("Watch"))
    samples = sum(len(labels) for _, labels in Watch.latest.batches + Watch.latest.val_batches)
    watched = ["callbacks.visualizer.every=1", "report=true"] if HAS_REPORTS else []
    whole = train("data.val_fraction=0", "monitor=null", callback("Watch"), *watched)
    assert sum(len(labels) for _, labels in Watch.latest.batches) == samples
    assert whole.summary["val/acc"] is None
    assert whole.evaluate()["n"] == held.evaluate()["n"]
    assert whole.evaluate()["acc"] == whole.summary["test/acc"] > 0.5
    with pytest.raises(eralab.UsageError, match=r"nothing is validated\. Set monitor=null"):
        train("data.val_fraction=0")
