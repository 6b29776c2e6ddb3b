"""Experiment runner for Wasserstein distributionally robust learning (Kwon et al., 2020)."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use: pandas and torch would slow every command's start.
_LAZY = {
    "load_results": "wdro_bench.report.analysis.results",
    "load_model": "wdro_bench.runs.finished",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'wdro_bench' has no attribute '{name}'")
    return getattr(importlib.import_module(_LAZY[name]), name)
