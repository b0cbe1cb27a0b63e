"""Starts one job's ranks on this machine and watches over them. A sweep's other jobs stay out of it."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from eralab.distributed.slurm import is_one_of_several_tasks
from eralab.errors import RunError, UsageError
from eralab.signals import Stopped, handling

GRACE_SECONDS = 15  # for the others to notice that a rank has died, and for rank 0 to record it
# gloo would pick the interface of the host's name, which a laptop may be unable to resolve.
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


class RankDied(RunError):
    pass


def is_rank() -> bool:
    """Whether torchrun, srun or `launch` started this process as one of a job's ranks."""
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE"} <= os.environ.keys() or is_one_of_several_tasks()


def is_first() -> bool:
    """Whether this process speaks for the command. Under torchrun or srun, every rank runs all of it."""
    return not is_rank() or os.getenv("RANK", os.getenv("SLURM_PROCID")) == "0"


def cores() -> int:
    return os.process_cpu_count() or 1


def launch(work: Callable[[], object], count: int) -> None:
    """Run `work`, which must pickle, in `count` new processes. Raise here what rank 0 raised there."""
    with tempfile.TemporaryDirectory(prefix="eralab-") as folder:
        shared = {
            "OMP_NUM_THREADS": str(max(cores() // count, 1)),
            **({} if sys.platform == "win32" else {"GLOO_SOCKET_IFNAME": LOOPBACK}),
            **os.environ,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": "0",  # Lightning wants one, but the ranks meet in a file, so no port can be taken
            "ERALAB_RENDEZVOUS": str(Path(folder, "rendezvous")),
        }
        Path(folder, "work").write_bytes(pickle.dumps(work))
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", folder]
        ranks: list[subprocess.Popen[bytes]] = []
        received: list[int] = []

        def forward(number: int, frame: object) -> None:
            received.append(number)
            for rank in ranks:
                rank.send_signal(number)

        try:
            with handling(forward):
                for index in map(str, range(count)):
                    # In sessions of their own, the ranks get Ctrl-C once, from here, and not from the terminal too.
                    env = shared | {"RANK": index, "LOCAL_RANK": index}
                    ranks.append(subprocess.Popen(command, env=env, stdin=subprocess.PIPE, start_new_session=True))
                casualty = _wait(ranks)
        finally:
            for rank in ranks:
                rank.kill()
                rank.communicate()

        if received:
            raise Stopped(received[0]).outcome()
        if errors := sorted(Path(folder).glob("error-*")):
            raise pickle.loads(errors[0].read_bytes())
        if casualty is not None:
            code = ranks[casualty].returncode
            raise RankDied(f"Rank {casualty} died ({signal.Signals(-code).name if code < 0 else f'exit code {code}'}).")


def _wait(ranks: list[subprocess.Popen[bytes]]) -> int | None:
    """Wait for all ranks, or until soon after one has failed. Return the first that failed."""
    casualty, deadline = None, float("inf")
    while True:
        codes = [rank.poll() for rank in ranks]
        if casualty is None and any(codes):
            casualty = min((code, index) for index, code in enumerate(codes) if code)[1]
            deadline = time.monotonic() + GRACE_SECONDS
        if None not in codes or time.monotonic() > deadline:
            return casualty
        time.sleep(0.05)


def serve() -> None:
    """The life of one rank."""
    folder = Path(sys.argv[1])

    def follow_the_launcher() -> None:
        os.read(0, 1)  # returns when the launcher ends, even by SIGKILL
        os._exit(1)

    threading.Thread(target=follow_the_launcher, daemon=True).start()
    try:
        pickle.loads((folder / "work").read_bytes())()
    except (UsageError, RunError) as error:
        (folder / f"error-{os.environ['RANK']}").write_bytes(pickle.dumps(error))
        sys.exit(1)
    except (KeyboardInterrupt, SystemExit) as stop:
        # Exit with 0, so that rank 0 may take its time to score what was trained.
        (folder / f"error-{os.environ['RANK']}").write_bytes(pickle.dumps(stop))
