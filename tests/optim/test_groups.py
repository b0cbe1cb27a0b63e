import pytest
import torch

import eralab
from eralab.models.timm import Timm
from eralab.optim.groups import parameter_groups

from helpers import TOY, assert_same_run, callback, checkpoint, plain, shipped
from toys import Watch


def first_steps(train, *options):
    train("schedule.epochs=1", "trainer.limit_train_batches=1", callback("Watch"), *options)
    before, after = Watch.latest.starts[0][0], Watch.latest.ends[0][0]
    return {name.removeprefix("network.layers."): after[name] - before[name] for name in before}


@pytest.mark.parametrize("optimizer", shipped("optimizer"))
def test_each_layers_step_is_scaled_under_any_optimizer(train, optimizer):
    whole = first_steps(train, f"optimizer={optimizer}")
    scaled = first_steps(train, f"optimizer={optimizer}", "param_groups.layer_decay=0.5", "+param_groups.factors.fc2=3")
    for name, step in whole.items():
        torch.testing.assert_close(
            scaled[name], step * {"fc1": 0.25, "fc2": 1.5, "out": 1}[name[:3]], atol=1e-7, rtol=1e-3
        )


def test_only_weights_decay_if_asked(train):
    options = ["optimizer=adamw", "+model.layers.fc1.batch_norm=true"]
    without = first_steps(train, *options, "optimizer.weight_decay=0")
    decayed = first_steps(train, *options, "optimizer.weight_decay=5", "param_groups.decay_weights_only=true")
    changed = {name for name in without if not torch.equal(without[name], decayed[name])}
    assert changed == {f"{layer}.operation.weight" for layer in ("fc1", "fc2", "out")}


def test_groups_resume_across_a_rollback_and_the_full_rate_is_logged(train):
    options = ["optimizer=muon", "schedule.epochs=[2,2]", "+param_groups.factors={fc1:0.1}"]
    whole = train(*options)
    assert whole.metrics[0]["lr"] == 0.005
    assert_same_run(train(*options, "trainer.max_epochs=1").resume(["trainer.max_epochs=null"]), whole)


def test_a_timm_model_decays_by_its_own_blocks_and_takes_timms_arguments():
    model = Timm("test_vit", (3, 160, 160), 2, [0.0], [1.0], 255, drop_path_rate=0.3)
    assert model.body.blocks[-1].drop_path1.drop_prob == pytest.approx(0.3)
    groups = parameter_groups(model, list(model.parameters()), 1.0, {"body": 0.1, "body.norm": 1}, 0.5, True)
    of = {one: group for group in groups for one in group["params"]}
    rates = [of[block.mlp.fc1.weight]["lr"] for block in model.body.blocks]
    assert rates == pytest.approx([0.1 * 0.5**depth for depth in range(len(rates), 0, -1)])
    assert (of[model.head.weight]["lr"], of[model.body.norm.weight]["lr"]) == (1, 0.5)
    assert (of[model.body.pos_embed].get("weight_decay"), of[model.head.weight].get("weight_decay")) == (0, None)


def test_what_would_have_no_effect_is_refused(train):
    with pytest.raises(eralab.UsageError, match="Did you mean fc1"):
        train("+param_groups.factors.fc11=2")
    with pytest.raises(eralab.UsageError, match="would do nothing"):
        train("param_groups.decay_weights_only=true")
    with pytest.raises(eralab.UsageError, match="is a LightningModule"):
        eralab.train(plain("Regressor", "param_groups.layer_decay=0.5"))
    for option, message in {
        "drop_pth_rate": "drop_pth_rate",
        "checkpoint_path": "read other files",
        "img_size": "model.size",
    }.items():
        with pytest.raises(eralab.UsageError, match=message):
            train("model=timm", "model.name=test_resnet", f"+model.{option}=0.1")


def test_a_scheduler_with_a_rate_of_its_own_keeps_the_factors():
    cycle = ["schedule=constant", "~schedule.epochs", "schedule._target_=torch.optim.lr_scheduler.OneCycleLR"]
    cycle += ["+schedule.max_lr=0.01", "+schedule.total_steps=20", "trainer.max_epochs=1"]
    rest = [text for text in TOY if not text.startswith("schedule")]
    run = eralab.train([*rest, *cycle, "+param_groups.factors={fc1:0.01}"])
    full, slow = (group["lr"] for group in checkpoint(run)["optimizer_states"][0]["param_groups"])
    assert slow == pytest.approx(0.01 * full)
