"""Linear models that minimise the exact worst-case risk, by conic programming."""

import math
import warnings
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr
from scipy.special import expit

from wdro_bench.errors import RunError, UserError, require
from wdro_bench.theory.inputs import Floats, check_size
from wdro_bench.theory.linear import LinearProblem, LinearWorstCase

MAX_COLUMNS = 4_000
MAX_ENTRIES = {"squared": 200_000_000, "logistic": 200_000_000, "hinge": 10_000_000}
NEWTON_STEPS = 200
MAX_DENOMINATOR = 1024
# θ is only as accurate as the square root of the duality gap, so ask for more than the default.
TOLERANCES = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}


def fit_linear(
    X: ArrayLike,
    y: ArrayLike,
    *,
    loss: str,
    radius: float,
    norm: float = 2,
    shift: str = "covariate",
    intercept: bool = False,
    weights: ArrayLike | None = None,
) -> LinearWorstCase:
    """The `theta` (and `intercept`, if asked for) of least `linear_worst_case`, with that value."""
    problem = LinearProblem(X, y, loss, radius, norm, shift, weights)
    if not isinstance(intercept, int | np.bool_) or intercept not in (0, 1):
        raise UserError(f"intercept must be True or False, not {intercept!r}")
    check_size("X", problem.X.shape[1], MAX_COLUMNS, "columns")
    check_size("X", problem.X.size, MAX_ENTRIES[loss], f"entries with the {loss} loss")
    program = Program(problem, intercept)
    solve = {"squared": _least_squares, "logistic": _logistic, "hinge": _hinge}[loss]
    return program.model(solve(program))


class Program:
    """A fit in standard units, where the solver's tolerances mean the same for any data."""

    def __init__(self, problem: LinearProblem, intercept: bool) -> None:
        self.cp = require("cvxpy", "theory")
        self.problem = problem
        X, y, weights = problem.X, problem.y, problem.weights
        self.columns = X.shape[1]
        self.x_centre = weights @ X * intercept
        self.design = np.ones((len(X), self.columns + int(intercept)))
        features = np.subtract(X, self.x_centre, out=self.design[:, : self.columns])
        # A column that varies less than the radius gets its scale from the penalty instead.
        spread = np.sqrt(np.einsum("i,ij,ij->j", weights, features, features))
        self.x_unit = np.maximum(spread, problem.radius)
        self.x_unit[self.x_unit == 0] = 1
        features /= self.x_unit
        self.y_centre, self.y_unit = 0.0, 1.0
        if problem.loss == "squared":
            self.y_centre = float(weights @ y) * intercept
            self.y_unit = float(weights @ (y - self.y_centre) ** 2) ** 0.5 or 1.0
        self.targets = (y - self.y_centre) / self.y_unit
        self.variable = self.cp.Variable(self.design.shape[1])

    def model(self, solution: Floats) -> LinearWorstCase:
        theta = solution[: self.columns] * self.y_unit / self.x_unit
        offset = self.y_centre + self.y_unit * solution[self.columns :].sum()
        return self.problem.worst_case(theta, float(offset - self.x_centre @ theta))

    def minimise(self, misfit: Any) -> Floats:
        """The variable's value at the least misfit + radius · ‖θ‖_*."""
        cp, radius = self.cp, self.problem.radius
        exposed = cp.multiply(radius / self.x_unit, self.variable[: self.columns])
        if self.problem.joint:
            exposed = cp.hstack([exposed, radius / self.y_unit])
        # A rational index needs only second-order cones, on which the solver is far more reliable.
        inverse = Fraction(1 / self.problem.dual_norm).limit_denominator(MAX_DENOMINATOR)
        penalty = cp.pnorm(exposed, float(1 / inverse) if inverse else math.inf)
        program = cp.Problem(cp.Minimize(misfit + penalty if radius else misfit))
        with warnings.catch_warnings():
            # Stopping a little short of TOLERANCES is expected, and still accurate.
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            warnings.filterwarnings("ignore", "pnorm with p=.* is being approximated")
            program.solve(solver=cp.CLARABEL, **TOLERANCES)
        if program.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise RunError(f"the conic solver stopped with status {program.status}")
        return self.variable.value


def _triangle(rows: Floats, weights: Floats) -> Floats:
    """R with ‖R v‖² = Σ weights · (rows @ v)², so that the program's size does not depend on n."""
    block = max(4096, 4 * rows.shape[1])
    triangle = rows[:0]
    for start in range(0, len(rows), block):
        scaled = rows[start : start + block] * np.sqrt(weights[start : start + block, None])
        triangle = qr(np.vstack([triangle, scaled]), mode="raw")[1]
    return triangle


def _least_squares(program: Program) -> Floats:
    """Minimise the root of the worst-case risk, which is convex."""
    R = _triangle(np.column_stack([program.design, program.targets]), program.problem.weights)
    return program.minimise(program.cp.norm2(R[:, :-1] @ program.variable - R[:, -1]))


def _hinge(program: Program) -> Floats:
    margins = program.cp.multiply(program.targets, program.design @ program.variable)
    return program.minimise(program.problem.weights @ program.cp.pos(1 - margins))


def _logistic(program: Program) -> Floats:
    """Proximal Newton: a few programs of size d in place of one with 2n exponential cones."""
    design, labels, weights = program.design, program.targets, program.problem.weights
    current = np.zeros(design.shape[1])
    value = program.model(current).value
    for _ in range(NEWTON_STEPS):
        wrong = expit(-labels * (design @ current))
        gradient = -(weights * labels * wrong) @ design
        curvature = (design.T * (weights * wrong * (1 - wrong))) @ design
        # The ridge bounds the step along directions in which the loss is flat.
        curvature += 1e-12 * curvature.max() * np.eye(len(current))
        change = program.variable - current
        quadratic = program.cp.quad_form(change, curvature, assume_PSD=True)
        step = program.minimise(gradient @ change + quadratic / 2) - current
        for length in 0.5 ** np.arange(20):
            if (gain := value - program.model(current + length * step).value) > 0:
                current, value = current + length * step, value - gain
                break
        if gain < 1e-11:
            return current
    raise RunError(f"the logistic fit did not converge in {NEWTON_STEPS} Newton steps")
