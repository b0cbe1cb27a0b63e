"""A researcher's own LightningModule, or subclass of Classifier, through src/train.py."""

import csv
import signal
from pathlib import Path

import onnxruntime
import pytest
import torch

import eralab
from eralab import UsageError

from helpers import HAS_REPORTS, ROOT, TOY, callback, checkpoint, finish, plain, same, timeless, weights
from toys import blobs

REGRESSOR = plain("Regressor", "monitor=val/mae")
ENCODER = "+model.encoder={_target_:torch.nn.Linear,_args_:[64],out_features:8}"
AUTOENCODER = plain("Autoencoder", ENCODER, "monitor=val_loss")


def test_a_regressor_keeps_its_steps_and_gets_a_best_epoch_a_test_and_curves(script, capsys):
    run = script(*REGRESSOR, f"report={HAS_REPORTS}")
    errors = [row["val/mae"] for row in run.metrics]
    assert run.summary["val/mae"] == min(errors) < errors[0]
    assert [row["lr"] for row in run.metrics] == [0.01] * 3
    assert [row["batch"] for row in run.metrics] == [2.5] * 3  # the mean of 0 to 5
    assert run.evaluate() == {"mae": run.summary["test/mae"]}
    assert run.evaluate("val") == {"mae": pytest.approx(run.summary["val/mae"])}
    assert f"Test mae {run.summary['test/mae']:.4g}" in capsys.readouterr().out
    assert [run.config[key] for key in ("module", "optimizer", "schedule")] == [None] * 3
    assert checkpoint(run)["hyper_parameters"]["lr"] == 0.01
    for page in run.path.glob("report.html"):
        assert "val/mae" in page.read_text()
        assert "could not be drawn" not in page.read_text()
    for command in (lambda: list(run.predict(["x.png"])), lambda: run.export("x.onnx")):
        with pytest.raises(UsageError, match="needs a network inside a Classifier"):
            command()


def test_an_autoencoder_takes_nested_targets_partials_and_mappings(script, capsys):
    partial = "+model.optimizer={_target_:torch.optim.Adam,_partial_:true,lr:0.02}"
    run = script(*AUTOENCODER, partial, "+model.shape={pixels:64}")
    assert run.summary["val_loss"] == run.metrics[-1]["val_loss"] < run.metrics[0]["val_loss"]
    assert (run.metrics[0]["lr"], run.summary["test/loss"]) == (0.02, None)
    assert checkpoint(run)["hyper_parameters"] == {"shape": {"pixels": 64}}
    assert "not plain data: encoder, optimizer." in capsys.readouterr().err


def test_a_module_with_a_parameter_for_it_takes_the_chosen_optimizer(script):
    run = script(*AUTOENCODER, "optimizer=adamw", "optimizer.lr=0.004")
    assert (run.metrics[0]["lr"], run.config["optimizer"]["lr"]) == (0.004, 0.004)


def test_two_optimizers_both_train(script):
    run = script(*plain("TwoOptimizers"))
    assert min(run.summary["val/acc"], run.summary["val/second_acc"]) > 0.7
    assert len(checkpoint(run)["optimizer_states"]) == 2


def test_patience_stops_a_module_of_ones_own(script):
    run = script(*REGRESSOR, "+model.lr=0", "trainer.max_epochs=9", "callbacks.early_stopping.patience=2")
    assert (run.summary["epochs"], run.summary["best_epoch"], run.summary["stopped_early"]) == (3, 0, True)


