"""CPU time that the bayes estimator adds to a replication, once its moments are known."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from sbou_dist.inference.bayes.fit import fit_bayes
from sbou_dist.inference.bayes.testing import group_test
from tests.studies.sbou.replications import simulate_replication

# From no signal, where the sampler changes most labels, to well-separated groups.
CASES = [
    {"d": 50, "k": 3, "T": 1096, "theta": 0.8},
    {"d": 100, "k": 2, "T": 274, "theta": 1.0, "B": 0.2},
    {"d": 100, "k": 5, "T": 274, "theta": 1.0, "B": 0.2},
    {"d": 100, "k": 3, "T": 1096, "theta": 0.8, "noise_correlation": 0.5},
    {"d": 100, "k": 5, "T": 4384, "theta": 0.5},
    {"d": 1000, "k": 5, "T": 1096, "theta": 0.2, "B": 0.01},
]


def measure_milliseconds(task, repeats):
    times = []
    for seed in range(repeats):
        start = time.process_time()
        task(np.random.default_rng(seed))
        times.append(time.process_time() - start)
    return f"{1000 * np.median(times):,.1f}"


def measure_row(case):
    _, moments = simulate_replication(0, **case)
    tasks = (
        lambda rng: fit_bayes(moments, case["k"], rng),
        lambda rng: fit_bayes(moments, None, rng),
        lambda rng: group_test(moments, rng),
    )
    design = ", ".join(f"{name} = {value}" for name, value in case.items())
    times = [measure_milliseconds(task, 15 if case["d"] <= 100 else 1) for task in tasks]
    return f"| {design} | {' | '.join(times)} |"


def main():
    with threadpool_limits(1):
        measure_row({"d": 20, "k": 2, "T": 274})  # compiles the kernels
        print("| Design | Known k, ms | Choosing k, ms | Test, ms |\n|---|---|---|---|")
        for case in CASES:
            print(measure_row(case), flush=True)


if __name__ == "__main__":
    main()
