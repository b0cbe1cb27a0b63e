"""Lightning's Trainer arguments, callbacks and loggers, and torch's schedulers, through src/train.py."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import eralab
from eralab import UsageError

from helpers import ROOT, TOY, assert_same_run, callback, checkpoint, weights, write_choice
from toys import Watch

WATCH = callback("Watch")
OUTPUT = "'${hydra:runtime.output_dir}'"


def lightning_callback(name, **options):
    keys = "".join(f",{key}:{value}" for key, value in options.items())
    return f"+callbacks.{name.lower()}={{_target_:lightning.pytorch.callbacks.{name}{keys}}}"


def scheduler(name, **options):
    write_choice("schedule", "torch", {"_target_": f"torch.optim.lr_scheduler.{name}", **options})
    rest = [text for text in TOY if not text.startswith("schedule")]
    return [*rest, "--config-dir", "extra", "schedule=torch", "optimizer=sgd", "optimizer.lr=0.04"]


@pytest.mark.parametrize(
    ("options", "rates"),
    [({}, [0.04] * 6 + [0.02] * 6), ({"interval": "step", "_partial_": True}, [0.04 / 2**n for n in range(12)])],
)
def test_a_torch_scheduler_alone_sets_the_rate(script, options, rates):
    command = scheduler("ExponentialLR", gamma=0.5, **options)
    assert script(*command) == 2  # it has no length
    script(*command, "trainer.max_epochs=2", WATCH)
    assert Watch.latest.rates == pytest.approx(rates)


def test_reduce_on_plateau_follows_the_monitor_resumes_exactly_and_patience_stops(script):
    command = [*scheduler("ReduceLROnPlateau", patience=0), callback("Spoil", epochs=[1, 2, 3, 4])]
    command += ["callbacks.early_stopping.patience=3"]
    whole = script(*command, "trainer.max_epochs=9")
    assert [row["lr"] for row in whole.metrics] == pytest.approx([0.04, 0.04, 0.004, 0.0004])
    assert_same_run(script(*command, "trainer.max_epochs=2").resume(["trainer.max_epochs=9"]), whole)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_swas_average_is_the_result(script, batch_norm, capsys):
    swa = lightning_callback("StochasticWeightAveraging", swa_lrs=0.01, swa_epoch_start=2, annealing_epochs=1)
    command = [*TOY, "schedule.epochs=4", "optimizer=sgd", f"+model.layers.fc1.batch_norm={batch_norm}", WATCH, swa]
    assert script(*command) == 2
    assert "monitor=null" in capsys.readouterr().err
    run, name = script(*command, "monitor=null"), "network.layers.out.operation.weight"
    averaged = torch.stack([state[name] for state, _ in Watch.latest.ends[:3]]).mean(0)
    torch.testing.assert_close(weights(run, "best")[name], averaged)
    assert run.metrics[3]["lr"] == pytest.approx(0.01)
    assert run.evaluate("val")["loss"] == pytest.approx(run.summary["val/loss"], rel=1e-5)
    assert run.evaluate()["loss"] == run.summary["test/loss"]


@pytest.mark.parametrize(
    ("options", "steps"),
    [
        (["+trainer.max_steps=15", "trainer.check_val_every_n_epoch=5"], 15),
        (["+trainer.fast_dev_run=true"], 1),
        (["+trainer.max_time={milliseconds:300}", "schedule.epochs=9999"], None),
        (["+trainer.val_check_interval=4"], 12),
        (["+trainer.strategy=ddp", "trainer.precision=64-true", "+trainer.benchmark=false"], 12),
        (
            ["+trainer.min_epochs=4", "schedule.epochs=6", "callbacks.early_stopping.patience=1", "optimizer.lr=1e-30"],
            24,
        ),
    ],
)
def test_trainer_arguments_take_effect_and_the_stored_weights_are_the_validated_ones(script, options, steps):
    run = script(*TOY, *options, "callbacks=none" if steps is None else "seed=0")
    assert checkpoint(run)["global_step"] == steps or (steps is None and run.summary["stopped_early"])
    assert run.metrics[-1]["val/acc"] is not None
    if steps != 1:
        assert run.evaluate("val")["loss"] == pytest.approx(run.summary["val/loss"], rel=1e-5)


def test_a_rate_that_a_callback_sets_is_kept_also_by_a_resumed_run(script):
    options = [*TOY, "schedule=constant", "+callbacks.halve._target_=researcher.Halve"]
    run = script(*options).resume(["trainer.max_epochs=4"])
    assert [row["lr"] for row in run.metrics] == pytest.approx([3e-4, 1.5e-4, 7.5e-5, 3.75e-5])
    assert Path("notes").read_text().splitlines()[-1].endswith("best.ckpt")


def test_lightnings_early_stopping_replaces_the_default_patience(script):
    stopping = lightning_callback("EarlyStopping", monitor="val/loss", patience=7)
    assert script(*TOY, "optimizer.lr=1e-30", "schedule.epochs=12", stopping).summary["epochs"] == 8


def test_a_curve_is_laid_out_over_max_steps(script):
    script(*TOY, "schedule=cosine", "schedule.warmup=0", "+trainer.max_steps=4", WATCH)
    assert Watch.latest.rates == pytest.approx([3e-4, 2.5607e-4, 1.5e-4, 4.3934e-5], rel=1e-4)


def test_stock_callbacks_and_several_loggers_work_as_in_lightning(script):
    loggers = {
        "csv": {"_target_": "lightning.pytorch.loggers.CSVLogger", "save_dir": "${hydra:runtime.output_dir}"},
        "board": {"_target_": "eralab.loggers.tensorboard.TensorBoard"},
    }
    write_choice("logger", "both", loggers)
    callbacks = [
        lightning_callback("LearningRateMonitor", logging_interval="step"),
        lightning_callback("ModelCheckpoint", dirpath=OUTPUT[:-1] + "/checkpoints'", filename="best", save_last="true"),
        lightning_callback("EarlyStopping", monitor="val/loss", min_delta=9, patience=2),
    ]
    options = ["-cd", "extra", "logger=both", "schedule.epochs=5", "trainer.log_every_n_steps=1"]
    run = script(*TOY, *options, *callbacks, WATCH)
    assert (run.summary["epochs"], run.summary["stopped_early"]) == (3, True)
    with Path(run.path, "lightning_logs/version_0/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["lr-RMSProp"]) for row in rows if row["lr-RMSProp"]] == pytest.approx(Watch.latest.rates)
    assert [float(row["val/acc"]) for row in rows if row["val/acc"]] == [row["val/acc"] for row in run.metrics]
    assert [float(row["test/acc"]) for row in rows if row["test/acc"]] == [run.summary["test/acc"]]
    assert len(EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("lr-RMSProp")) == 18
    assert len(list(run.path.glob("checkpoints/*.ckpt"))) == 4

    moved = eralab.Run(run.path.rename("moved"), trust=True)
    assert moved.config["logger"]["csv"]["save_dir"] == "${run_dir}"
    assert moved.evaluate()["acc"] == moved.summary["test/acc"]


@pytest.mark.parametrize(
    "place", ["/elsewhere", "elsewhere", "${run_dir}/../elsewhere", "${run_dir}-elsewhere", "${run_dir}/..${run_dir}"]
)
def test_without_trust_a_stored_option_cannot_name_a_place_outside_the_run(place):
    run = eralab.Run(shutil.copytree(ROOT / "tests/fixtures/format1/digits", "run"))
    file = run.path / "config.yaml"
    file.write_text(file.read_text().replace("trainer:\n", f"trainer:\n  default_root_dir: {place}\n"))
    with pytest.raises(UsageError, match="names a place outside its folder"):
        run.resume()


BARE = """
import lightning, torch
from eralab.callbacks.early_stopping import EarlyStopping
from eralab.callbacks.history import History

