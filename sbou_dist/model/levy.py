"""The parameters of the Lévy noise."""

from dataclasses import dataclass

import numpy as np

from sbou_dist.errors import require_choice
from sbou_dist.model.jump_laws import JUMP_LAWS, JumpLaw
from sbou_dist.model.volatility import Volatility


@dataclass(frozen=True)
class LevyNoise:
    """Law of the Lévy process L: Brownian motion with covariance Σ, plus jumps.

    Attributes
    ----------
    dimension : int
        Number of coordinates d.
    correlation : float
        Correlation of every pair of Brownian coordinates, which have unit variance.
    covariance : ndarray of shape (d, d), or None
        Σ. If set, it replaces `correlation`.
    jumps : str or JumpLaw
        Key of `JUMP_LAWS`: "common" (one Poisson process) or "independent" (one per coordinate),
        with N(0, jump_scale²) heights; or "gamma" or "nig", which have infinite activity.
    jump_rate, jump_scale : float
        Under every law of `JUMP_LAWS`, a coordinate's jumps have variance jump_rate × jump_scale²
        and fourth cumulant 3 × jump_rate × jump_scale⁴ per unit time.
    volatility : Volatility or None
        A random factor of the Brownian part, whose average covariance remains Σ.

    Raises
    ------
    InputError
        If `jumps` is a string that is not a key of `JUMP_LAWS`.
    """

    dimension: int
    correlation: float = 0.0
    covariance: np.ndarray | None = None
    jumps: str | JumpLaw = "common"
    jump_rate: float = 1.0
    jump_scale: float = 1.0
    volatility: Volatility | None = None

    def __post_init__(self) -> None:
        if isinstance(self.jumps, str):
            require_choice("jumps", self.jumps, JUMP_LAWS)

    def get_jump_law(self) -> JumpLaw:
        return JUMP_LAWS[self.jumps] if isinstance(self.jumps, str) else self.jumps

    def get_brownian_covariance(self) -> np.ndarray:
        """Return Σ, of shape (d, d)."""
        if self.covariance is not None:
            return self.covariance
        return self.correlation + (1 - self.correlation) * np.eye(self.dimension)

    def compute_min_variance(self) -> float:
        """Return the smallest eigenvalue of Σ."""
        if self.covariance is not None:
            return float(np.linalg.eigvalsh(self.covariance)[0])
        return min(1 - self.correlation, 1 + (self.dimension - 1) * self.correlation)
