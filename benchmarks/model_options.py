"""The cost of each model option in nanoseconds a fine step, and of draws beside NumPy's."""

import time
import tracemalloc

import numpy as np
from threadpoolctl import threadpool_limits

from sbou_dist.model.random_variates import VariateGenerator
from tests.studies.sbou.replications import simulate_replication

FINE_STEPS = {10: 2**17, 37: 2**15, 250: 2**13, 1000: 2**11}


def build_variants(d):
    ramp = np.linspace(0.5, 1, d)
    return {
        "default": {},
        "power filter": {"threshold": "power"},
        "power filter, β for each series": {"threshold": "power", "beta": ramp / 4},
        "no filter": {"threshold": "none"},
        "oracle filter": {"threshold": "oracle"},
        "unequal groups and θ, signed weights": {
            "imbalance": 3,
            "theta_spread": 0.5,
            "weight_low": -1,
        },
        "own dense drift": {"drift_matrix": 2 * np.eye(d) + np.outer(ramp, ramp) / d},
        "equal noise correlation": {"noise_correlation": 0.5},
        "general Σ": {"noise_covariance": np.eye(d) + np.outer(ramp, ramp)},
        "independent jumps": {"jumps": "independent"},
        "Lévy drift": {"levy_drift": 1},
        "4 substeps": {"substeps": 4},
        "irregular, half observed": {"substeps": 2, "sampling": "irregular"},
        "exact scheme": {"scheme": "exact"},
        "exact scheme, independent jumps": {"scheme": "exact", "jumps": "independent"},
        "gamma": {"jumps": "gamma"},
        "nig": {"jumps": "nig"},
    }


def measure_seconds(function, repeats=3):
    function()
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def make_simulation(d, parameters, fine_steps):
    horizon = fine_steps / 24 / parameters.get("substeps", 1)
    return lambda: simulate_replication(0, d=d, T=horizon, k=3, theta=0.8, **parameters)


def measure_step_seconds(d, parameters):
    """Return seconds per step. Differencing two path lengths cancels the fixed cost."""
    steps = FINE_STEPS[d] * parameters.get("substeps", 1)
    runs = (make_simulation(d, parameters, times * steps) for times in (1, 4))
    short, long = (measure_seconds(run, repeats=3 if d < 1000 else 1) for run in runs)
    return (long - short) / (3 * steps)


def measure_peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def print_draw_costs(count=16384, rounds=100, mean=1 / 24):
    rng = np.random.default_rng(0)
    generator = VariateGenerator(rng)
    samplers = {
        "gamma": (
            lambda: generator.draw_sqrt_gamma(count, mean) * generator.draw_normal(count),
            lambda: (
                np.sqrt(rng.standard_gamma(mean, count, "f4")) * rng.standard_normal(count, "f4")
            ),
        ),
        "nig": (
            lambda: (
                generator.draw_sqrt_inverse_gaussian(count, mean) * generator.draw_normal(count)
            ),
            lambda: np.sqrt(rng.wald(mean, mean**2, count)) * rng.standard_normal(count, "f4"),
        ),
    }
    print("\n| Law | ns a draw | NumPy |\n|---|---|---|")
    for name, pair in samplers.items():
        costs = [
            measure_seconds(lambda sampler=sampler: [sampler()[0] for _ in range(rounds)])
            for sampler in pair
        ]
        print(f"| {name} | {' | '.join(f'{cost / count / rounds * 1e9:.1f}' for cost in costs)} |")


def main():
    threadpool_limits(1)
    sizes = " | ".join(f"d = {d}" for d in FINE_STEPS)
    print(f"| Option | {sizes} | MB at T, 10 T |\n|---{'|--:' * len(FINE_STEPS)}|--:|")
    for name in build_variants(2):
        row = [
            name,
            *(f"{measure_step_seconds(d, build_variants(d)[name]) * 1e9:,.0f}" for d in FINE_STEPS),
        ]
        runs = [make_simulation(100, build_variants(100)[name], steps) for steps in (5000, 50_000)]
        row.append(", ".join(f"{measure_peak_megabytes(run):.1f}" for run in runs))
        print(f"| {' | '.join(row)} |", flush=True)
    print_draw_costs()


if __name__ == "__main__":
    main()
