"""Coverage, level and recovery of `sbou fit`'s drift on data that depart from the model.

It calls the fit's own preprocessing and drift stage with default options, without the resamples.
"""

import argparse
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.drift_scenarios import SCENARIOS, simulate_panel
from sbou_dist.inference.scores import compute_adjusted_rand_index
from sbou_dist.panel.clustering.drift.fit import fit_drift
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import preprocess_panel


def score_replication(scenario, structure, rng):
    values, drift, labels = simulate_panel(scenario, structure, rng)
    options = FitOptions(resamples=0)
    fit = fit_drift(preprocess_panel(pd.DataFrame(values).add_prefix("s"), options), options)
    is_covered = (np.abs(fit.drift - drift) < 1.96 * fit.standard_errors).to_numpy()
    return {
        "off-diagonal": is_covered[~np.eye(len(drift), dtype=bool)].mean(),
        "diagonal": np.diag(is_covered).mean(),
        "ARI": compute_adjusted_rand_index(labels, fit.labels.to_numpy()),
        "rejected": fit.has_evidence,
        "k > 1": fit.k > 1,
        "continuum": fit.is_continuum,
        "false edges": np.count_nonzero(fit.mask_edges() & (drift == 0)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=5)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--structures", nargs="+", default=["groups", "random", "noise_groups"])
    parser.add_argument("--series", type=int, default=30)
    parser.add_argument("--length", type=float, default=1, help="a multiplier of the row count")
    parser.add_argument("--contaminated", action="store_true", help="add jumps and missing values")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for structure in arguments.structures:
        for name in arguments.scenarios:
            scenario = replace(
                SCENARIOS[name],
                row_count=round(arguments.length * SCENARIOS[name].row_count),
                series_count=arguments.series,
                is_contaminated=arguments.contaminated,
            )
            rng = np.random.default_rng([arguments.seed, zlib.crc32((name + structure).encode())])
            generators = rng.spawn(arguments.replications)
            means = pd.DataFrame(
                score_replication(scenario, structure, g) for g in generators
            ).mean()
            scores = "  ".join(f"{key} {value:.3f}" for key, value in means.items())
            print(f"{structure:13}{name:18}{scores}", flush=True)


if __name__ == "__main__":
    main()
