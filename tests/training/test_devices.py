"""What can be known of GPUs and laptops without one."""

import errno
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import eralab
from eralab import UsageError, hardware, locks
from eralab.config.compose import compose
from eralab.data.augment import Augment
from eralab.data.loader import Data
from eralab.factory.module import build_classifier
from eralab.factory.network import build_network
from eralab.optim.objective import Loss

from helpers import BUSY, TOY, assert_same_run, callback, finish, shipped
from toys import blobs

EVERYTHING = Augment(2, 10, 0.1, 5, 1, flip=0.5, erase=0.5, crop=0.3, jitter=0.2, policy=0.3)
META = torch.device("meta")


class OnlyOnTheDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        assert len({tensor.device for tensor in tensors if tensor.ndim}) <= 1, operation
        return operation(*args, **kwargs or {})


class MetaGenerator(torch.Generator):
    device = META

    def __new__(cls, device):
        return super().__new__(cls)


@pytest.mark.parametrize(
    "choice",
    [f"model={name}" for name in shipped("model") if name != "timm"] + ["module=cutmix", "module.loss=hinge"],
)
def test_a_step_leaves_no_tensor_on_the_cpu_and_reads_no_value(choice, monkeypatch):
    config, data = compose([choice]), Data.prepare(blobs(8, 8, (1, 28, 28)), 4)
    module = build_classifier(config, build_network(config.model, data.spec, False), data.spec)
    module(next(iter(data.batches("val")))[0])  # which fits a whitening layer
    monkeypatch.setattr(torch, "Generator", MetaGenerator)
    batches = iter(replace(data, augment=EVERYTHING).batches("train", META))
    module.to(META), next(batches)
    with OnlyOnTheDevice():  # a meta tensor has no values, so reading one fails
        batch = next(batches)
    module.training_step(batch, 0).backward()
    assert all(weight.grad.is_meta for weight in module.parameters() if weight.requires_grad)


@pytest.mark.parametrize("optimizer", ["rmsprop", "adadelta", "muon"])
def test_no_callback_or_optimizer_reads_a_value_within_a_step(train, optimizer):
    options = [f"optimizer={optimizer}", "module.max_norm=3", "trainer.gradient_clip_val=1", "module.l2=0.01"]
    assert train(*BUSY, *options, callback("ForbidReads")).summary["status"] == "finished"


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_a_rank_prepares_only_its_part_and_the_parts_make_the_whole(ranks, monkeypatch):
    loader = replace(Data.prepare(blobs(41, 8, (3, 8, 8)), 10), augment=EVERYTHING).batches("train")
    gather, gathered = loader.split.gather, []
    monkeypatch.setattr(loader.split, "gather", lambda rows: gathered.append(len(rows)) or gather(rows))

    def epoch(**place):
        torch.manual_seed(0)
        return [inputs for inputs, _ in replace(loader, **place)]

    parts = [epoch(rank=rank, ranks=ranks) for rank in range(ranks)]
    assert sum(gathered) == 41
    torch.testing.assert_close([torch.cat(batch) for batch in zip(*parts, strict=True)], epoch())


def test_a_set_that_stays_off_the_device_is_read_ahead_in_order():
    split = blobs().train
    batches = list(split.fetch(torch.arange(96).split(40), META))
    assert [(inputs.device, len(labels)) for inputs, labels in batches] == [(META, 40), (META, 40), (META, 16)]


def test_scoring_turns_tf32_off_and_back_on(train, request):
    torch.set_float32_matmul_precision("high")
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    seen = set()

    def note(module, *_):
        if hasattr(module, "scoring"):
            seen.add((module.scoring, torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32))

    with torch.nn.modules.module.register_module_forward_hook(note):
        train()
    assert seen == {(False, True, True), (True, False, False)}


def test_the_hinge_loss_is_torchs():
    logits, labels = torch.randn(50, 7), torch.randint(7, (50,))
    expected = torch.nn.functional.multi_margin_loss(logits, labels, reduction="none")
    torch.testing.assert_close(Loss("hinge", 0, None).each(logits, labels), expected)


