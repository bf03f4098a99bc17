"""Time and memory of support recovery, the lasso and the count of groups; the count's accuracy."""

import argparse
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.model_options import measure_peak_megabytes, measure_seconds
from sbou_dist.inference.group_count import count_groups
from sbou_dist.inference.lasso import adaptive_lasso
from sbou_dist.inference.plateau import plateau_rule
from sbou_dist.inference.support import recover_support
from tests.studies.sbou.replications import simulate_replication

# d, the noise's correlation, and whether the general covariance is timed too.
CASES = [(30, 0, True), (100, 0, True), (100, 0.5, True), (100, 0.9, True), (300, 0, False)]

# Group shares, ρ, and how often K̂₂ is right in Ma, Su and Zhang (JMLR 22, 2021), at n = 500.
PUBLISHED_RATES = [
    ((0.4, 0.6), 3, 1.0),
    ((0.3, 0.3, 0.4), 3, 0.98),
    ((0.25,) * 4, 3, 0.38),
    ((0.25,) * 4, 5, 0.995),
]


def count_correct(shares, rho, draws, n=500):
    """The share of graphs from their degree-corrected design in which K̂₂ is right."""
    rng = np.random.default_rng(2026)
    k, correct = len(shares), 0
    for _ in range(draws):
        labels = rng.choice(k, n, p=shares)
        theta = rng.uniform(0.2, 1, n)
        theta /= (np.bincount(labels, theta) / np.bincount(labels))[labels]
        probabilities = (
            np.outer(theta, theta) * (1 + (labels[:, None] == labels)) * rho / (2 * n**0.5)
        )
        correct += count_groups(np.triu(rng.random((n, n)) < probabilities), rng).k2 == k
    return correct / draws


def print_costs(cases):
    rng = np.random.default_rng(0)
    print("| Method | d | Noise correlation | ms of CPU | Peak MB |\n|---|---|---|---|---|")
    for d, correlation, general in cases:
        _, moments = simulate_replication(0, d=d, k=3, T=1096, noise_correlation=correlation)
        methods = {
            f"{method.__name__}, {covariance} Σ": partial(method, moments, "aic", covariance)
            for covariance in ["diagonal", "general"][: 1 + general]
            for method in (recover_support, adaptive_lasso)
        }
        if correlation == 0:
            support = recover_support(moments).support
            methods |= {f.__name__: partial(f, support, rng) for f in (count_groups, plateau_rule)}
        for name, method in methods.items():
            cost, peak = 1e3 * measure_seconds(method, repeats=1), measure_peak_megabytes(method)
            print(f"| {name} | {d} | {correlation} | {cost:.1f} | {peak:.1f} |", flush=True)


def print_rates(draws):
    print(f"| Group shares | ρ | K̂₂ right in {draws} draws | Published |\n|---|---|---|---|")
    for shares, rho, rate in PUBLISHED_RATES:
        print(f"| {shares} | {rho} | {count_correct(shares, rho, draws):.1%} | {rate:.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, help="measure K̂₂'s rates, and not the costs")
    parser.add_argument("--large", action="store_true", help="time d = 400 and d = 1000")
    options = parser.parse_args()
    threadpool_limits(1)
    if options.draws:
        print_rates(options.draws)
    else:
        print_costs([(400, 0, True), (1000, 0, False)] if options.large else CASES)


if __name__ == "__main__":
    main()
