"""Distances between points, and power means of them."""

import numpy as np
from scipy.spatial.distance import cdist

from wdro_bench.theory.inputs import Floats

# From about this many columns, a matrix product beats summing squared differences.
PRODUCT_COLUMNS = 32
# A squared distance below this share of the squared lengths has lost digits to cancellation.
CANCELLATION = 1e-3


class DistancesTo:
    """Distances from any batch of points to fixed targets, in the ℓ_norm norm."""

    def __init__(self, targets: Floats, norm: float) -> None:
        self.targets, self.norm = targets, norm
        self.by_product = norm == 2 and targets.shape[1] >= PRODUCT_COLUMNS
        if self.by_product:
            self.centre = targets.mean(0)
            self.centred = targets - self.centre
            self.squares = np.einsum("ij,ij->i", self.centred, self.centred)

    def __call__(self, points: Floats) -> Floats:
        if not self.by_product:
            return cdist(points, self.targets, "minkowski", p=self.norm)
        centred = points - self.centre
        squared = centred @ self.centred.T
        for point, offset, row in zip(points, centred, squared, strict=True):
            lengths = offset @ offset + self.squares
            row[:] = lengths - 2 * row
            close = row <= CANCELLATION * lengths
            row[close] = np.square(self.targets[close] - point).sum(1)
        return np.sqrt(squared, out=squared)


def power_mean(lengths: Floats, weights: Floats, p: float) -> float:
    """(Σ weights · lengths^p)^(1/p), scaled so that no p overflows, infinity included."""
    longest = lengths.max()
    if longest == 0:
        return 0.0
    return float(longest * (weights @ (lengths / longest) ** p) ** (1 / p))
