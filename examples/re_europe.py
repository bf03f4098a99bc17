"""The SBOU paper's application (section 6) on your download of RE-Europe.

    python examples/re_europe.py wind_signal_COSMO.csv network_nodes.csv --out re-europe

The data are those of Jensen and Pinson (2017), "RE-Europe, a large-scale dataset for modeling a
highly renewable European electricity system". The paper does not list its 125 nodes, so this takes
the 25 nearest to the centre of each country. The script has been tested on a simulated file in the
download's layout, with the real node table, but not on the real wind series.
"""

import argparse
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from sbou_dist.api.clustering import fit_panel
from sbou_dist.inference.scores import compute_adjusted_rand_index
from sbou_dist.io.escaping import write_csv
from sbou_dist.panel.clustering.drift.fit import DriftFit
from sbou_dist.panel.clustering.drift.partitions import fit_labels, fit_partition
from sbou_dist.report.plots.clustering import draw_map, plot_drift, plot_maps
from sbou_dist.report.plots.style import create_figure, save_figure, use_plot_style

COUNTRIES = ("DEU", "FRA", "ITA", "ESP", "POL")
SUBSETS = [*combinations(COUNTRIES, 2), *combinations(COUNTRIES, 3)]
PAPER_K = (2, 2, 2, 3, 2, 3, 3, 2, 2, 2, 3, 2, 3, 2, 3, 2, 3, 3, 3, 4)  # its Table 1
COORDINATES = ["longitude", "latitude"]


def select_central_nodes(table: Path, count: int) -> pd.DataFrame:
    """Return the `count` most central nodes per country, indexed by ID as in the wind file."""
    columns = ["ID", "country", *COORDINATES]
    nodes = pd.read_csv(table, usecols=columns, dtype={"ID": str}).set_index("ID")
    selections = []
    for country in COUNTRIES:
        country_nodes = nodes[nodes["country"] == country]
        positions = country_nodes[COORDINATES]
        east, north = (positions - positions.median()).to_numpy().T
        distances = np.hypot(east * np.cos(np.radians(country_nodes["latitude"].median())), north)
        selections.append(country_nodes.iloc[np.argsort(distances, kind="stable")[:count]])
    return pd.concat(selections)


def fit_subsets(fit: DriftFit, nodes: pd.DataFrame) -> tuple[pd.DataFrame, dict]:
    """Return Table 1, and each subset's labels at the estimated and at the benchmark k."""
    moments, countries = fit.data.compute_moments(), nodes["country"][fit.names]
    estimator, seed = fit.options.estimator, fit.options.seed
    rows, maps = [], {}
    for subset, paper_k in zip(SUBSETS, PAPER_K, strict=True):
        members = np.flatnonzero(countries.isin(subset))
        subset_moments, truth = moments.select_series(members), countries.iloc[members]
        partition = fit_partition(subset_moments, estimator, None, None, seed)
        row = {"subset": " ".join(subset), "k": partition.k, "paper_k": paper_k}
        if plateau := partition.plateau:
            row |= {"switches": plateau.switches, "plateau_share": plateau.share}
        benchmark = fit_labels(subset_moments, estimator, len(subset), seed)
        for kind, labels in (("estimated", partition.labels), ("benchmark", benchmark)):
            row[f"ari_{kind}_k"] = compute_adjusted_rand_index(pd.factorize(truth)[0], labels)
            maps.setdefault((len(subset), kind), {})[subset] = pd.Series(labels, truth.index)
        rows.append(row)
    return pd.DataFrame(rows), maps


@use_plot_style()
def save_maps(partitions: dict, nodes: pd.DataFrame, path: Path) -> None:
    figure = create_figure(13, 5.5)
    for axes, (subset, labels) in zip(figure.subplots(2, 5).flat, partitions.items(), strict=True):
        draw_map(axes, labels, nodes[COORDINATES], legend=False)
        axes.set_title(f"{', '.join(subset)}: k = {labels.nunique()}")
    save_figure(figure, path)


def run_study(wind: Path, node_table: Path, out: Path, count: int, **options: str) -> pd.DataFrame:
    nodes = select_central_nodes(node_table, count)
    reading = {"columns": list(nodes.index)}
    result = fit_panel(wind, out, labels=nodes, reading=reading, scale=False, **options)
    print(result, end="\n\n")
    if (fit := result.fit.drift_fit) is None:
        raise ValueError(result.fit.warnings[0])
    partitions = {
        f"Estimated k = {fit.k}": fit.labels,
        "Benchmark k = 5": fit.fit_labels(len(COUNTRIES)),
    }
    save_figure(plot_maps(partitions, nodes[COORDINATES]), out / "map_all.png")
    save_figure(plot_drift(fit, nodes["country"]), out / "drift_by_country.png")

    table, maps = fit_subsets(fit, nodes)
    write_csv(table, out / "table1.csv")
    for (size, kind), partitions in maps.items():
        save_maps(partitions, nodes, out / f"maps_{size}_countries_{kind}_k.png")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("wind", type=Path, help="wind_signal_COSMO.csv")
    parser.add_argument("node_table", type=Path, help="network_nodes.csv")
    parser.add_argument("--out", type=Path, default=Path("re-europe"))
    parser.add_argument("--nodes", dest="count", type=int, default=25, help="in each country")
    parser.add_argument("--estimator", default="spectral", help="the paper's; or bayes")
    parser.add_argument("--seasonal", default="mstl", help="the paper's; or auto")
    parser.add_argument("--periods", default="day,year")
    try:
        print(run_study(**vars(parser.parse_args())).round(2).to_string(index=False))
    except (ValueError, OSError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
