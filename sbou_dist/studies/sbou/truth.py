"""Random draw of the true model from a cell's parameters."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from sbou_dist.engine.study import Cell, Streams
from sbou_dist.errors import InputError
from sbou_dist.model.graph import (
    BlockModel,
    compute_stationarity_bound,
    normalise_network,
    solve_psi2_for_median,
)
from sbou_dist.model.jump_laws import JumpLaw
from sbou_dist.model.levy import LevyNoise
from sbou_dist.model.sampling import Sampling
from sbou_dist.model.volatility import Volatility
from sbou_dist.studies.sbou.graphs import GRAPH_MODELS, Graph, GraphModel, get_labels

_MIN_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class Truth:
    """The model that is estimated. `drift[i, j]` is non-zero where `adjacency[j, i]` is."""

    labels: np.ndarray
    adjacency: np.ndarray
    drift: np.ndarray
    mean: np.ndarray
    noise: LevyNoise
    block_model: BlockModel | None
    """None for a `drift_matrix` or a user's graph."""
    psi2: float


def build_sampling(cell: Cell) -> Sampling:
    is_irregular, is_exact = cell["sampling"] == "irregular", cell["scheme"] == "exact"
    return Sampling(cell["dt"], cell["substeps"], is_irregular, is_exact, cell["time_averaging"])


def _build_covariance(cell: Cell, labels: np.ndarray) -> np.ndarray | None:
    """Return Σ, or None if all pairs have the correlation `noise_correlation`."""
    if cell["noise_covariance"] is not None:
        return np.array(cell["noise_covariance"])
    within, between = cell["noise_within"], cell["noise_correlation"]
    if within is None:
        return None
    covariance = np.where(labels[:, None] == labels, within, between)
    np.fill_diagonal(covariance, 1)
    if np.linalg.eigvalsh(covariance)[0] < _MIN_EIGENVALUE:
        raise InputError(
            f"noise_within = {within:g} and noise_correlation = {between:g} make Σ singular or "
            "indefinite: 0 ≤ noise_correlation ≤ noise_within < 1 always suffices"
        )
    return covariance


def _build_noise(cell: Cell, labels: np.ndarray, jumps: JumpLaw | str) -> LevyNoise:
    is_common = cell["volatility_type"] == "common"
    volatility = Volatility(cell["volatility"], cell["volatility_decay"], is_common)
    return LevyNoise(
        dimension=cell["d"],
        correlation=cell["noise_correlation"],
        covariance=_build_covariance(cell, labels),
        jumps=jumps,
        jump_rate=cell["jump_rate"],
        jump_scale=cell["jump_scale"],
        volatility=volatility if volatility.log_sd else None,
    )


def draw_truth(
    cell: Cell,
    streams: Streams,
    graph_model: GraphModel | None = None,
    jump_law: JumpLaw | None = None,
) -> Truth:
    """Draw the model. `graph_model` and `jump_law` are for values that are not built in."""
    d, psi1, psi2 = cell["d"], cell["psi1"], cell["psi2"]
    if cell["drift_matrix"] is not None:
        drift = np.array(cell["drift_matrix"])
        graph = Graph((drift - np.diag(np.diag(drift))).T, get_labels(cell))
    else:
        graph = (graph_model or GRAPH_MODELS[cell["graph"]])(cell, streams)
        adjacency = graph.adjacency
        network = normalise_network(adjacency)
        if cell["median_entry"] is not None:
            psi2 = solve_psi2_for_median(network, cell["median_entry"])
        if cell["psi1_margin"] is not None:
            # Without edges the bound is 0, and psi1 = 0 is not stationary, so psi1 is unchanged.
            psi1 = cell["psi1_margin"] * compute_stationarity_bound(adjacency, psi2) or psi1
        drift = psi2 * network
        np.fill_diagonal(drift, psi1)
    mean = np.zeros(d)
    if np.any(cell["levy_drift"]):
        with suppress(np.linalg.LinAlgError):  # the stability check rejects a singular drift
            mean = np.linalg.solve(drift, np.broadcast_to(cell["levy_drift"], d))
    noise = _build_noise(cell, graph.labels, jump_law or cell["jumps"])
    return Truth(graph.labels, graph.adjacency, drift, mean, noise, graph.block_model, psi2)
