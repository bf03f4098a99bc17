"""CPU time of each estimator of the SBOU study with its scores, once the moments are known."""

import time

from threadpoolctl import threadpool_limits

from sbou_dist.studies.sbou.study import SbouStudy
from tests.studies.sbou.replications import Streams, make_cell, simulate_replication

SIZES = [(10, 100), (37, 700), (250, 2000), (1000, 300)]


def measure_milliseconds(estimator, parameters, truth, moments):
    """Return the mean CPU time over the seeds that run in one second, at least one."""
    study, cell, count = SbouStudy(), make_cell(estimator, **parameters), 0
    start = time.process_time()
    while time.process_time() - start < 1:
        if isinstance(outcome := study._run_cell(moments, cell, truth, Streams(count)), Exception):
            raise outcome
        count += 1
    return 1e3 * (time.process_time() - start) / count


def main():
    threadpool_limits(1)
    designs = [{"d": d, "T": horizon, "k": 3, "theta": 0.8} for d, horizon in SIZES]
    cases = [(parameters, *simulate_replication(0, **parameters)) for parameters in designs]
    header = ["Estimator", *(f"d = {d}, T = {horizon}" for d, horizon in SIZES)]
    print(f"| {' | '.join(header)} |\n|---{'|--:' * len(SIZES)}|")
    for estimator in SbouStudy().estimators:
        measure_milliseconds(estimator, *cases[1])  # compiles the kernels
        times = (f"{measure_milliseconds(estimator, *case):,.1f}" for case in cases)
        print(f"| `{estimator}` | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
