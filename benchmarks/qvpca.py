"""Time and memory of QVPCA on a long panel, and its lead over the paper's n × n eigenproblem."""

import time
import timeit
import tracemalloc

import numpy as np

from sbou_dist import QVPCA
from sbou_dist.qvpca.examples import simulate_example


def compute_paper_shares(curves: np.ndarray, factors: int) -> np.ndarray:
    """Section 6.3 as written: the leading eigenvectors of XXᵀ, rotated by their variation."""
    increments = np.diff(np.linalg.eigh(curves @ curves.T)[1][:, -factors:], axis=0)
    variations = np.linalg.eigvalsh(increments.T @ increments)[::-1]
    return np.cumsum(variations) / variations.sum()


def measure_long_panel() -> None:
    curves = simulate_example("curves", 1_000_000, 100, noise=0.001, seed=1).values
    for settings in (
        {},
        {"variation": "filtered"},
        {"variation": "fourier", "frequencies": 1000},
        {"kind": "path"},
    ):
        tracemalloc.start()
        start = time.perf_counter()
        QVPCA(**settings).fit(curves)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        label = ", ".join(f"{name} {value}" for name, value in settings.items()) or "defaults"
        print(f"| 1,000,000 × 100, {label} | {seconds:.2f} s | {1 + peak / curves.nbytes:.2f} |")


def main() -> None:
    curves = simulate_example("curves", 2000, 31, seed=1).values
    np.testing.assert_allclose(
        QVPCA(4, rule="paper", n_volatile=3).fit(curves).cumulative_share_,
        compute_paper_shares(curves, 4),
    )
    QVPCA(variation="filtered").fit(curves)
    fit_seconds = min(timeit.repeat(lambda: QVPCA().fit(curves), number=1, repeat=20))
    baseline_seconds = min(
        timeit.repeat(lambda: compute_paper_shares(curves, 4), number=1, repeat=3)
    )
    print("| Fit | Time | Peak memory with the data, in sizes of the data |\n|---|---|---|")
    print(f"| 2,000 × 31, defaults | {1000 * fit_seconds:.1f} ms | |")
    print(
        f"| 2,000 × 31, n × n eigenproblem | {1000 * baseline_seconds:.0f} ms "
        f"({baseline_seconds / fit_seconds:.0f}×) | |"
    )
    measure_long_panel()


if __name__ == "__main__":
    main()
