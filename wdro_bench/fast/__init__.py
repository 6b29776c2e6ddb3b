"""The fast engine: second derivatives, tracing, compiling and CUDA graphs, for any module."""

from wdro_bench.fast.compiled_objective import compile_objective
from wdro_bench.fast.interception import use_fast_layers

__all__ = ["compile_objective", "use_fast_layers"]
