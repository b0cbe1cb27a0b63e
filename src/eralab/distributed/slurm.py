"""What srun says of this process, and putting a job back in the queue."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from eralab.errors import UsageError

_requeued = False


def is_one_of_several_tasks() -> bool:
    return int(os.getenv("SLURM_STEP_NUM_TASKS", "1")) > 1 and not _is_typed_into_a_shell()


def _is_typed_into_a_shell() -> bool:
    """The shell of `srun --pty` passes its step's variables on, but no other task runs the command."""
    if "SLURM_PTY_PORT" in os.environ and os.getenv("SLURM_TASK_PID") != str(os.getpid()):
        # A step begun from that shell has the variable, but no terminal.
        with suppress(OSError), Path("/dev/tty").open("rb"):
            return True
    return False


def adopt_step() -> None:
    """Describe an srun launch in torchrun's words, so that the rest needs to know only those."""
    from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

    env = os.environ
    if "," in (layout := env["SLURM_STEP_TASKS_PER_NODE"]):  # an even one reads as 4(x2)
        raise UsageError(f"srun has spread its tasks unevenly ({layout}). Give it --ntasks-per-node.")
    # Each step has a port of its own, below those that the system hands out.
    port = 15_000 + (int(env["SLURM_JOB_ID"]) * 101 + int(env["SLURM_STEP_ID"])) % 15_000
    env.setdefault("MASTER_PORT", str(port))
    env.setdefault("MASTER_ADDR", SLURMEnvironment.resolve_root_node_address(env["SLURM_STEP_NODELIST"]))
    env.update(
        RANK=env["SLURM_PROCID"],
        LOCAL_RANK=env["SLURM_LOCALID"],
        GROUP_RANK=env["SLURM_NODEID"],
        WORLD_SIZE=env["SLURM_STEP_NUM_TASKS"],
        LOCAL_WORLD_SIZE=layout.partition("(")[0],
    )


@contextmanager
def requeueing() -> Iterator[None]:
    """Once the scheduler's warning signal has ended the block, and so the run is saved, ask for another slot."""
    if sys.platform == "win32":
        yield
        return
    try:
        yield
    except SystemExit as stop:
        if "SUBMITIT_EXECUTOR" in os.environ:
            if stop.code == 128 + signal.SIGUSR2:
                signal.raise_signal(signal.SIGUSR2)  # now for submitit's own handler
        elif stop.code == 128 + signal.SIGUSR1 and "SLURM_JOB_ID" in os.environ:
            if os.getenv("RANK", os.getenv("SLURM_PROCID", "0")) != "0":
                sys.exit(0)  # or srun might end the first task before it has asked
            _requeue()
        raise


def _requeue() -> None:
    global _requeued
    if not _requeued:
        _requeued, env = True, os.environ
        job = env["SLURM_JOB_ID"]
        if "SLURM_ARRAY_JOB_ID" in env:  # one task's own id is that of the whole array
            job = f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}"
        print(f"Requeueing SLURM job {job}.", file=sys.stderr, flush=True)
        subprocess.run(["scontrol", "requeue", job], check=False)
