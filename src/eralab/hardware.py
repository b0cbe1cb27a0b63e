"""Choosing a device and a precision, and getting the most from a CPU."""

import ctypes
import os
import platform
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Literal

import torch

from eralab.errors import UsageError


def choose_device(accelerator: str = "auto", index: int = 0) -> torch.device:
    if accelerator in ("auto", "gpu", "cuda") and has_cuda():
        if index >= torch.cuda.device_count():
            raise UsageError(
                f"There is no GPU {index}: this machine has {torch.cuda.device_count()}, counted from 0. "
                "Change trainer.devices, or set trainer.accelerator=cpu."
            )
        return torch.device("cuda", index)
    if accelerator in ("auto", "gpu", "mps") and torch.backends.mps.is_available():
        return torch.device("mps", 0)
    if accelerator in ("auto", "cpu"):
        return torch.device("cpu")
    raise UsageError(unusable_gpu() or f"trainer.accelerator={accelerator}, but PyTorch finds no such device here.")


def has_cuda() -> bool:
    """PyTorch calls a card available even if it was built only for newer ones."""
    if not torch.cuda.is_available():
        return False
    built_for = [int(match[1]) for name in torch.cuda.get_arch_list() if (match := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor >= min(built_for, default=0)


@cache
def unusable_gpu() -> str | None:
    """If this process may use an NVIDIA card but PyTorch cannot, why, and the remedy."""
    if os.getenv("CUDA_VISIBLE_DEVICES") in ("", "-1") or has_cuda():
        return None
    try:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        found = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
        name, driver = found.partition("\n")[0].split(", ")
    except OSError, ValueError, subprocess.SubprocessError:
        return None
    build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
    return (
        f"The {name} (driver {driver}) cannot be used: this PyTorch {build}. "
        "Install a build that suits it from pytorch.org/get-started, or update the driver."
    )


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 can be fifty times slower than float32, so only native support counts."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    cpu = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))


def best_precision(device: torch.device) -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    if has_bf16(device):
        return "bf16-mixed"
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
    return "16-mixed" if has_tensor_cores else "32-true"


@contextmanager
def without_tf32() -> Iterator[None]:
    """CUDA may compute in float32 with 10-bit fractions: cuDNN by default, and matrix products on request."""
    cudnn: Any = torch.backends.cudnn
    products, kinds = torch.backends.cuda.matmul, (cudnn.conv, cudnn.rnn)
    with ExitStack() as restore:
        # PyTorch has an old switch and a new one for each, and refuses to read the old unless they agree.
        for old, new in ((cudnn, kinds), (products, [products])):
            if any(one.fp32_precision == "tf32" for one in new):
                restore.callback(setattr, old, "allow_tf32", True)
                old.allow_tf32 = False
                for one in new:
                    one.fp32_precision = "ieee"
        yield


@contextmanager
def exact() -> Iterator[None]:
    """For inference."""
    with torch.no_grad(), without_tf32():
        yield


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name, threads = torch.cpu.get_capabilities().get("cpu_name") or platform.machine(), torch.get_num_threads()
    return f"{name} (MPS)" if device.type == "mps" else f"{name}, {threads} thread{'s' * (threads > 1)}"


@cache
def keep_freed_memory() -> None:
    """Stop glibc returning each step's large tensors to the system, only to fault them in again on the next."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        # Either call ends glibc's own tuning, and before 2.35 it refuses to map only what is larger than 32 MB.
        if mallopt(mmap_threshold, 2**30) or mallopt(mmap_threshold, 2**25):
            mallopt(trim_threshold, 2**30)
