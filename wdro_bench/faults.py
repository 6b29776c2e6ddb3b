"""What an error from torch says about the machine. One cause arrives under several types."""

import re

import torch

# The allocators of CUDA, cuBLAS, cuDNN and the CPU.
NO_MEMORY = re.compile(r"out of memory|ALLOC(ATION)?_FAILED|can't allocate memory|std::bad_alloc")
CUDA_FAULT = re.compile(r"CUDA error|cuDNN error|Triton Error \[CUDA\]")


def is_out_of_memory(error: BaseException) -> bool:
    typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
    return typed or (isinstance(error, RuntimeError) and bool(NO_MEMORY.search(str(error))))


def is_device_fault(error: BaseException) -> bool:
    """After which the process may be unable to use the GPU again."""
    named = isinstance(error, torch.AcceleratorError) or bool(CUDA_FAULT.search(str(error)))
    return named and not is_out_of_memory(error)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def memory_advice(error: BaseException, batch_size: int) -> str:
    asked = re.search(r"allocate ([\d.]+) (bytes|[KMGT]iB)", str(error))
    size = asked and (f"{int(asked[1]) / 2**20:,.0f} MiB" if asked[2] == "bytes" else asked[0][9:])
    return (
        f"out of memory{f' when asking for {size} more' if size else ''}. Lower batch_size "
        f"(now {batch_size}), the model's size or the images' size, or raise the memory limit."
    )
