"""Constrained maximum likelihood on nested supports: the first n entries of a ranking, for any n.

Within a row the supports are nested too, so one Cholesky factor of C, with the columns in the
row's order, serves every n. With diagonal Σ it gives the exact solution. With general Σ it is the
preconditioner of conjugate gradients on the normal equations Σ⁻¹ (Q − Q̂) C = 0 on the support.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack

from sbou_dist.errors import InputError
from sbou_dist.inference.deviance import Deviance
from sbou_dist.kernels.triangular_solve import solve_rows

_StoppingRule = Callable[[float, float], bool]
_MAX_ITERATIONS = 10_000


def fit_rows(deviance: Deviance, entries: np.ndarray) -> np.ndarray:
    """Fit the drift that is zero outside the flat indices `entries`, for diagonal Σ."""
    drift = np.zeros_like(deviance.estimate)
    targets = deviance.estimate @ deviance.gram
    for row, _, columns, factor in _factorise_rows(deviance.gram, entries):
        drift[row, columns] = lapack.dpotrs(factor, targets[row, columns], lower=True)[0]
    return drift


def compute_row_gains(deviance: Deviance, entries: np.ndarray) -> np.ndarray:
    """Return the decrease in deviance as each of `entries` is added in turn, for diagonal Σ."""
    gains = np.empty(len(entries))
    targets = deviance.estimate @ deviance.gram
    for row, indices, columns, factor in _factorise_rows(deviance.gram, entries):
        gains[indices] = lapack.dtrtrs(factor, targets[row, columns], lower=True)[0] ** 2
    return gains


class CoupledSolver:
    """Solver on prefixes of `entries` for general Σ, warm-started from the last fit, `drift`."""

    def __init__(self, deviance: Deviance, entries: np.ndarray) -> None:
        self._deviance, self._entries = deviance, entries
        self.drift = deviance.estimate.copy()
        d = len(self.drift)
        self._rows = entries // d
        width = np.bincount(self._rows, minlength=d).max()
        self._factors = np.zeros((d, width, width))
        self._columns = np.zeros((d, width), dtype=np.int64)
        for row, _, columns, factor in _factorise_rows(deviance.gram, entries):
            self._factors[row, : len(columns), : len(columns)] = factor
            self._columns[row, : len(columns)] = columns
        # No eigenvalue of the preconditioned equations is below the smallest of Σ⁻¹.
        self._min_eigenvalue = np.linalg.eigvalsh(deviance.precision)[0]

    def fit_drift(self, size: int, has_converged: _StoppingRule) -> tuple[float, float]:
        """Iterate on the first `size` entries until `has_converged(lower, upper)`.

        Return those bounds on the minimum deviance; `upper` is the deviance of `drift`.
        """
        precision, gram = self._deviance.precision, self._deviance.gram
        row_sizes = np.bincount(self._rows[:size], minlength=len(gram))
        previous_drift, self.drift = self.drift, np.zeros_like(self.drift)
        self.drift.flat[self._entries[:size]] = previous_drift.flat[self._entries[:size]]

        # The residual is not zero off the support, but `solve_rows` ignores those entries.
        residual = self._deviance.compute_gradient(self.drift)
        upper = float(np.vdot(self._deviance.estimate - self.drift, residual))
        direction, previous_norm = np.zeros_like(gram), np.inf
        for _ in range(_MAX_ITERATIONS):
            preconditioned = solve_rows(self._factors, self._columns, row_sizes, residual)
            squared_norm = float(np.vdot(preconditioned, residual))
            lower = upper - squared_norm / self._min_eigenvalue
            if squared_norm <= 0 or has_converged(lower, upper):
                return lower, upper
            direction *= squared_norm / previous_norm
            direction += preconditioned
            hessian_product = precision @ direction @ gram
            step_size = squared_norm / float(np.vdot(direction, hessian_product))
            self.drift += step_size * direction
            residual -= step_size * hessian_product
            upper, previous_norm = upper - step_size * squared_norm, squared_norm
        raise InputError("the noise covariance is nearly singular; use covariance='diagonal'")


def _factorise_rows(
    gram: np.ndarray, entries: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each row, its indices in `entries`, its columns, and C's Cholesky factor on those."""
    rows, all_columns = np.divmod(entries, len(gram))
    row_ends = np.cumsum(np.bincount(rows))
    for row, indices in enumerate(np.split(np.argsort(rows, kind="stable"), row_ends[:-1])):
        if indices.size:
            columns = all_columns[indices]
            block = gram.take(columns, axis=0).take(columns, axis=1)
            factor, error_code = lapack.dpotrf(block.T, lower=True, overwrite_a=True)
            if error_code:
                raise InputError("the series are collinear; drop the linearly dependent ones")
            yield row, indices, columns, factor