def test_muon_skips_a_step_whose_float16_gradients_overflowed():
    network = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 2))
    optimizer, scaler = eralab.optim.Muon(network.parameters(), 0.1), torch.amp.GradScaler("cpu")
    before = network[0].weight.clone()
    scaler.scale(network(torch.ones(1, 4)).sum() * torch.inf).backward()
    scaler.step(optimizer)
    assert network[0].weight.equal(before)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU cannot be used")
def test_a_gpu_that_pytorch_cannot_use_is_named_with_the_remedy(train, monkeypatch, capsys, request):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'Tesla P100, 470.82'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    hardware.unusable_gpu.cache_clear()
    request.addfinalizer(hardware.unusable_gpu.cache_clear)
    train("trainer.accelerator=auto")
    assert "Tesla P100 (driver 470.82) cannot be used" in capsys.readouterr().err
    with pytest.raises(UsageError, match="Install a build"):
        train("trainer.accelerator=gpu")


def test_metrics_that_are_open_in_excel_do_not_end_the_training(train, monkeypatch):
    replace_path = Path.replace

    def as_on_windows(path, target):
        if target.name == "metrics.csv" and target.exists():
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace_path(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", as_on_windows)
        run = train()
    assert (run.summary["status"], len(run.metrics)) == ("finished", 2)
    run.resume(["trainer.max_epochs=3"])
    assert [path.name for path in run.path.glob("metrics*")] == ["metrics.csv"]
    assert len(run.metrics) == 3


def test_output_in_a_narrow_encoding_loses_no_line(train, start):
    train(folder="'数字 ≈'")
    done = finish(start("ls", ".", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="cp1252"))
    assert (done.code, done.err) == (0, "")
    assert "\\u6570" in done.out


def test_without_flock_a_live_run_holds_its_folder_and_a_dead_one_on_another_machine_does_not(train, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.5)
    run = train()
    held = locks.take(run.path / ".lock")
    with pytest.raises(UsageError, match="Another process"):
        run.resume(["trainer.max_epochs=3"])
    shutil.copy(held.lock_file, "lease")  # it names a live process, but nothing renews it
    held.release()
    shutil.copy("lease", held.lock_file)
    assert run.resume(["trainer.max_epochs=3"]).summary["epochs"] == 3


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed", "32-true"])
@pytest.mark.parametrize("optimizer", ["rmsprop", "adamw", "muon"])
def test_each_precision_learns_on_a_gpu(train, precision, optimizer):
    options = ["model=tiny_cnn", "schedule.epochs=12", f"optimizer={optimizer}", f"trainer.precision={precision}"]
    run = train("trainer.accelerator=cuda", "trainer.gradient_clip_val=5", *options)
    assert run.summary["test/acc"] > 0.6
    assert run.evaluate()["loss"] == pytest.approx(run.summary["test/loss"], rel=1e-4)


@pytest.mark.gpu
def test_a_deterministic_gpu_run_resumes_to_the_same_bits_with_every_augmentation(start):
    changes = [f"data.augment.{name}=0.3" for name in ("rotation", "elastic", "erase", "crop", "jitter", "policy")]
    command = ["train", *TOY[:4], *BUSY, *changes, "model=tiny_cnn", "trainer.deterministic=true", "report=false"]
    assert finish(start(*command, "hydra.run.dir=whole")).code == 0
    for code in (143, 0):
        done = finish(start(*command, callback("Trip", epoch=1, action="SIGTERM"), "hydra.run.dir=run"))
        assert done.code == code, done.err
    assert_same_run(eralab.Run("run"), eralab.Run("whole"))


@pytest.mark.gpu
def test_a_set_too_large_for_the_gpu_gives_the_same_batches(monkeypatch):
    data, cuda = Data.prepare(blobs(), 10), torch.device("cuda", 0)
    held = list(data.batches("val", cuda))
    monkeypatch.setattr("eralab.data.loader._fits", lambda *_: False)
    torch.testing.assert_close(list(data.batches("val", cuda)), held)
