"""Coverage of the crossing interval for the known sample size of a two-sided z test."""

import numpy as np
import xarray as xr
from scipy import optimize, stats

import sbou_dist

EFFECT = 0.3
GRIDS = {"doubling": [20, 40, 80, 160, 320], "even": [40, 60, 80, 100, 120, 140, 160]}


def compute_sample_size(power: float) -> float:
    critical_value = stats.norm.ppf(0.975)

    def compute_excess(size: float) -> float:
        shift = EFFECT * size**0.5
        return stats.norm.sf(critical_value - shift) + stats.norm.sf(critical_value + shift) - power

    return optimize.brentq(compute_excess, 1, 1e4)


def simulate_studies(
    sizes: list[int], replications: int, study_count: int, is_paired: bool, seed: int
) -> xr.Dataset:
    """Simulate sample means. In a paired study, each sample extends the next smaller one."""
    n = np.array(sizes)[:, None]
    noise = np.random.default_rng(seed).normal(size=(study_count, len(sizes), replications))
    if is_paired:
        noise = np.cumsum(noise * np.sqrt(np.diff(n, axis=0, prepend=0)), axis=1) / np.sqrt(n)
    dimensions, se = ("study", "size", "replication"), np.broadcast_to(n**-0.5, noise.shape)
    variables = {"estimate": (dimensions, EFFECT + se * noise), "se": (dimensions, se)}
    return xr.Dataset(variables, {"study": range(study_count), "size": sizes})


def measure_coverage(cube: xr.Dataset, power: float) -> float:
    frame = sbou_dist.find_crossing(cube, axis="size", target=power, statistic="power", se="se")
    size = compute_sample_size(power)
    return float(np.mean((frame["lower"] <= size) & (size <= frame["upper"])))


def main() -> None:
    print("grid      paired  replications  power 0.8  power 0.9")
    for name, sizes in GRIDS.items():
        for is_paired in (True, False):
            for replications in (50, 200, 1000):
                cube = simulate_studies(sizes, replications, 2000, is_paired, seed=replications)
                cells = "".join(f"{measure_coverage(cube, p):11.1%}" for p in (0.8, 0.9))
                print(f"{name:10}{is_paired!s:8}{replications:12}{cells}", flush=True)


if __name__ == "__main__":
    main()
