"""Settles what `auto` means for a run: engine, precision, compilation and threads."""

import torch

from wdro_bench.config.schema import RunConfig
from wdro_bench.hardware import hardware_name, has_bfloat16
from wdro_bench.records import Execution

# Compiling and a step both take time in proportion to the depth, so the break-even point is
# much the same for every network. A GPU step costs the same whatever the batch size.
CPU_PIXELS_TO_COMPILE = 96_000 * 32 * 32
FOREIGN_FACTOR = 4  # networks for large images have many layers, and do little work for a pixel
GPU_STEPS_TO_COMPILE = 10_000
AVAILABLE_THREADS = torch.get_num_threads()


def settle(
    config: RunConfig,
    device: torch.device,
    pixels: int,
    earlier: Execution | None = None,
    threads: int | None = None,
) -> Execution:
    """`pixels` is per image. A started run keeps its `earlier` choices, to resume exactly."""
    fast = (earlier or config).engine == "fast"
    hardware, threads = hardware_name(device), threads or AVAILABLE_THREADS
    bfloat16 = config.precision == "bf16" or (config.precision == "auto" and has_bfloat16(device))
    compiled = _repays_compiling(config, device, pixels)
    if earlier:
        bfloat16 = earlier.precision == "bf16"
        if earlier.hardware == hardware:
            compiled, threads = earlier.compiled, earlier.threads
    return Execution(
        device=str(device),
        hardware=hardware,
        engine="fast" if fast else "reference",
        precision="bf16" if fast and bfloat16 else "fp32",
        compiled=fast and (compiled if config.compile is None else config.compile),
        threads=min(threads, AVAILABLE_THREADS),  # more than there are cores would be very slow
    )


def _repays_compiling(config: RunConfig, device: torch.device, pixels: int) -> bool:
    if device.type == "cuda":
        # The compiler chooses GPU kernels by timing them, so two compilations can round apart.
        return config.total_steps >= GPU_STEPS_TO_COMPILE and not config.gpu.deterministic
    fewest = CPU_PIXELS_TO_COMPILE * (FOREIGN_FACTOR if config.has_foreign_model else 1)
    return config.total_steps * config.batch_size * pixels >= fewest
