"""The GPU tests, and then eralab's epochs beside ordinary Lightning code's. It prints a table for a bug report.

make gpu-check
"""

import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import torch

from eralab.hardware import best_precision, choose_device, device_name, unusable_gpu

from measuring import header, our_epoch, row, stock_epoch

TESTS = Path(__file__).parents[1] / "tests"


def run_tests():
    """Their outcome, in a line. Any failure's details go to standard error."""
    files = [file for file in TESTS.rglob("test_*.py") if "mark.gpu" in file.read_text(encoding="utf-8")]
    command = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", "--numprocesses=4", "-m", "gpu", *files]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    return done.stdout.splitlines()[-1], done.returncode


if __name__ == "__main__":
    if (device := choose_device()).type != "cuda":
        sys.exit(unusable_gpu() or "PyTorch finds no CUDA GPU here.")
    outcome, code = run_tests()
    header("", "")
    row("GPUs", f"{torch.cuda.device_count()} x {device_name(device)}, {best_precision(device)}")
    row("system", f"{platform.platform()}, Python {platform.python_version()}")
    row(
        "versions",
        f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}, Lightning {version('lightning')}",
    )
    row("GPU tests", outcome)
    with tempfile.TemporaryDirectory() as scratch:
        for model in ("lenet5", "mlp", "resnet"):
            theirs, ours = stock_epoch(model, 500, 3), our_epoch(scratch, model, 500, 6)
            row(f"an epoch of `{model}`", f"stock {theirs:.2f} s, eralab {ours:.3f} s: {theirs / ours:.1f}x")
    sys.exit(code)
