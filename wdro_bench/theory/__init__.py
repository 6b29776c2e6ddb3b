"""Wasserstein distances, worst-case risks and robust fits. docs/theory.md is the manual."""

from wdro_bench.theory.discrete import DiscreteWorstCase, discrete_worst_case
from wdro_bench.theory.distance import wasserstein_distance
from wdro_bench.theory.first_order import FirstOrderWorstCase, first_order_worst_case
from wdro_bench.theory.fit import fit_linear
from wdro_bench.theory.linear import LinearWorstCase, linear_worst_case
from wdro_bench.theory.smooth import SmoothWorstCase, smooth_worst_case
from wdro_bench.theory.surrogate import RobustSurrogate, robust_surrogate

__all__ = [
    "DiscreteWorstCase",
    "FirstOrderWorstCase",
    "LinearWorstCase",
    "RobustSurrogate",
    "SmoothWorstCase",
    "discrete_worst_case",
    "first_order_worst_case",
    "fit_linear",
    "linear_worst_case",
    "robust_surrogate",
    "smooth_worst_case",
    "wasserstein_distance",
]
