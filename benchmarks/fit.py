"""Time and memory of `sbou fit` at the paper's size, and its MSTL against statsmodels'.

`--full` adds ten times the rows, and plain MSTL at the paper's size. It takes several minutes.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
lazy import pyarrow.csv
lazy from statsmodels.tsa.seasonal import MSTL

from benchmarks.commands import measure_command
lazy from sbou_dist import simulate
lazy from sbou_dist.inference.scores import compute_adjusted_rand_index
lazy from sbou_dist.panel.preprocessing.mstl import compute_mstl_seasonal

HOURS = 26_304


def make_seasonal_panel(hours: int, series: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Five groups, with a yearly cycle and a daily one whose height changes over the year."""

    truth = simulate(seed=1, d=series, T=hours / 24, k=5, theta=1.0, B=0.01)
    values, rng = truth["path"].values[:hours].astype(np.float32), np.random.default_rng(1)
    day, year = (2 * np.pi * np.arange(hours) / period for period in (24, 8766))
    for column in values.T:
        column += (1 + 0.7 * np.cos(year)) * np.sin(day + rng.uniform(0, 2))
        column += rng.uniform(0.5, 1) * np.cos(year)
    times = pd.date_range("1990-01-01", periods=hours, freq="h", unit="s", name="time")
    return pd.DataFrame(values, times).add_prefix("node "), truth["labels"].values


def write_panel(hours: int, file: Path) -> np.ndarray:

    panel, labels = make_seasonal_panel(hours, 125)
    pyarrow.csv.write_csv(pyarrow.Table.from_pandas(panel.round(4).reset_index()), file)
    return labels


def time_command(hours: int, directory: Path) -> None:

    # In another process, because a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        truth = pool.submit(write_panel, hours, directory / "panel.csv").result()
    for options in ([], ["--estimator", "spectral", "--seasonal", "mstl"]):
        usage = measure_command("fit", "panel.csv", "--out", "out", *options, directory=directory)
        groups = pd.read_csv(directory / "out" / "labels.csv")["group"].to_numpy()
        print(
            f"| {hours:,} | {' '.join(options) or 'none'} | {usage.wall_seconds:.1f} s "
            f"| {usage.cpu_seconds:.1f} s | {usage.megabytes / 1e3:.2f} GB "
            f"| {groups.max() + 1} | {compute_adjusted_rand_index(truth, groups):.2f} |",
            flush=True,
        )


def compare_mstl(hours: int, periods: list[int]) -> None:

    values = make_seasonal_panel(hours, 40)[0].to_numpy(float)
    start = time.process_time()
    actual = compute_mstl_seasonal(values, periods)[:, 0]
    split_time = time.process_time()
    expected = MSTL(values[:, 0], periods=periods).fit().seasonal.sum(axis=1)
    max_difference = np.abs(actual - expected).max() / (values[:, 0] - expected).std()
    print(
        f"| {hours:,} | {periods} | {(split_time - start) / values.shape[1]:.4f} s "
        f"| {time.process_time() - split_time:.1f} s | {max_difference:.4f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    print("| Hours × 125 series | Options | Wall time | CPU time | Peak memory | k | ARI |")
    print("|---|---|---|---|---|---|---|")
    for hours in (HOURS, 10 * HOURS)[: 1 + full]:
        with TemporaryDirectory() as directory:
            time_command(hours, Path(directory))
    print("\n| Hours | Periods | CPU a series | Plain MSTL | Largest gap / cleaned sd |")
    print("|---|---|---|---|---|")
    compare_mstl(4000, [24, 1300])
    if full:
        compare_mstl(HOURS, [24, 8766])


if __name__ == "__main__":
    main()