def test_a_module_may_have_its_own_loader_and_no_validation(script):
    run = script(*plain("SelfFed", "monitor=null")[2:], "data=none")
    assert (run.summary["best_epoch"], checkpoint(run)["global_step"]) == (2, 15)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*REGRESSOR, "optimizer=sgd"], "the optimizer that you chose would be ignored"),
        ([*REGRESSOR, "schedule=cosine"], "the schedule that you chose would be ignored"),
        ([*REGRESSOR, "module.ema=0.9"], "the module that you chose would be ignored"),
        ([*REGRESSOR, "tta.flip=true"], "are for a network inside a Classifier"),
        ([*REGRESSOR, "trainer.max_epochs=null"], "Say how long to train"),
        ([*REGRESSOR, "data.augment.sizes=[8]"], "below the images' 8 pixels"),
        ([*REGRESSOR, "data.augment.sizes=[4]", "trainer.max_epochs=null", "+trainer.max_steps=9"], "max_epochs=N"),
        ([*REGRESSOR, "+model.rate=1"], "Unknown key model.rate"),
        ([*AUTOENCODER, "test=true"], "needs a test_step"),
        (plain("Regressor"), "monitor=val/acc is not logged. Choose from: val/mae"),
        (plain("SelfFed", "monitor=null")[1:], "Add data=none"),
        (plain("Hoarder", "monitor=val/mae", "+model.seed=1"), "cannot be loaded safely: pathlib"),
    ],
)
def test_what_cannot_take_effect_is_refused(script, overrides, message, capsys):
    assert script(*(text for text in overrides if "data=none" not in message or "data." not in text)) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "message"), [("data.augment.shift=1", "does its own augment"), ("+data.size=1", "Unknown key data.size")]
)
def test_a_datamodule_without_a_constructor_takes_no_keys(script, key, message, capsys):
    assert script(*plain("SelfFed", "monitor=null")[2:], "data=none", key) == 2
    assert message in capsys.readouterr().err


def test_numpy_numbers_in_a_checkpoint_load(script):
    assert script(*plain("Hoarder", "monitor=val/mae")).resume(["trainer.max_epochs=4"]).summary["epochs"] == 4


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.system)])
def test_a_killed_module_resumes_to_the_same_bits(script, start, devices):
    options = [*REGRESSOR, "+model.plateau=true", "trainer.max_epochs=5", f"trainer.devices={devices}"]
    options += ["data._target_=researcher.Module", f"+data.workers={2 - devices}", "+trainer.max_steps=1000"]
    command = [*options, callback("Trip", epoch=3, action="SIGKILL")]
    killed = finish(start(ROOT / "src/train.py", *command, "hydra.run.dir=run", module=None))
    assert killed.code == (-signal.SIGKILL if devices == 1 else 1), killed.err
    assert eralab.Run("run").summary["epochs"] == 3
    resumed, whole = script(*command, folder="run"), script(*options)
    assert [row["lr"] for row in whole.metrics] == [0.01, 0.01, 0.005, 0.0025, 0.00125]
    assert timeless(resumed) == timeless(whole)
    assert same(weights(resumed), weights(whole))


def test_a_module_of_ones_own_is_swept_searched_and_compared(script, capsys):
    pytest.importorskip("eralab.sweeps")
    assert script("-m", *REGRESSOR, "+model.lr=0.0,0.01", "+model.seed=${seed}", "seed=0,1", folder="grid") == 0
    assert "val/mae" in capsys.readouterr().out
    rows = eralab.compare(["grid"]).rows
    assert [(row["settings"], row["n"]) for row in rows] == [({"model.lr": 0.01}, 2), ({"model.lr": 0.0}, 2)]
    assert rows[0]["test/mae"]["mean"] < rows[1]["test/mae"]["mean"]
    assert checkpoint(rows[0]["runs"][1])["hyper_parameters"]["seed"] == 1

    Path("space.yaml").write_text("{trials: 3, prune: false, space: {model.lr: {low: 1e-5, high: 0.1, log: true}}}")
    found = eralab.search("space.yaml", REGRESSOR)
    assert found.winner["val/mae"] == min(eralab.Run(path).summary["val/mae"] for path in found.path.glob("trial-*"))
    assert found.winner["test/mae"] > 0


