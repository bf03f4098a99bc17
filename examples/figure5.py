"""Figure 5 of the SBOU paper: python examples/figure5.py [STORE [FIGURE]]."""

import sys

import numpy as np
from scipy.optimize import linear_sum_assignment

from sbou_dist import replay, run
from sbou_dist.inference.block_parameters import estimate_block_model
from sbou_dist.report.plots.style import create_figure, save_figure, use_plot_style


def estimate_matrices(replication):
    """Return Lemma C.4's B, with its groups in the true order, and its edge probabilities."""
    labels = replication["estimated_labels"].values
    model = estimate_block_model(replication["estimated_support"].values, labels)
    overlap = np.zeros(model.connectivity.shape)
    np.add.at(overlap, (replication["labels"].values, labels), 1)
    _, order = linear_sum_assignment(overlap, maximize=True)
    return model.connectivity[np.ix_(order, order)], model.edge_probability


def draw_heat_map(axes, matrix, title, max_value):
    image = axes.imshow(matrix, vmin=0, vmax=max_value)
    axes.set(title=title, xticks=[], yticks=[], xlabel="to", ylabel="from")
    if len(matrix) <= 10:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "black" if value > max_value / 2 else "white"
            axes.text(column, row, f"{value:.2f}", color=colour, ha="center", va="center")
    return image


def compute_true_matrices(cube, labels):
    theta, b_between, k = (cube[name].item() for name in ("theta", "B", "k"))
    connectivity = np.where(np.eye(k), cube.attrs["experiment"]["fixed"]["b_within"], b_between)
    probability = theta**2 * connectivity[np.ix_(labels, labels)]
    np.fill_diagonal(probability, 0)
    return connectivity, probability


@use_plot_style()
def main(store="figure5.zarr", out="figure5.png"):
    cube = run("figure5", store)
    count = cube.sizes["replication"]
    true_labels = replay(store, {"penalty": "aic"})["labels"].values
    columns = {"true": compute_true_matrices(cube, true_labels)}
    for penalty in ("aic", "bic"):
        print(f"Replaying {count} replications with {penalty}.", file=sys.stderr)
        results = [estimate_matrices(replay(store, {"penalty": penalty}, i)) for i in range(count)]
        means = [np.mean(matrices, axis=0) for matrices in zip(*results, strict=True)]
        columns[f"{penalty.upper()}, mean of {count}"] = means

    figure = create_figure(9, 5.8)
    max_value = max(probability.max() for _, probability in columns.values())
    for (name, (connectivity, probability)), (upper_axes, lower_axes) in zip(
        columns.items(), figure.subplots(2, 3).T, strict=True
    ):
        images = [
            draw_heat_map(upper_axes, connectivity / connectivity.max(), f"B / max B: {name}", 1),
            draw_heat_map(lower_axes, probability, f"Edge probability: {name}", max_value),
        ]
    for image in images:
        figure.colorbar(image)
    save_figure(figure, out)
    print(f"Wrote {out}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
