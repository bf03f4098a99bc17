"""Accuracy of the bayes estimator and of Algorithm 1, on designs beyond the paper's.

Each design changes the base in one way. The default is a quick look; docs/bayes.md uses
`--replications 100`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import sbou_dist

BASE = {"d": 80, "k": 4, "theta": 0.7, "B": 0.03}
HORIZONS = [274, 1096]


def make_factor_covariance(d, idiosyncratic_variances):
    loadings = np.random.default_rng(0).normal(0.3, 0.5, (d, 3))
    return (loadings @ loadings.T + np.diag(idiosyncratic_variances)).tolist()


DESIGNS = {
    "base": {},
    "d = 30, k = 2": {"d": 30, "k": 2},
    "d = 30": {"d": 30},
    "d = 200": {"d": 200, "theta": 0.5},
    "d = 200, k = 8": {"d": 200, "k": 8},
    "k = 8": {"k": 8, "theta": 1.0},
    "ψ = (1, 0.5)": {"psi1": 1.0, "psi2": 0.5},
    "ψ = (4, 6)": {"psi1": 4.0, "psi2": 6.0},
    "ψ = (1.5, −2.5)": {"psi1": 1.5, "psi2": -2.5},
    "groups of 32, 24, 16, 8": {"imbalance": 4.0},
    "groups of 68, 12": {"k": 2, "group_shares": [0.85, 0.15]},
    "θ from 0.3 to 1": {"theta": 1.0, "theta_spread": 0.7},
    "unequal groups and θ": {"theta": 1.0, "theta_spread": 0.7, "imbalance": 4.0},
    "weights from −2 to −0.5": {"weight_low": -2.0, "weight_high": -0.5},
    "weights from −1 to 2": {"weight_low": -1.0, "weight_high": 2.0},
    "weights from −2 to 2": {"weight_low": -2.0, "weight_high": 2.0},
    "three noise factors": {"noise_covariance": make_factor_covariance(80, np.full(80, 0.5))},
    "factors, unequal own noise": {
        "noise_covariance": make_factor_covariance(80, np.tile([0.1, 0.3, 1.0, 3.0], 20))
    },
    "independent jumps": {"jumps": "independent"},
    "gamma jumps": {"jumps": "gamma"},
    "normal inverse Gaussian jumps": {"jumps": "nig"},
    "edges mostly between 2 groups": {"k": 2, "b_within": 0.05, "B": 0.5},
    "a directed ring of groups": {
        "B": (0.02 + 0.4 * np.eye(4) + 0.3 * np.roll(np.eye(4), 1, axis=1)).tolist()
    },
}


def compute_accuracies(changes, replications, store):
    """Accuracy in percent, by T, estimator and replication."""
    experiment = sbou_dist.Experiment(
        "sbou",
        seed=2026,
        replications=replications,
        estimators=["spectral", "bayes"],
        grid={"T": HORIZONS},
        fixed=BASE | changes,
    )
    return 100 * sbou_dist.run(experiment, store, serial=True, progress=False)["accuracy"].load()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=10)
    replications = parser.parse_args().replications
    headings = [f"T = {horizon}: Algorithm 1 | `bayes` | Gain" for horizon in HORIZONS]
    print(f"| Design | {' | '.join(headings)} |\n|---|{'---|' * 3 * len(headings)}")
    for name, changes in DESIGNS.items():
        with tempfile.TemporaryDirectory() as directory:
            accuracy = compute_accuracies(changes, replications, Path(directory, "design.zarr"))
        cells = []
        for horizon in HORIZONS:
            spectral, bayes = (
                accuracy.sel(T=horizon, estimator=estimator).values.ravel()
                for estimator in ("spectral", "bayes")
            )
            gain = bayes - spectral
            error = gain.std(ddof=1) / np.sqrt(len(gain))
            cells += [f"{spectral.mean():.1f}", f"{bayes.mean():.1f}"]
            cells.append(f"{gain.mean():+.1f} ± {error:.1f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
