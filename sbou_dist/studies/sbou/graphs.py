"""The graph models of the study. Each draws a `Graph` for a cell; "block" is the built-in one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sbou_dist.engine.study import Cell, Streams
from sbou_dist.model.graph import BlockModel, compute_group_sizes, compute_theta_scale

GRAPH_STREAM = "graph"

type GraphModel = Callable[[Cell, Streams], Graph]


@dataclass(frozen=True)
class Graph:
    """`adjacency[i, j]` is the weight of the edge from i to j. `labels` are numbered from 0."""

    adjacency: np.ndarray
    labels: np.ndarray
    block_model: BlockModel | None = None


def get_group_sizes(cell: Cell) -> np.ndarray:
    proportions = cell["group_shares"] or np.linspace(cell["imbalance"], 1, cell["k"])
    return compute_group_sizes(cell["d"], np.asarray(proportions))


def get_labels(cell: Cell) -> np.ndarray:
    """Return the groups that the parameters give, numbered from 0 in the order of their names."""
    if cell["labels"] is not None:
        return np.unique_inverse(cell["labels"]).inverse_indices
    return np.repeat(np.arange(cell["k"]), get_group_sizes(cell))


def draw_block_graph(cell: Cell, streams: Streams) -> Graph:
    rng = streams.create_generator(GRAPH_STREAM)
    d, labels, connectivity = cell["d"], get_labels(cell), np.array(cell["B"])
    if connectivity.ndim == 0:
        connectivity = np.where(np.eye(cell["k"], dtype=bool), cell["b_within"], connectivity)
    theta_scale = compute_theta_scale(d) if cell["theta_scaling"] else 1
    theta = np.minimum(np.array(cell["theta"]) * theta_scale, 1)
    theta = theta * (1 - cell["theta_spread"] * rng.random(d))
    model = BlockModel(labels, connectivity, theta, cell["weight_low"], cell["weight_high"])
    return Graph(model.draw_adjacency(rng), labels, model)


GRAPH_MODELS: dict[str, GraphModel] = {"block": draw_block_graph}
