"""The directed, weighted block graph GSBM2 (Definition 3)."""

import math
from dataclasses import dataclass

import numpy as np


def compute_group_sizes(d: int, proportions: np.ndarray) -> np.ndarray:
    """Return integer sizes that sum to `d`, by largest remainder. Ties go to earlier groups."""
    quotas = d * proportions / proportions.sum()
    sizes = np.floor(quotas + 1e-9).astype(int)
    sizes[np.argsort(np.round(sizes - quotas, 9), kind="stable")[: d - sizes.sum()]] += 1
    return sizes


def compute_theta_scale(d: int) -> float:
    """Return the scale of the paper's sparsest regime, θ ∝ (d ln d)^0.51 / d, with 1 at d = 100."""
    return (d * math.log(d) / (100 * math.log(100))) ** 0.51 * 100 / d


@dataclass(frozen=True)
class BlockModel:
    """Random graph whose edge i → j ≠ i has probability θᵢθⱼB[s(i), s(j)] and a uniform weight."""

    labels: np.ndarray
    connectivity: np.ndarray
    theta: np.ndarray
    weight_low: float = 1.0
    weight_high: float = 1.0

    def _compute_probabilities_with_loops(self) -> np.ndarray:
        return np.outer(self.theta, self.theta) * self.connectivity[self.labels][:, self.labels]

    def compute_edge_probabilities(self) -> np.ndarray:
        probabilities = self._compute_probabilities_with_loops()
        np.fill_diagonal(probabilities, 0)
        return probabilities

    def draw_adjacency(self, rng: np.random.Generator) -> np.ndarray:
        """Draw the matrix whose entry (i, j) is the weight of the edge from i to j, or 0."""
        d = len(self.labels)
        edges = np.flatnonzero(rng.random((d, d)) < self.compute_edge_probabilities())
        adjacency = np.zeros(d * d)
        adjacency[edges] = rng.uniform(self.weight_low, self.weight_high, len(edges))
        return adjacency.reshape(d, d)

    def compute_population_network(self, psi2: float) -> np.ndarray:
        """Return Lemma 4.1's matrix: Ψ + Ψᵀ with A and D at their means, self-loops allowed."""
        low, high = self.weight_low, self.weight_high
        mean = (low + high) / 2
        mean_magnitude = abs(mean) if low * high >= 0 else (low**2 + high**2) / (2 * (high - low))
        network = normalise_network(self._compute_probabilities_with_loops())
        return psi2 * mean / mean_magnitude * (network + network.T)


def normalise_network(adjacency: np.ndarray) -> np.ndarray:
    """Return D^(−½) Aᵀ D^(−½), where D holds the absolute in- plus out-degrees (Definition 4)."""
    magnitudes = np.abs(adjacency)
    degrees = magnitudes.sum(axis=0) + magnitudes.sum(axis=1)
    scale = 1 / np.sqrt(np.where(degrees > 0, degrees, 1))
    return scale[:, None] * adjacency.T * scale


def solve_psi2_for_median(network: np.ndarray, median_entry: float) -> float:
    """Return the ψ₂ at which the non-zero |Ψ| have median `median_entry`, or 0 without edges."""
    magnitudes = np.abs(network[network != 0])
    return median_entry / float(np.median(magnitudes)) if magnitudes.size else 0.0


def compute_stationarity_bound(adjacency: np.ndarray, psi2: float) -> float:
    """Return |ψ₂|/(1 + τ), with τ = min(out-degree / in-degree, 1).

    By Theorem 2.1, the drift is stable for any ψ₁ above this bound.
    """
    out_degrees, in_degrees = np.abs(adjacency).sum(axis=1), np.abs(adjacency).sum(axis=0)
    tau = np.min(out_degrees[in_degrees > 0] / in_degrees[in_degrees > 0], initial=1.0)
    return abs(psi2) / (1 + float(tau))
