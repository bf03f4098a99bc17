"""The groups in the innovations: false positives, wide panels, and results on labelled panels.

`--public DIRECTORY` prints the table of results in docs/innovations.md, `--null` its table of false
positives, and `--wide` the time for 5,000 series. The default times a panel of 452 series.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.cluster import AgglomerativeClustering, SpectralClustering
from sklearn.metrics import adjusted_rand_score

from benchmarks.commands import measure_command
from sbou_dist import read_panel
from sbou_dist.panel.clustering.innovations import fit_innovations
from sbou_dist.panel.clustering.pipeline import find_groups
from sbou_dist.panel.fit_options import FitOptions
from sbou_dist.panel.preprocessing.pipeline import preprocess_panel

DEVELOPMENT_PANELS = ("australia_wind", "fredmd_transformed", "sp500_log_prices", "us_load")
HELD_OUT_PANELS = ("german_pm10", "gordon_fmri_48", "oxford_man")
NULL_SHAPES = ((600, 8), (60, 24), (2000, 30), (200, 100))
type Generator = Callable[[np.random.Generator, int, int], np.ndarray]


def integrate_noise(noise: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drive AR(1) series with coefficients from 0.3 to 1 by the columns of `noise`."""
    return np.column_stack([lfilter([1], [1, -rng.uniform(0.3, 1)], column) for column in noise.T])


def draw_factor_noise(rng: np.random.Generator, n: int, d: int, low: float = 0.3) -> np.ndarray:
    return rng.standard_normal((n, 1)) * rng.uniform(low, 2, d) + rng.standard_normal((n, d))


