"""Several ranks, as real processes that talk over loopback."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest
import torch

import eralab
from eralab import UsageError

from helpers import BUSY, TOY, alive, assert_same_run, callback, finish, interrupt, wait_for, weights

# The last training batch has 2 samples and the last validation batch 1, so some ranks go without.
AWKWARD = [
    "+data.train=98",
    "data.batch_size=4",
    "trainer.accumulate_grad_batches=2",
    "optimizer=sgd",
    "optimizer.lr=0.003",
    "data.augment.shift=1",
    "module.class_weights=[1,2,3]",
    "schedule.epochs=[9,9]",
    "callbacks.early_stopping.patience=1",
    callback("Spoil", epochs=[1, 3]),
]


def assert_close_runs(many, one):
    torch.testing.assert_close(weights(many, "best"), weights(one, "best"), atol=1e-6, rtol=1e-5)
    for theirs, ours in zip(many.metrics, one.metrics, strict=True):
        assert theirs | {"seconds": 0} == pytest.approx(ours | {"seconds": 0}, rel=1e-4)
    assert many.summary["test/acc"] == one.summary["test/acc"]
    assert many.summary["test/loss"] == pytest.approx(one.summary["test/loss"], rel=1e-4)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def test_three_ranks_match_one_process_through_eras_rollbacks_and_early_stopping(train, capfd):
    many = train(*AWKWARD, "trainer=ddp", "trainer.devices=3")
    out, err = capfd.readouterr()
    assert out.count("Test accuracy") == err.count("Era 1 begins") == err.count("Stopping early") == 1
    assert "Warning" not in err
    assert many.summary["hardware"].startswith("3 x ")
    assert_close_runs(many, train(*AWKWARD))


def test_two_ranks_meet_in_a_folder_with_a_space_and_a_convolution_draws_no_warning(train, capfd, monkeypatch):
    Path("my files").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("my files").absolute()))
    train("trainer=ddp", "trainer.devices=2", "model=tiny_cnn")
    assert "Warning" not in capfd.readouterr().err


@pytest.mark.system
def test_two_torchrun_nodes_share_one_folder_and_seed_and_match_one_process(start, train):
    meeting = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    command = ["-m", "eralab", "train", *TOY, *AWKWARD, "seed=null"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    nodes = [
        start(*meeting, f"--node-rank={node}", *command, module="torch.distributed.run", env=env) for node in (0, 1)
    ]
    first, second = map(finish, nodes)
    assert (first.code, second.code, second.out) == (0, 0, ""), first.err
    (folder,) = Path("runs").iterdir()
    many = eralab.Run(folder)
    assert_close_runs(many, train(*AWKWARD, f"seed={many.summary['seed']}"))


def test_srun_tasks_join_and_validate_with_the_statistics_that_are_saved(start):
    slurm = {
        "SLURM_JOB_ID": "7",
        "SLURM_NTASKS": "2",
        "SLURM_NTASKS_PER_NODE": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_NODEID": "0",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_TASKS_PER_NODE": "2",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "MASTER_PORT": free_port(),
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
    }
    command = ["train", *TOY, *BUSY, callback("Spoil", epochs=[1], factor="spoilt")]
    tasks = [start(*command, env=os.environ | slurm | {"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in "01"]
    assert [finish(task).code for task in tasks] == [0, 0]
    (run,) = (eralab.Run(path, trust=True) for path in Path("runs").glob("slurm-7_*"))
    assert run.summary["hardware"].startswith("2 x ")
    assert run.summary["diverged_epochs"] == [1]
    assert run.evaluate("val")["loss"] == pytest.approx(run.summary["val/loss"], rel=1e-5)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.system
def test_a_rank_that_dies_ends_the_job_and_one_device_can_finish_it(start, rank):
    trip = callback("Trip", epoch=1, action="SIGKILL", rank=rank)
    done = finish(start("train", *TOY, "trainer.devices=2", trip, "hydra.run.dir=run"))
    run = eralab.Run("run", trust=True)
    assert (done.code, run.summary["status"]) == (1, "failed")
    assert f"Rank {rank} died (SIGKILL)" in done.err
    assert run.resume(["trainer.devices=1"]).summary["status"] == "finished"


@pytest.mark.system
def test_ctrl_c_stops_all_ranks_and_they_resume_to_the_same_bits(start, train):
    options = [*BUSY, "trainer.devices=2"]
    process = start("train", *TOY, *options, callback("Trip", epoch=2, action="wait", rank=1), "hydra.run.dir=run")
    wait_for(Path("run/tripped").exists, process)
    interrupt(process)
    time.sleep(0.5)  # for the launcher to pass it on
    Path("run/released").touch()
    done, run = finish(process), eralab.Run("run", trust=True)
    assert (done.code, done.out.count("Test accuracy"), run.summary["status"]) == (130, 1, "interrupted")
    assert "Traceback" not in done.err
    assert_same_run(run.resume(), train(*options))


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="reads /proc")
def test_ranks_do_not_outlive_a_killed_launcher(start):
    process = start("train", *TOY, "trainer.devices=2", callback("Trip", epoch=0, action="wait"), "hydra.run.dir=run")
    wait_for(Path("run/tripped").exists, process)
    pid = int(Path("run/tripped").read_text())
    assert alive(pid)
    process.send_signal(signal.SIGKILL)
    wait_for(lambda: not alive(pid), seconds=30)


def test_a_mistake_that_only_the_ranks_can_see_is_reported_once(train, capfd):
    with pytest.raises(UsageError, match="does not fit"):
        train("trainer.devices=2", "model=lenet5")
    assert capfd.readouterr().err == ""


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_with_synchronised_batch_norm_match_one(train):
    options = ["trainer.accelerator=cuda", "optimizer=sgd", "+model.layers.fc1.batch_norm=true"]
    many, one = train(*options, "trainer.devices=2"), train(*options)
    torch.testing.assert_close(weights(many), weights(one), atol=1e-4, rtol=1e-3, check_device=False)
