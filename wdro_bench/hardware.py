"""What this machine has, and the process-wide settings that suit it."""

import contextlib
import ctypes
import functools
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from wdro_bench.config.schema import RunConfig
from wdro_bench.errors import OLDER_BUILD, UserError
from wdro_bench.faults import first_line

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@functools.cache
def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return name[1] if name else platform.processor() or platform.machine()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # The second test fails where oneDNN is missing, or is limited by ONEDNN_MAX_CPU_ISA.
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def prepare_process(config: RunConfig, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(config.gpu.deterministic)
        torch.backends.cudnn.benchmark = not config.gpu.deterministic
    elif platform.libc_ver()[0] == "glibc":
        # glibc would hand each large tensor back to the system, and fault it in again next step.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def try_kernel(device: torch.device) -> None:
    """A torch that was built without this GPU's kind still lists it as available."""
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:  # the second from a build without CUDA
        if "no kernel image" not in str(error):
            raise UserError(f"{device} cannot be used: {first_line(error)}") from error
        major, minor = torch.cuda.get_device_capability(device)
        build = OLDER_BUILD if (major, minor) < (7, 5) else "its build for the newest CUDA"
        raise UserError(
            f"PyTorch {torch.__version__} has no kernels for {device}, a {hardware_name(device)} "
            f"(compute capability {major}.{minor}). Install {build}."
        ) from error


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """Turn off TF32, which cuDNN uses by default, and any rounding that the user's code turned on.

    torch has older and newer switches for this, and refuses to read the older ones unless both
    agree. So both are set, and only the newer are read.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    switches = cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.conv, mkldnn.rnn, mkldnn.matmul
    before = [switch.fp32_precision for switch in switches]

    def set_all(precisions: list[str]) -> None:
        convolution, _, on_gpu, _, _, on_cpu = precisions
        cudnn.allow_tf32 = convolution == "tf32"
        level = "medium" if on_cpu == "bf16" else "high" if on_gpu == "tf32" else "highest"
        torch.set_float32_matmul_precision(level)
        for switch, precision in zip(switches, precisions, strict=True):
            switch.fp32_precision = precision

    set_all(["ieee"] * len(switches))
    try:
        yield
    finally:
        set_all(before)
