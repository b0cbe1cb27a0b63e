"""Choosing a device and a precision, and getting the most from a CPU."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

import torch

from eralab.errors import UsageError


def choose_device(accelerator: str = "auto", index: int = 0) -> torch.device:
    if accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available():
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
    raise UsageError(f"trainer.accelerator={accelerator}, but PyTorch finds no such device here.")


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 can be fifty times slower than float32, so only native support counts."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    cpu = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))


def best_precision(device: torch.device) -> Literal["bf16-mixed", "32-true"]:
    return "bf16-mixed" if has_bf16(device) else "32-true"


@contextmanager
def exact() -> Iterator[None]:
    """For inference. Left to itself, cuDNN would compute float32 convolutions with 10-bit fractions."""
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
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
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)
