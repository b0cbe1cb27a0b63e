"""A real SLURM of one node, on loopback: `make test-cluster`. It needs root, and Debian's slurm-wlm and munge."""

import re
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

import eralab

from helpers import BUSY, HAS_SWEEPS, ROOT, TOY, assert_same_run, callback, checkpoint, finish, wait_for

pytestmark = pytest.mark.cluster

TRAIN = [sys.executable, "-m", "eralab", "train", *TOY]
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=all Nodes=localhost Default=YES
"""
# SLURM hands these two files out as it would cards.
GPUS = "Name=gpu File=/dev/full Flags=nvidia_gpu_env\nName=gpu File=/dev/random Flags=nvidia_gpu_env\n"


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=240, stdin=subprocess.DEVNULL)


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=socket.gethostname().split(".")[0]))
        (folder / "gres.conf").write_text(GPUS)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        subprocess.run(["mungekey", "--create", "--keyfile", folder / "munge.key"], check=True)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munge = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        for command in (munge, ["slurmctld", "-D", "-c"], ["slurmd", "-D", "-N", "localhost"]):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            wait_for((folder / "munge.socket").exists, seconds=10)
        wait_for(lambda: slurm("sinfo", "--noheader", "--format=%t").stdout == "idle\n", seconds=60)
        yield
        slurm("scancel", "--user=root")
        wait_for(queue_is_empty)


def queue_is_empty():
    return not slurm("squeue", "--noheader").stdout


def submit(script):
    Path("job.sh").write_text(script)
    return slurm("sbatch", "--parsable", "--output=job.out", "job.sh").stdout.strip()


def runs():
    return [eralab.Run(path.parent, trust=True) for path in sorted(Path("runs").glob("*/config.yaml"))]


def test_two_tasks_train_one_run_and_none_leaves_before_the_first(train):
    slow_end = callback("Linger", seconds=4)
    done = slurm("srun", "--ntasks=2", "--wait=2", *TRAIN, *BUSY, slow_end)
    assert (done.returncode, done.stdout.count("Test accuracy")) == (0, 1), done.stderr
    (run,) = runs()
    assert_same_run(run, train(*BUSY, "trainer.devices=2"))


def test_a_script_for_two_tasks_may_train_without_srun_and_in_two_steps_at_once():
    command = shlex.join(TRAIN)
    steps = [f"srun --overlap {command} seed={seed} &" for seed in (1, 2)]
    submit("\n".join(["#!/bin/bash", "#SBATCH -n 2", f"{command} seed=0", *steps, "wait"]))
    wait_for(queue_is_empty)
    found = {run.summary["seed"]: (run.summary["status"], run.summary["hardware"][:3] == "2 x") for run in runs()}
    assert found == {0: ("finished", False), 1: ("finished", True), 2: ("finished", True)}, Path("job.out").read_text()


@pytest.mark.parametrize("typed", [True, False])
def test_under_a_pseudo_terminal_a_typed_command_runs_alone(start, typed):
    # As in a shell, only the first task has a command to run.
    command = ["bash", "-c", f'[ "$SLURM_PROCID" = 0 ] && {shlex.join(TRAIN)}; true'] if typed else TRAIN
    spawn = "import pty, sys; pty.spawn(sys.argv[1:])"
    done = finish(start("-c", spawn, "srun", "--pty", "--ntasks=2", *command, module=None, stdin=subprocess.PIPE))
    (run,) = runs()
    assert (run.summary["status"], run.summary["hardware"][:3] == "2 x") == ("finished", not typed), done.out


def test_with_a_gpu_for_each_task_each_takes_the_one_that_it_sees():
    script = """
import os, torch
from eralab.config.schema import TrainerConfig
from eralab.distributed import ranks
torch.cuda.device_count = lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
ranks.choose_device = lambda accelerator, index: print(f"GPU {index}\\n", end="") or torch.device("cpu")
ranks.join(TrainerConfig())
ranks.leave_together()
"""
    for option, expected in [("--gpus-per-task=1", ["0", "0"]), ("--gpus=2", ["0", "1"])]:
        done = slurm("srun", "--ntasks=2", option, sys.executable, "-c", script)
        assert sorted(re.findall(r"GPU (\d)", done.stdout)) == expected, done.stderr


@pytest.mark.parametrize("tasks", [1, 2])
def test_the_manuals_script_saves_within_an_epoch_requeues_and_continues(train, tasks):
    script = re.search(r"```sh\n(#!/bin/bash.*?)```", (ROOT / "docs/devices.md").read_text(), re.DOTALL)[1]
    script = re.sub(r"-per-node=\d+", f"-per-node={tasks}", script)
    script = re.sub(r"--nodes=\d+", "--nodes=1", script)
    # The warning comes 90 s before the end, so within the first minute.
    script = re.sub(r"--time=\S+", "--time=2", script)
    command = shlex.join([*TRAIN, *BUSY, callback("Trip", epoch=1, action="await_signal")])
    submit(re.sub(r"python src/train.py.*", lambda _: command, script))
    wait_for(lambda: Path("job.out").exists() and "Requeueing" in Path("job.out").read_text())
    wait_for(queue_is_empty)
    (run,) = runs()
    assert "Continuing in epoch 1, after 3 batches" in Path("job.out").read_text()
    assert_same_run(run, train(*BUSY, f"trainer.devices={tasks}"))


def test_a_cancelled_job_saves_its_step():
    job = submit(f"#!/bin/bash\nsrun {shlex.join([*TRAIN, callback('Trip', epoch=1, action='await_signal')])}")
    wait_for(lambda: any(Path().glob("runs/*/tripped")))
    slurm("scancel", job)
    wait_for(queue_is_empty)
    (run,) = runs()
    assert (run.summary["status"], checkpoint(run)["global_step"]) == ("interrupted", 9)


@pytest.mark.skipif(not HAS_SWEEPS, reason="needs sweeps/")
@pytest.mark.parametrize(("timeouts", "status"), [(1, "finished"), (0, "interrupted")])
def test_a_submitit_job_goes_on_until_it_runs_out_of_timeouts(start, timeouts, status):
    launcher = [
        "hydra/launcher=submitit_slurm",
        f"hydra.launcher.max_num_timeout={timeouts}",
        "hydra.launcher.timeout_min=5",
    ]
    sweep = start(
        "train", "-m", *TOY, *launcher, callback("Trip", epoch=1, action="await_signal"), "hydra.sweep.dir=grid"
    )
    wait_for(Path("grid/run/tripped").exists, sweep)
    slurm("scancel", "--signal=USR2", "--user=root")
    done, run = finish(sweep), eralab.Run("grid/run")
    assert (run.summary["status"], done.code) == (status, 1 - timeouts), done.err
    assert "failed" not in done.err
    assert timeouts or checkpoint(run)["global_step"] == 9
