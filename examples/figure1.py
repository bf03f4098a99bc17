"""Figure 1 of the SBOU paper: python examples/figure1.py [STORE [FIGURE]]."""

import sys

import numpy as np
from matplotlib.collections import LineCollection

from sbou_dist import replay, run
from sbou_dist.report.plots.style import (
    COLOURS,
    MARKERS,
    create_figure,
    save_figure,
    use_plot_style,
)

PANELS = [
    ("(a) Weak signal", {"theta": 1.0, "B": 0.2}),
    ("(a) Strong signal", {"theta": 1.0, "B": 0.05}),
    ("(b) Few links", {"theta": 0.5, "B": 0.05}),
    ("(b) Many links", {"theta": 1.0, "B": 0.05}),
]


def compute_force_layout(is_edge):
    """Return Fruchterman-Reingold node positions, with a central force for isolated nodes."""
    positions = np.random.default_rng(0).normal(size=(len(is_edge), 2))
    for max_displacement in np.geomspace(1, 0.005, 500):
        offsets = positions[:, None] - positions
        distances = np.linalg.norm(offsets, axis=2) + np.eye(len(is_edge))
        force = np.einsum("ij,ijk->ik", distances**-2 - is_edge * distances, offsets) - positions
        magnitudes = np.linalg.norm(force, axis=1)[:, None]
        positions += force / np.maximum(magnitudes / max_displacement, 1)
    return positions


def draw_graph(axes, adjacency, labels):
    is_edge = (adjacency != 0) | (adjacency.T != 0)
    positions = compute_force_layout(is_edge)
    segments = positions[np.argwhere(np.triu(is_edge))]
    axes.add_collection(LineCollection(segments, colors="0.75", linewidths=0.4, zorder=0))
    for group in np.unique(labels):
        axes.scatter(*positions[labels == group].T, s=28, c=COLOURS[group], marker=MARKERS[group])
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()


@use_plot_style()
def main(store="figure1.zarr", out="figure1.png"):
    cube = run("figure1", store)
    figure = create_figure(7, 7)
    for index, (title, cell) in enumerate(PANELS):
        axes, replication = figure.add_subplot(2, 2, index + 1), replay(store, cell, index)
        draw_graph(axes, replication["adjacency"].values, replication["labels"].values)
        accuracy = float(cube["accuracy"].sel(cell).mean())
        axes.set_title(
            f"{title}: θ = {cell['theta']:g}, {cell['B']:g} between groups\n"
            f"mean accuracy of Algorithm 1: {accuracy:.1%}"
        )
    save_figure(figure, out)
    print(f"Wrote {out}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