class Still(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def training_step(self, batch, batch_idx):
        return self.weight.sum()
    def validation_step(self, batch, batch_idx):
        self.log("val_loss", abs(self.current_epoch - 2.0), batch_size=1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

history = History("val_loss", "min")
trainer = lightning.Trainer(max_epochs=20, callbacks=[history, EarlyStopping(3)], logger=False, accelerator="cpu")
trainer.fit(Still(), [[0]], torch.utils.data.DataLoader([0]))
assert "lifted" in History.record.__code__.co_filename
print("result", history.best_epoch, len(history.rows))
"""


def test_early_stopping_works_in_a_bare_lightning_script_with_the_files_that_it_imports():
    Path("lifted/eralab/callbacks").mkdir(parents=True)
    Path("lifted/eralab/__init__.py").touch()
    for name in ("callbacks/early_stopping.py", "callbacks/history.py", "arguments.py", "errors.py"):
        shutil.copy(ROOT / "src/eralab" / name, Path("lifted/eralab", name))
    env = os.environ | {"PYTHONPATH": str(Path("lifted").absolute())}
    done = subprocess.run([sys.executable, "-c", BARE], env=env, capture_output=True, text=True)
    assert "result 2 6" in done.stdout, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["16-mixed", "bf16-true"])
def test_a_listed_gpu_trains_in_half_precision_as_in_float32(script, precision):
    options = [*TOY, "trainer.accelerator=gpu", "trainer.devices=[0]", "optimizer=adamw", "monitor=val/auroc"]
    options += ["trainer.gradient_clip_val=0.5", "module.l2=0.01"]
    half, full = script(*options, f"trainer.precision={precision}"), script(*options)
    assert half.summary["test/loss"] == pytest.approx(full.summary["test/loss"], rel=0.1)
    assert half.evaluate()["loss"] == pytest.approx(half.summary["test/loss"], rel=0.02)
