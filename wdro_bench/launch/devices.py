"""Which devices a command uses, and how many runs share each."""

import warnings

from wdro_bench.config.schema import RunConfig
from wdro_bench.errors import OLDER_BUILD, UserError

RUNS_PER_GPU = 4


def choose_devices(device: str, gpus: tuple[int, ...] | None = None) -> list[str]:
    """The devices that `device` and `gpu.devices` stand for. Numbers count visible GPUs."""
    if device == "cpu":
        return ["cpu"]
    import torch  # takes seconds, which a sweep's parent process can otherwise save

    available = torch.cuda.device_count()  # asks the driver, and not CUDA itself
    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        usable = torch.cuda.is_available()
    if available and not usable:
        why = f" ({str(complaints[0].message).partition('. ')[0]})" if complaints else ""
        raise UserError(
            f"there is a GPU, but PyTorch {torch.__version__} cannot use it{why}. Update the "
            f"driver, or install {OLDER_BUILD}. To train without the GPU, add device=cpu."
        )
    if device == "auto" and not available and gpus is None:
        return ["cpu"]
    asked = f"device={device}" if gpus is None or ":" in device else f"gpu.devices={list(gpus)}"
    if not available:
        raise UserError(f"{asked}, but PyTorch {torch.__version__} sees no GPU. Use device=cpu.")
    numbers = [int(device.partition(":")[2])] if ":" in device else gpus or range(available)
    if max(numbers) >= available:
        raise UserError(f"{asked}, but the visible GPUs are numbered 0 to {available - 1}.")
    return [f"cuda:{number}" for number in dict.fromkeys(numbers)]


def runs_at_once(config: RunConfig, device: str) -> int:
    """How many runs share a device. One small network cannot fill a GPU."""
    if device == "cpu":
        return 1
    # Without a graph the host is the bottleneck, and sharing gains nothing.
    return config.gpu.runs_per_gpu or (RUNS_PER_GPU if config.uses_graph(config.engine) else 1)
