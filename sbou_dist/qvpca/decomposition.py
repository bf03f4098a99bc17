"""PCA by quadratic variation, of a path (section 5 of the paper) or of curves (section 6).

Curves are first reduced to their variance factors, which form a path. One orthogonal rotation
turns a path into volatile factors, followed by pure drifts and noise.
"""

from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError
from sbou_dist.messages import format_option
from sbou_dist.qvpca.chunking import split_rows
from sbou_dist.qvpca.options import DecompositionOptions
from sbou_dist.qvpca.reduction import Basis, Reduction, reduce_curves
from sbou_dist.qvpca.roughness import RoughnessEvidence, find_drift, find_noise_combinations
from sbou_dist.qvpca.subspaces import compute_eigenpairs, compute_operator_eigenpairs
from sbou_dist.qvpca.variation import (
    compute_fourier_variation,
    compute_realised_variation,
    find_continuous_steps,
    join_steps,
)

MIN_TIMES = 4
_MAX_COLUMNS = 5000


@dataclass(frozen=True)
class EigenvalueEvidence:
    """The evidence of the rule "paper" (Corollary 8.1).

    Attributes
    ----------
    eigenvalues : ndarray of shape (n_columns,)
        Eigenvalues of the Fourier estimate, in descending order.
    eigenfunctions : ndarray of shape (n_columns, n_columns)
        The corresponding eigenfunctions (Lemma 8.1), as rows.
    threshold : float
        n^(−1/3). An eigenvalue at or above it counts as a volatile dimension.
    """

    eigenvalues: np.ndarray
    eigenfunctions: np.ndarray
    threshold: float

    @property
    def volatile_count(self) -> int:
        return int(np.sum(self.eigenvalues >= self.threshold))


@dataclass(frozen=True)
class Decomposition:
    """Factors in the order volatile, drift, noise; within a role, by descending variation.

    Attributes
    ----------
    basis : Basis
        The weights and loadings of the factors.
    variation : ndarray of shape (dimension,)
        The quadratic variation of each factor.
    volatile_count, drift_count, noise_count : int
        The number of factors in each role. Their sum is `dimension`.
    reduction : Reduction
        The variance factors and the values of the criterion.
    unrotated_variation : ndarray of shape (dimension, dimension)
        The quadratic-variation matrix of the variance factors (6.19), or of the path.
    evidence : RoughnessEvidence or EigenvalueEvidence
        The statistics of the rule "two_frequency" or "paper".
    step_mask : ndarray of bool or None
        True for the steps without a jump. None unless jumps were filtered.
    """

    basis: Basis
    variation: np.ndarray
    volatile_count: int
    drift_count: int
    reduction: Reduction
    unrotated_variation: np.ndarray
    evidence: RoughnessEvidence | EigenvalueEvidence
    step_mask: np.ndarray | None

    @property
    def dimension(self) -> int:
        return len(self.variation)

    @property
    def noise_count(self) -> int:
        return self.dimension - self.volatile_count - self.drift_count

    @property
    def drift_slice(self) -> slice:
        return slice(self.volatile_count, self.volatile_count + self.drift_count)

    @property
    def roles(self) -> list[str]:
        signal_roles = ["volatile"] * self.volatile_count + ["drift"] * self.drift_count
        return signal_roles + ["noise"] * self.noise_count

    @property
    def share(self) -> np.ndarray:
        return self.variation / self.variation.sum()

    @property
    def share_in_data(self) -> np.ndarray:
        """The shares in the units of the data: weighted by the squared norm of each loading."""
        weighted = self.variation * np.sum(self.basis.loadings**2, axis=1)
        return weighted / weighted.sum()

    @property
    def cumulative_share(self) -> np.ndarray:
        return _compute_cumulative_share(self.variation)

    @property
    def cumulative_share_by_variance(self) -> np.ndarray:
        """The cumulative share of the factors before rotation, as in the paper's Tables 2 and 5."""
        return _compute_cumulative_share(np.diag(self.unrotated_variation))

    @property
    def volatility_space(self) -> np.ndarray:
        return self.basis.loadings[: self.volatile_count]

    @property
    def drift_space(self) -> np.ndarray:
        return self.basis.loadings[self.drift_slice]