def test_an_overridden_forward_is_what_is_validated_tested_and_exported(script):
    run = script(*TOY, "module._target_=researcher.Negated", "+data.noise=0.3", "module.ema=0.5")
    assert min(run.summary["val/acc"], run.summary["test/acc"], run.evaluate()["acc"]) > 0.9
    run.export("model.onnx")
    inputs, labels = blobs(noise=0.3).test.gather(slice(None))
    exported = onnxruntime.InferenceSession("model.onnx").run(["logits"], {"inputs": inputs.float().numpy()})[0]
    assert (exported.argmax(1) == labels.numpy()).mean() == run.summary["test/acc"]


def test_overridden_validation_test_and_predict_steps_take_effect(script):
    run, stock = script(*TOY, "module._target_=researcher.OwnSteps"), script(*TOY)
    assert run.summary["val/margin"] > 0
    assert [run.summary[key] for key in ("val/acc", "test/acc")] == [
        stock.summary["val/acc"],
        stock.summary["test/acc"],
    ]
    assert run.summary["test/loss"] == run.evaluate()["loss"] == 7
    inputs = blobs().test.inputs
    assert torch.equal(run.model()(inputs), stock.model()(inputs).roll(1, 1))


def test_the_average_norm_limit_and_penalties_act_under_manual_optimization(script):
    options = [*TOY, "module.ema=0.9", "module.max_norm=0.5", "module.l2=0.01", "optimizer=sgd"]
    manual, automatic = script(*options, "module._target_=researcher.Manual"), script(*options)
    torch.testing.assert_close(weights(manual), weights(automatic))
    assert manual.summary["test/acc"] == automatic.summary["test/acc"]
    assert manual.metrics[-1]["train/acc"] == automatic.metrics[-1]["train/acc"]


def test_each_steps_value_reaches_the_logger_once_also_after_a_resume(script):
    options = [*TOY, "module._target_=researcher.Talker", "trainer.log_every_n_steps=1", callback("Trip", epoch=1)]
    with pytest.raises(ZeroDivisionError):
        script(*options, folder="run")
    script(*options, folder="run")
    with Path("run/steps.csv").open() as file:
        logged = [(row["name"], int(row["step"]), float(row["value"])) for row in csv.DictReader(file)]
    assert logged == [("direct", 0, 5), *(("train/batch", step, step % 6) for step in range(12))]


@pytest.mark.gpu
def test_a_module_and_a_datamodule_of_ones_own_train_and_resume_on_a_gpu(script):
    options = [*REGRESSOR, "data._target_=toys.Loaders", "trainer.accelerator=gpu", "+model.plateau=true"]
    resumed, whole = script(*options, "trainer.max_epochs=2").resume(["trainer.max_epochs=3"]), script(*options)
    torch.testing.assert_close(weights(resumed), weights(whole))
    assert resumed.evaluate()["mae"] == pytest.approx(whole.summary["test/mae"], rel=1e-4)


def test_layers_that_setup_makes_are_tested_with_their_best_weights(script):
    run = script(*plain("Late", "monitor=val/mae"))
    assert run.summary["test/mae"] == run.evaluate()["mae"] == pytest.approx(run.summary["val/mae"], rel=0.25)
    assert run.summary["parameters"] == 65


def test_a_modules_own_default_optimizer_stays(script):
    run = script(*plain("OwnDefault", "monitor=val/mae"))
    assert run.config["optimizer"] is None
    assert "exp_avg" in checkpoint(run)["optimizer_states"][0]["state"][0]


def test_a_hook_on_the_batch_also_acts_in_eval_and_prediction(script):
    run = script(*TOY, "module._target_=researcher.Flipped")
    inputs, labels = blobs().test.gather(slice(None))
    assert (
        int((run.model()(inputs).argmax(1) == labels).sum()) / 101 == run.evaluate()["acc"] == run.summary["test/acc"]
    )


def test_a_callback_is_tested_with_the_state_of_the_best_epoch(script):
    options = [*TOY, callback("Spoil", epochs=[1])]
    run = script(*options, "+callbacks.blind._target_=researcher.Blind")
    assert run.summary["test/loss"] == run.evaluate()["loss"] == script(*options).summary["test/loss"]
