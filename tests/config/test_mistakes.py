import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import eralab
from eralab.cli import main
from eralab.config.compose import compose

from helpers import ROOT, TOY

WITHOUT_TORCH = [
    ("+sed=1", "Did you mean seed?"),
    ("sed=1", "Did you mean seed?"),
    ("lr=0.1", "Did you mean optimizer.lr?"),
    ("optimizer.lr=abc", "optimizer.lr='abc' is not valid"),
    ("optimizer.lr=nan", "finite"),
    ("optimizer.momentum=1.5", "less than 1"),
    ("optimiser=sgd", "Did you mean optimizer?"),
    ("model=lenet", "Did you mean lenet5?"),
    ("experiment=yan_mlp", "Did you mean yann_mlp?"),
    ("model.layers.fc1.unit=3", "Did you mean model.layers.fc1.units?"),
    ("trainer.precision=17", "'bf16-mixed'"),
    ("monitor=val/score", "Set monitor_mode=min or monitor_mode=max"),
    ("monitor=test/acc", "by the test set"),
    ("hydra.sweep.dir=grid", "Add -m"),
    ("data.batch_size=0", "greater than 0"),
    ("data.batch_size=true", "integer"),
    ("seed=0,1", "Add -m"),
    ("seed", "Write key=value"),
    ("seed=${nothing}", "nothing"),
    ("~model", "model is required"),
    ("hydra.run.dir=données", "quotes"),
]
WITH_TORCH = [
    ("data.folds=5", "data.fold"),
    ("+trainer.max_epoch=1", "Unknown key trainer.max_epoch. Did you mean"),
    ("+trainer.strategy=ddp_spawn", "starts the ranks itself"),
    ("trainer.devices=[0]", "names GPUs"),
    ("callbacks.checkpoint=null", "needs the callback"),
    ("+callbacks.mine.every=1", "needs a _target_"),
    ("trainer.limit_val_batches=0", "nothing is validated"),
    ("+optimizer.nestrov=true", "Did you mean nesterov?"),
    ("+data.batch_sise=3", "Did you mean batch_size?"),
    ("+data.augment.rotate=3", "Did you mean rotation?"),
    ("+model.layers.fc1.dropout=2", "layers.fc1.dropout=2 is not valid"),
    ("module._target_=eralab.mixup.Mixpu", "Did you mean Mixup?"),
    ("module.class_weights=[1,2]", "2 class_weights, but 3 classes"),
    ("schedule.epochs=[1,1,1]", "each era needs a factor"),
    ("model=lenet5", "does not fit"),
    ("~model.layers.out", "144 scores for each sample, but the data has 3 classes"),
    ("trainer.num_nodes=2", "torchrun"),
    ("trainer.limit_val_batches=0.01", "limit_val_batches"),
]


@pytest.mark.parametrize(("override", "message"), WITHOUT_TORCH + WITH_TORCH)
def test_a_mistake_is_refused_in_a_few_lines_before_anything_is_written(override, message, capsys):
    assert main(["train", *TOY, override]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert len(err.splitlines()) <= 4
    assert not out
    assert not list(Path().iterdir())


def test_help_and_misspellings_answer_without_importing_torch():
    script = f"""
import contextlib, sys
from eralab.cli import main
for arguments in (["--help"], ["train", "--help"]):
    with contextlib.suppress(SystemExit):
        main(arguments)
assert {{main(["train", override]) for override, _ in {WITHOUT_TORCH}}} == {{2}}
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "lenet5_classic" in done.stdout


def test_an_experiments_key_that_another_optimizer_lacks_can_be_removed_as_the_message_says(train):
    swapped = ["experiment=mnist_best", "param_groups.decay_weights_only=false", "optimizer=sgd"]
    with pytest.raises(eralab.UsageError, match="To train an experiment without") as refusal:
        train(*swapped)
    assert train(*swapped, *str(refusal.value).split("'")[1::2]).summary["status"] == "finished"


def test_a_key_is_not_suggested_in_its_own_place(train):
    with pytest.raises(eralab.UsageError, match=r"Unknown key optimizer\.momentum\. Choose from"):
        train("optimizer=adam", "+optimizer.momentum=0.9")


def test_momentum_is_a_number_or_a_ramp():
    assert compose(["optimizer.momentum=0.5"]).optimizer.momentum == 0.5
    ramp = compose(["optimizer=sgd", "optimizer.momentum={start:0.5,end:0.9,epochs:4}"]).optimizer.momentum
    assert [ramp.at(epoch) for epoch in (0, 2, 9)] == pytest.approx([0.5, 0.7, 0.9])


@pytest.mark.parametrize(
    "top",
    [
        "",
        "# @package global\n",
        "# @package _global_ # mine\n",
        "# Mine.\n# @package _global_\n",
    ],
)
def test_an_experiment_whose_package_line_hydra_would_miss_is_told_so(top, monkeypatch):
    conf = shutil.copytree(ROOT / "conf", Path("conf").absolute())
    monkeypatch.setattr("eralab.config.compose.CONF", conf)
    (conf / "experiment" / "mine.yaml").write_text(f"{top}seed: 3\n", encoding="utf-8")
    with pytest.raises(eralab.UsageError, match=r"mine\.yaml must begin `# @package _global_`"):
        eralab.describe(["experiment=mine"])


@pytest.mark.parametrize("override", ["trainer.fast_dev_run=1", "banana=1", "data.augment.hue=1"])
def test_nothing_is_suggested_that_is_not_near(override, capsys):
    assert main(["train", override]) == 2
    assert "Did you mean" not in capsys.readouterr().err


def test_an_experiment_with_a_byte_order_mark_works():
    Path("extra/experiment").mkdir(parents=True)
    Path("extra/experiment/mine.yaml").write_text("# @package _global_\r\nseed: 3\r\n", encoding="utf-8-sig")
    assert compose([f"hydra.searchpath=['file://{Path('extra').absolute()}']", "experiment=mine"]).seed == 3
