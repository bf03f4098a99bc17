"""CPU time from the draw of the graph to the call of a path estimator, beside the NumPy peer.

Both sides stop when they hold the float64 path: the peer's moments are not counted.
"""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers
from sbou_dist.studies.components import ComponentRequest
from sbou_dist.studies.sbou.study import SbouStudy
from tests.studies.sbou.replications import Streams, make_cell

SIZES = [(10, 20), (10, 1096), (50, 274), (100, 1096), (100, 4384), (500, 100), (1000, 100)]
GRAPH = {"k": 3, "theta": 0.8}


def measure_median_seconds(function, budget_seconds=1.5):
    function(0)
    durations = []
    while len(durations) < 3 or sum(durations) < budget_seconds:
        start = time.process_time()
        function(len(durations))
        durations.append(time.process_time() - start)
    return float(np.median(durations))


def measure_size(d, horizon):
    study = SbouStudy(ComponentRequest({"count_rows": lambda path: {"rows": len(path)}}))
    cell = make_cell("count_rows", study, d=d, T=horizon, **GRAPH)

    def run_peer(seed):
        rng = np.random.default_rng(seed)
        peers.simulate_numpy_path(rng, peers.draw_drift(rng, d, b=0.05, **GRAPH)[1], 24 * horizon)

    def run_study(seed):
        assert study.replicate([cell], Streams(seed)) == [{"rows": 24 * horizon + 1}]

    return measure_median_seconds(run_peer), measure_median_seconds(run_study)


def main():
    print("| d | T | NumPy, ms | ours, ms | ratio |\n|---|---|---|---|---|")
    for d, horizon in SIZES:
        with threadpool_limits(1):
            peer, ours = measure_size(d, horizon)
        print(f"| {d} | {horizon} | {1e3 * peer:.1f} | {1e3 * ours:.1f} | {peer / ours:.1f} |")


if __name__ == "__main__":
    main()