def decompose_values(
    values: np.ndarray,
    times: np.ndarray,
    maturities: np.ndarray | None,
    options: DecompositionOptions,
) -> Decomposition:
    """Decompose finite `values` (times × columns): curves, or a path if `maturities` is None."""
    _validate_values(values, options, is_path=maturities is None)
    if maturities is None or options.rule == "paper":
        values = np.asarray(values, np.float64)
    if maturities is None:
        identity = np.eye(values.shape[1])
        mean = values.mean(axis=0) if options.center else np.zeros(len(identity))
        reduction, path = Reduction(Basis(mean, identity, identity)), values
    else:
        reduction = reduce_curves(values, options)
        path = reduction.basis.compute_factors(values)
    if (options.n_volatile or 0) > path.shape[1]:
        option = options.format_field("n_volatile")
        raise InputError(f"{option} exceeds the number of factors, {path.shape[1]}")

    step_mask = find_continuous_steps(path, times) if options.variation == "filtered" else None
    continuous_path, continuous_times = join_steps(path, times, step_mask)
    if options.variation == "fourier":
        matrix = compute_fourier_variation(continuous_path, continuous_times, options.frequencies)
    else:
        matrix = compute_realised_variation(continuous_path)
    if not np.trace(matrix) > 0:
        remedy = format_option("variation", "realised")
        raise InputError(f"the quadratic variation is 0 after filtering jumps; use {remedy}")

    evidence: RoughnessEvidence | EigenvalueEvidence
    if options.rule == "paper":
        joined = join_steps(values, times, step_mask)[0]
        kernel = compute_fourier_variation(joined, continuous_times, options.frequencies)
        eigenpairs = compute_operator_eigenpairs(kernel, maturities)
        evidence = EigenvalueEvidence(*eigenpairs, threshold=len(joined) ** (-1 / 3))
        count = evidence.volatile_count if options.n_volatile is None else options.n_volatile
        spaces = np.split(compute_eigenpairs(matrix)[1], [count])
    else:
        evidence = find_drift(continuous_path, continuous_times, find_noise_combinations(path))
        spaces = _build_orthogonal_spaces(evidence, options.n_volatile)
    rotation = np.vstack([compute_eigenpairs(rows @ matrix @ rows.T)[1] @ rows for rows in spaces])
    basis, role_counts = reduction.basis.rotate(rotation), (len(spaces[0]), len(spaces[1]))
    variation = np.maximum(np.sum(rotation @ matrix * rotation, axis=1), 0.0)
    return Decomposition(basis, variation, *role_counts, reduction, matrix, evidence, step_mask)


def _validate_values(values: np.ndarray, options: DecompositionOptions, is_path: bool) -> None:
    row_count, column_count = values.shape
    if row_count < MIN_TIMES:
        raise InputError(f"at least {MIN_TIMES} times are needed, but there are {row_count}")
    if column_count > _MAX_COLUMNS:
        raise InputError(
            f"there are {column_count:,} columns, and the limit is {_MAX_COLUMNS:,}: "
            "rows must be times, and columns maturities or series"
        )
    if is_path and options.n_factors not in (None, column_count):
        raise InputError(
            f"got {options.format_field('n_factors')}, but a path of {column_count} series has "
            f"{column_count} factors; to reduce it, use {format_option('kind', 'curves')}"
        )
    if all((values[rows] == values[0]).all() for rows in split_rows(values)):
        raise InputError("the values never change, so there is no variation to decompose")
    magnitude = float(max(values.max(), -values.min()))
    if not 1e-100 <= magnitude <= 1e100:
        raise InputError(f"the largest value is {magnitude:g}: rescale to between 1e-100 and 1e100")


def _build_orthogonal_spaces(
    evidence: RoughnessEvidence, volatile_count: int | None
) -> list[np.ndarray]:
    """Return orthonormal rows for the volatile, the drift and the noise factors.

    The span of the drift combinations is preserved exactly, because any volatile component would
    add variation to them.
    """
    dimension, noise = len(evidence.combinations), evidence.noise_combinations
    drift_count = evidence.drift_count
    if volatile_count is not None:
        noise = noise[max(0, len(noise) + volatile_count - dimension) :]
        drift_count = dimension - volatile_count - len(noise)
    non_volatile = np.vstack([evidence.combinations[:drift_count], noise])
    rows = np.linalg.qr(non_volatile.T, mode="complete").Q.T
    return [rows[len(non_volatile) :], rows[:drift_count], rows[drift_count : len(non_volatile)]]


def _compute_cumulative_share(variation: np.ndarray) -> np.ndarray:
    totals = np.cumsum(variation)
    return totals / totals[-1]
