"""The processes of sections 7.1 to 7.3 of the paper, started at 0, on [0, 2π] × [0, 5]."""

import math
from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import InputError, require_choice, require_integer
lazy from sbou_dist.kernels.affine_diffusion import integrate_affine_diffusion

EXAMPLES = ("diffusion", "fast_drift", "slow_drift", "curves", "hjm")
NOISE_SHAPES = ("white", "sine")

_MIN_TOTAL_SUBSTEPS = 16_000
_DRIFT_FREQUENCIES = {"fast_drift": 15, "slow_drift": 3}
# Terms (i, j, m): c of dXⁱ = Σ c Xᵐ dBʲ, where X⁰ = 1 and B⁰ = t.
_PAPER_DRIFT = {(1, 0, 2): 1, (2, 0, 1): -2, (2, 0, 3): 1, (3, 0, 4): 1, (4, 0, 1): -1}
# d/dx maps λ₁ → λ₂ → λ₃ → λ₄ → −λ₁ − 2λ₃, and the HJM drift not absorbed by φ is −λ₁ − λ₃.
_HJM_DRIFT = {
    (1, 0, 0): -1, (1, 0, 4): -1, (2, 0, 1): 1,
    (3, 0, 0): -1, (3, 0, 2): 1, (3, 0, 4): -2, (4, 0, 3): 1,
}  # fmt: skip
_TERMS = {
    "diffusion": _PAPER_DRIFT
    | {(1, 1, 0): 1, (1, 3, 2): 1, (2, 2, 0): 1, (3, 3, 2): 1, (4, 3, 2): 1},
    "curves": _PAPER_DRIFT | {(1, 1, 0): 1, (2, 2, 2): 1, (3, 3, 1): 1},
    "hjm": _HJM_DRIFT | {(1, 1, 0): 1, (2, 2, 0): 1, (3, 3, 0): 1},
}


@dataclass(frozen=True)
class Example:
    """One sample path: values = phi + factors @ loadings + noise.

    Attributes
    ----------
    values : ndarray of shape (n, n_columns)
    times : ndarray of shape (n,)
    maturities : ndarray of shape (n_columns,), or None for a path
    phi : ndarray of shape (n, n_columns) or (n_columns,)
        The parametrisation φ, which is zero except for "hjm".
    factors : ndarray of shape (n, n_factors)
        The volatile factors, followed by one pure drift.
    loadings : ndarray of shape (n_factors, n_columns)
        The first `volatile` rows span the volatility space.
    volatile : int
        The number of volatile factors.
    brownian : ndarray
        The driving Brownian motions, as columns.
    """

    values: np.ndarray
    times: np.ndarray
    maturities: np.ndarray | None
    phi: np.ndarray
    factors: np.ndarray
    loadings: np.ndarray
    volatile: int
    brownian: np.ndarray


def simulate_example(
    name: str,
    n: int = 2000,
    maturities: int = 31,
    *,
    noise: float = 0.0,
    noise_shape: str = "white",
    seed: int | np.random.Generator | None = None,
) -> Example:
    """Simulate one of the example processes of the PCA paper.

    Parameters
    ----------
    name : {"diffusion", "fast_drift", "slow_drift", "curves", "hjm"}
        In this order: section 7.1, X and U of section 7.2, section 7.3, and equation (7.3).
    n : int, default 2000
        The number of times on [0, 2π].
    maturities : int, default 31
        The number of maturities on [0, 5]. "diffusion" is a path and has none.
    noise : float, default 0
        The scale of the observation noise. The paper uses √2/3 with "sine".
    noise_shape : {"white", "sine"}, default "white"
        "white" noise is independent with standard deviation `noise` in each value. "sine" noise
        is `noise` · u_t sin(πx), with standard normal u_t.
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    Example

    Raises
    ------
    InputError
        If an argument is out of range, or "sine" noise is requested for "diffusion".
    """
    validate_example(name, n, maturities, noise, noise_shape)
    rng = np.random.default_rng(seed)
    times, grid = np.linspace(0, 2 * np.pi, n), np.linspace(0, 5, maturities)
    loadings = _compute_loadings(grid)
    if name in _DRIFT_FREQUENCIES:
        brownian = _integrate_increments(math.sqrt(times[1]) * rng.standard_normal((n - 1, 1)))
        factors = np.column_stack([brownian, np.sin(_DRIFT_FREQUENCIES[name] * times)])
        loadings = np.array([loadings[0] - loadings[1], loadings[1]])
    else:
        factors, brownian = _simulate_diffusion(_TERMS[name], times, rng)
    if name == "diffusion":
        factors = factors[:, [0, 1, 3, 2]] - np.outer(factors[:, 3], [0, 0, 0, 1])
        loadings = np.array([[1.0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 0]])
    phi = _compute_hjm_phi(times, grid) if name == "hjm" else np.zeros(loadings.shape[1])
    values = phi + factors @ loadings
    if noise > 0 and noise_shape == "sine":
        values += noise * rng.standard_normal((n, 1)) * np.sin(np.pi * grid)
    elif noise > 0:
        values += noise * rng.standard_normal(values.shape)
    column_axis = None if name == "diffusion" else grid
    return Example(values, times, column_axis, phi, factors, loadings, len(loadings) - 1, brownian)


def validate_example(name: str, n: int, maturities: int, noise: float, noise_shape: str) -> None:
    require_choice("name", name, EXAMPLES)
    require_choice("noise_shape", noise_shape, NOISE_SHAPES)
    require_integer("n", n, 2)
    require_integer("maturities", maturities, 2)
    if not 0 <= noise < math.inf:
        raise InputError(f"noise must be finite and non-negative; got {noise}")
    if name == "diffusion" and noise > 0 and noise_shape == "sine":
        raise InputError('the example "diffusion" has no maturities: use noise_shape = "white"')


def _compute_loadings(x: np.ndarray) -> np.ndarray:
    """Return λ₁ = x cos x and its first three derivatives."""
    sin, cos = np.sin(x), np.cos(x)
    return np.array([x * cos, cos - x * sin, -2 * sin - x * cos, x * sin - 3 * cos])


def _compute_hjm_phi(times: np.ndarray, maturities: np.ndarray) -> np.ndarray:
    """Return the paper's parametrisation φ_t(x) of the HJM model, times × maturities."""

    def sum_half_squares(x: np.ndarray) -> np.ndarray:
        sin, cos = np.sin(x), np.cos(x)
        return ((x * sin + cos) ** 2 + (x * cos) ** 2 + (cos - x * sin) ** 2) / 2

    return sum_half_squares(times[:, None] + maturities) - sum_half_squares(maturities)


def _simulate_diffusion(
    terms: dict[tuple[int, int, int], int], times: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the path and its Brownian motions. Substeps make the law independent of n."""
    coefficients = np.zeros((4, 4, 5))
    for (coordinate, driver, state), value in terms.items():
        coefficients[coordinate - 1, driver, state] = value
    substep_count = math.ceil(_MIN_TOTAL_SUBSTEPS / len(times))
    step_size = times[1] / substep_count
    drivers = np.full((len(times) - 1, substep_count, 4), step_size)
    drivers[..., 1:] = math.sqrt(step_size) * rng.standard_normal(drivers[..., 1:].shape)
    path = np.zeros((len(times), 4))
    integrate_affine_diffusion(coefficients, drivers, path)
    return path, _integrate_increments(drivers[..., 1:].sum(axis=1))


def _integrate_increments(increments: np.ndarray) -> np.ndarray:
    return np.cumsum(np.vstack([np.zeros(increments.shape[1]), increments]), axis=0)
