"""Starting from other weights, and holding layers still."""

import shutil

import pytest
import timm
import torch
from torchvision.transforms.v2 import functional

import eralab
from eralab import UsageError

from files import as_folders, samples
from helpers import TOY, assert_same_run, callback, finish, weights
from toys import CountingBody, Watch

FROZEN = ["freeze.layers=[fc1]", "freeze.until_era=1", "schedule.epochs=[2,2]", "+model.layers.fc1.batch_norm=true"]


def moved(before, after):
    return {name.split(".")[2] for name in before if not torch.equal(before[name], after[name])}


def test_init_from_keeps_the_head_only_for_the_same_classes(train):
    source = train()
    for classes, new in ((3, set()), (4, {"out"})):
        train(f"init_from={source.path}", f"+data.classes={classes}", "seed=1", callback("Watch"))
        assert moved(weights(source, "best"), Watch.latest.starts[0][0]) == new
    with pytest.raises(UsageError, match=r"fc1.* is 225x64 there, but 800x64 here\.\nThat run had model=tiny_mlp"):
        train(f"init_from={source.path}", "model=mlp")


def test_a_run_no_longer_needs_its_source_once_it_has_a_best_epoch(train):
    source = train()
    run = train(f"init_from={source.path}")
    shutil.rmtree(source.path)
    assert run.resume(["trainer.max_epochs=3"]).evaluate()["acc"] > 0.5


def test_frozen_layers_and_their_statistics_hold_still_until_their_era(train):
    whole = train(*FROZEN, "optimizer=adamw", "module.max_norm=0.1", callback("Watch"))
    changes = [moved(start[0], end[0]) for start, end in zip(Watch.latest.starts, Watch.latest.ends, strict=True)]
    assert changes == [{"fc2", "out"}] * 2 + [{"fc1", "fc2", "out"}] * 2
    short = train(*FROZEN, "optimizer=adamw", "module.max_norm=0.1", "trainer.max_epochs=1")
    assert_same_run(whole, short.resume(["trainer.max_epochs=4"]))
    with pytest.raises(UsageError, match="last era is 0"):
        train(*FROZEN, "schedule.epochs=2")


@pytest.mark.parametrize("more", [[], ["data.augment.shift=1"], ["trainer.precision=bf16-mixed"]])
def test_reusing_frozen_features_changes_no_result(train, more):
    torch.testing.assert_close(
        weights(train(*FROZEN, *more)), weights(train(*FROZEN, *more, "callbacks.features=null"))
    )


def test_a_frozen_body_sees_each_sample_once_however_many_epochs_and_seeds(train):
    options = ["~model.layers", "model._target_=toys.CountingBody", "freeze.layers=[body]", "test=false"]
    counts = []
    for more in (["callbacks.features=null"], [], ["seed=1"]):
        CountingBody.seen = 0
        train(*options, "schedule.epochs=4", "callbacks.predictions=null", callback("Watch"), *more)
        counts.append(CountingBody.seen)
    samples = sum(len(labels) for _, labels in Watch.latest.batches + Watch.latest.val_batches) // 4
    assert counts[0] == 4 * samples
    assert counts[2] == 16  # the batch with which the frozen beginning is found
    assert samples <= counts[1] - counts[2] < samples + 16  # a last batch is filled up


@pytest.mark.system
def test_two_ranks_thaw_as_one_process_does(train, start):
    options = FROZEN[:3]
    done = finish(start("train", *TOY, *options, "trainer.devices=2", "hydra.run.dir=two"))
    assert done.code == 0, done.err
    torch.testing.assert_close(weights("two"), weights(train(*options)), atol=1e-5, rtol=0)


def test_finetune_fits_a_head_and_then_thaws_the_body_under_the_best_one():
    as_folders("set", *samples(60, (3, 32, 32)))
    small = ["model.name=test_resnet", "model.pretrained=false", "model.size=32", "report=false"]
    run = eralab.train(["experiment=finetune", "data.path=set", *small, "schedule.epochs=[3,1]", callback("Watch")])
    starts, ends = ([state for state, _ in states] for states in (Watch.latest.starts, Watch.latest.ends))
    parts = [{key.split(".")[1] for key in a if not a[key].equal(b[key])} for a, b in zip(starts, ends, strict=True)]
    assert parts == [{"head"}] * 3 + [{"head", "body"}]
    best = max(run.metrics[:3], key=lambda row: (row["val/acc"], -row["val/loss"]))
    torch.testing.assert_close(starts[3], ends[best["epoch"]])


def test_a_timm_model_gets_its_own_size_and_normalisation():
    inputs, labels = samples(24, (3, 200, 180))
    as_folders("set", inputs, labels)
    options = ["data=local", "data.path=set", "model=timm", "model.name=test_resnet", "freeze.layers=[body]"]
    model = eralab.train([*TOY[1:], *options, "schedule.epochs=1"]).model()
    own = timm.data.resolve_model_data_config(model.network.body)
    assert model.spec.shape == own["input_size"] == (3, 160, 160)
    raw = torch.from_numpy(inputs[:2, :, :160, :160])
    expected = model.network.head(model.network.body(functional.normalize(raw / 255, own["mean"], own["std"])))
    torch.testing.assert_close(model(raw), expected)
    with pytest.raises(UsageError, match="timm has no model hf-hub:someone/else"):
        eralab.describe(["model=timm", "model.name=hf-hub:someone/else"])


@pytest.mark.parametrize(("epochs", "warned"), [(2, True), (3, False)])
def test_a_run_that_ends_before_the_thaw_says_so(train, capsys, epochs, warned):
    train(*FROZEN, "schedule=cosine", f"trainer.max_epochs={epochs}")
    assert ("before freeze.layers thaw" in capsys.readouterr().err) == warned
