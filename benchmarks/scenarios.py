"""Time a study of 10,000 scenarios in 8 parameters: run, extend by 100 rows, and query.

Usage: python benchmarks/scenarios.py [WORKERS]. With 0 workers it runs in this process.
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from scipy.stats import qmc

import sbou_dist

SCENARIO_COUNT, EXTRA_COUNT = 10_000, 100


def generate(rng, a, b, c, d, e, f, g, h):
    return rng.normal(a + b + c + d, e + f + g + h, 20)


def fit_mean(data):
    return {"estimate": data.mean()}


def fit_shrunk(data, penalty):
    return {"estimate": data.mean() / (1 + penalty)}


def measure_step(label, function):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function()
    wall, cpu = time.perf_counter() - wall_start, time.process_time() - cpu_start
    print(f"{label:<32} {wall:6.1f} s, of which this process used {cpu:5.1f} s of CPU", flush=True)


def main(worker_count):
    points = qmc.LatinHypercube(8, rng=0).random(SCENARIO_COUNT + EXTRA_COUNT)
    design = pd.DataFrame(points, columns=list("abcdefgh"))
    options = {"workers": worker_count} if worker_count else {"serial": True}
    with tempfile.TemporaryDirectory() as directory:
        table, store = Path(directory, "design.csv"), Path(directory, "s.zarr")
        experiment = sbou_dist.Experiment(
            generate,
            estimators=[fit_mean, fit_shrunk],
            options={"fit_shrunk": {"penalty": [0.1, 1]}},
            scenarios=table,
            replications=5,
        )

        def run_experiment():
            cube = sbou_dist.run(experiment, store, progress=False, **options)
            assert (cube["status"] == 1).all()

        design[:SCENARIO_COUNT].to_csv(table)
        measure_step(f"run {SCENARIO_COUNT:,} scenarios", run_experiment)
        measure_step("run again, with nothing left", run_experiment)
        design[::-1].to_csv(table)
        measure_step(f"add {EXTRA_COUNT} scenarios", run_experiment)
        measure_step("summarize", lambda: sbou_dist.summarize(store))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2)
