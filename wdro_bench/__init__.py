"""Experiment runner for Wasserstein distributionally robust learning (Kwon et al., 2020)."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use: pandas and torch would slow every command's start.
_LAZY = {
    **dict.fromkeys(["train", "sweep", "evaluate", "TrainedRun"], "wdro_bench.api"),
    **dict.fromkeys(["UserError", "RunError"], "wdro_bench.errors"),
    "load_results": "wdro_bench.report.analysis.results",
    "write_report": "wdro_bench.report.build",
    "load_model": "wdro_bench.runs.finished",
}


def __dir__() -> list[str]:
    return [*_LAZY, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'wdro_bench' has no attribute '{name}'")
    return getattr(importlib.import_module(_LAZY[name]), name)