def draw_volatile_panel(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    volatility = np.exp(lfilter([0.15], [1, -0.95], rng.standard_normal((n, 1)), axis=0))
    noise = rng.standard_t(4, (n, 1)) * rng.uniform(0.3, 2, d) + rng.standard_t(4, (n, d))
    return integrate_noise(noise * volatility, rng)


def draw_incomplete_panel(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    values = integrate_noise(draw_factor_noise(rng, n, d), rng)
    is_missing = (rng.random((n, d)) < 0.1) | (np.arange(n)[:, None] < rng.uniform(-n, n / 2, d))
    return np.where(is_missing, np.nan, values)


def draw_smoothed_panel(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return lfilter(np.ones(3), [1], integrate_noise(draw_factor_noise(rng, n, d), rng), axis=0)


def draw_network_panel(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    is_linked = np.arange(d)[:, None] % 3 == np.arange(d) % 3
    transition = 0.5 * np.eye(d) + 0.4 * is_linked / is_linked.sum(axis=1)
    values = rng.standard_normal((n, d))
    for row in range(1, n):
        values[row] += transition @ values[row - 1]
    return values


NULL_GENERATORS: dict[str, Generator] = {
    "Independent": lambda rng, n, d: integrate_noise(rng.standard_normal((n, d)), rng),
    "Independent, with three groups in the drift": draw_network_panel,
    "One factor": lambda rng, n, d: integrate_noise(draw_factor_noise(rng, n, d), rng),
    "One factor, loadings of both signs": lambda rng, n, d: integrate_noise(
        draw_factor_noise(rng, n, d, low=-2), rng
    ),
    "One factor, t₄ tails, common volatility": draw_volatile_panel,
    "One factor, 10% missing, late starts": draw_incomplete_panel,
    "One factor, moving averages of 3 rows": draw_smoothed_panel,
}


def print_null_results(replications: int, seed: int) -> None:
    print(f"| Innovations | {' | '.join(f'{n:,} × {d}' for n, d in NULL_SHAPES)} |")
    print("|---" * (len(NULL_SHAPES) + 1) + "|")
    options, rng = FitOptions(resamples=0), np.random.default_rng(seed)
    for name, generate in NULL_GENERATORS.items():
        cells = []
        for n, d in NULL_SHAPES:
            panels = (
                pd.DataFrame(generate(rng, n, d)).add_prefix("s") for _ in range(replications)
            )
            counts = [fit_innovations(preprocess_panel(x, options), options).k for x in panels]
            cells.append(f"{np.mean(np.equal(counts, 1)):.0%}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def cluster_with_scikit_learn(table: pd.DataFrame, k: int) -> dict[str, np.ndarray]:
    correlation = table.corr().fillna(0).to_numpy()
    spectral = SpectralClustering(k, affinity="precomputed", random_state=0)
    # Points whose inner products are the correlations.
    eigenvalues, vectors = np.linalg.eigh(correlation)
    return {
        "Spectral": spectral.fit_predict(correlation.clip(0)),
        "Ward": AgglomerativeClustering(k).fit_predict(vectors * np.sqrt(eigenvalues.clip(0))),
    }


def score_panel(directory: Path) -> dict[str, float]:
    """Return the ARI of each method. The rivals get both the raw and the cleaned series."""
    panel = read_panel(next(directory.glob("panel.csv*")))
    fit = find_groups(panel, FitOptions(resamples=0))
    labels = pd.read_csv(directory / "groups.csv", index_col=0)["group"][fit.panel.values.columns]
    k, agreement = labels.nunique(), fit.compare_labels(labels).set_index(["estimator", "k"])["ari"]
    scores = {"k": k, "own k": fit.innovation_fit.k}
    scores["innovations, own k"] = agreement["innovations", fit.innovation_fit.k]
    for estimator in ("innovations", "bayes", "correlation"):
        scores[estimator] = agreement.get((estimator, k), np.nan)
    for version, levels in (("raw", panel[labels.index]), ("cleaned", fit.panel.values)):
        for kind, table in (("levels", levels), ("increments", levels.diff())):
            for method, groups in cluster_with_scikit_learn(table, k).items():
                scores[f"{method}, {version} {kind}"] = adjusted_rand_score(labels, groups)
    return scores


def print_public_results(directory: Path) -> None:
    names = [*DEVELOPMENT_PANELS, *HELD_OUT_PANELS]
    table = pd.DataFrame({name: score_panel(directory / name) for name in names})
    subsets = {"Development": DEVELOPMENT_PANELS, "Held out": HELD_OUT_PANELS, "All": names}
    for title, columns in subsets.items():
        table[title] = table[list(columns)].mean(axis=1, skipna=False)
    print(table.round(3).to_string())


def time_command(row_count: int, d: int) -> None:
    """Time `sbou fit` on random walks with a common factor and ten groups."""
    rng, truth = np.random.default_rng(0), np.arange(d) % 10
    noise = (
        draw_factor_noise(rng, row_count, d) + 0.5 * rng.standard_normal((row_count, 10))[:, truth]
    )
    with TemporaryDirectory() as name:
        directory = Path(name)
        panel = pd.DataFrame(noise.cumsum(axis=0)).add_prefix("s").rename_axis("t")
        panel.round(4).to_csv(directory / "panel.csv")
        usage = measure_command("fit", "panel.csv", "--out", "out", directory=directory)
        groups = pd.read_csv(directory / "out" / "innovation_labels.csv")["group"]
    print(
        f"{row_count:,} rows × {d:,} series: {usage.wall_seconds:.1f} s, "
        f"{usage.cpu_seconds:.1f} s of CPU, {usage.megabytes / 1e3:.2f} GB, "
        f"k = {groups.max() + 1}, ARI {adjusted_rand_score(truth, groups):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--public", type=Path)
    parser.add_argument("--null", type=int, nargs="?", const=100, metavar="REPLICATIONS")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--wide", action="store_true")
    arguments = parser.parse_args()
    if arguments.public:
        print_public_results(arguments.public)
    elif arguments.null:
        print_null_results(arguments.null, arguments.seed)
    else:
        time_command(*((500, 5000) if arguments.wide else (1258, 452)))


if __name__ == "__main__":
    main()
