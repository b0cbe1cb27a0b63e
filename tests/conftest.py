import gc
import itertools
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

# One thread each, so that test workers and the processes they start do not fight, and all compute the same bits.
os.environ.update(OMP_NUM_THREADS="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ["PYTHONPATH"] = str(Path(__file__).parent)
for name in ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "FORCE_COLOR"):
    os.environ.pop(name, None)

import hypothesis  # noqa: E402
import pytest  # noqa: E402
import torch  # noqa: E402
from lightning import Trainer  # noqa: E402

import eralab  # noqa: E402

from helpers import ROOT, TOY  # noqa: E402

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ERALAB_CACHE", str(tmp_path_factory.mktemp("cache")))
    torch.manual_seed(0)


@pytest.fixture
def train():
    """Train on the toy data in this process, into `folder` or a new one."""
    numbers = itertools.count()

    def train(*overrides, folder=None):
        return eralab.train([*TOY, *overrides, f"hydra.run.dir={folder or f'run{next(numbers)}'}"])

    return train


@pytest.fixture
def kept_trainers():
    """List the Trainers that this test made and that are still in memory. Earlier tests may have left others."""

    def in_memory():
        return {kept for kept in gc.get_objects() if type(kept) is Trainer}

    earlier = in_memory()
    return lambda: [trainer.default_root_dir for trainer in in_memory() - earlier]


@pytest.fixture
def script(monkeypatch):
    """Run src/train.py as the main program of this process. Return its run, or its exit code if that is not 0."""
    numbers = itertools.count()

    def script(*arguments, folder=None):
        folder = folder or f"script{next(numbers)}"
        place = f"hydra.{'sweep' if '-m' in arguments else 'run'}.dir={folder}"
        monkeypatch.setattr(sys, "argv", ["train.py", *arguments, place])
        with pytest.raises(SystemExit) as end:
            runpy.run_path(str(ROOT / "src/train.py"), run_name="__main__")
        is_run = Path(folder, "config.yaml").exists()
        return end.value.code or (eralab.Run(folder, trust=True) if is_run else 0)

    return script


@pytest.fixture
def checkout():
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, Path("checkout", name), ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, "checkout")
    return Path("checkout").absolute()


@pytest.fixture
def start():
    """Start a real process, as a shell would, and end it with the test."""
    started = []

    def start(*arguments, module="eralab", **options):
        command = [sys.executable, *(["-m", module] if module else []), *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
