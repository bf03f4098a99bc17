"""The checks that involve several parameters of the SBOU study."""

from collections.abc import Iterator

import numpy as np

from sbou_dist.engine.study import Cell
from sbou_dist.errors import InputError
from sbou_dist.model.jump_laws import JUMP_LAWS
from sbou_dist.studies.sbou.graphs import get_group_sizes
from sbou_dist.studies.sbou.parameters import BLOCK_GRAPH_NAMES, DEFAULTS

MAX_FINE_STEPS = 10**10
MAX_PATH_VALUES = 500_000_000
_MAX_JUMPS_PER_STEP = 10
_MAX_MEAN_RANGE = 1e10

_NAMES_BY_SIZE = {
    "k": ("B", "group_shares"),
    "d": ("theta", "labels", "drift_matrix", "noise_covariance", "levy_drift", "beta"),
}
_OVERRIDDEN_NAMES = {
    "group_shares": ("imbalance",),
    "labels": ("imbalance", "group_shares"),
    "median_entry": ("psi2",),
    "psi1_margin": ("psi1",),
    "noise_covariance": ("noise_correlation", "noise_within"),
    "drift_matrix": ("graph", *BLOCK_GRAPH_NAMES, "psi1", "psi2", "median_entry", "psi1_margin"),
}


def check_model(cell: Cell) -> None:
    """Raise InputError for the first inconsistency among the model parameters of `cell`."""
    for finder in (_find_size_errors, _find_graph_errors, _find_noise_errors, _find_time_errors):
        for message in finder(cell):
            raise InputError(message)


def check_sample_size(cell: Cell) -> None:
    step_count, min_steps = round(cell["T"] / cell["dt"]), 2 * cell["d"] + 10
    if step_count < min_steps:
        raise InputError(
            f"T = {cell['T']:g} gives {step_count} steps of dt = {cell['dt']:.4g}, too few to"
            f" estimate the drift of d = {cell['d']} series: raise T to at least"
            f" {min_steps * cell['dt']:.4g}, or lower d or dt"
        )


def check_path_size(cell: Cell) -> None:
    value_count = round(cell["T"] / cell["dt"]) * cell["d"]
    if value_count > MAX_PATH_VALUES:
        raise InputError(
            f"a path with T = {cell['T']:g} and d = {cell['d']} has {value_count:,} values, and at"
            f" most {MAX_PATH_VALUES:,} are held in memory: lower T or d, or raise dt"
        )


def _find_size_errors(cell: Cell) -> Iterator[str]:
    if cell["k"] > cell["d"]:
        yield f"k = {cell['k']} must be at most d = {cell['d']}: lower k or raise d"
    for size_name, names in _NAMES_BY_SIZE.items():
        for name in names:
            if isinstance(cell.get(name), tuple) and len(cell[name]) != cell[size_name]:
                yield (
                    f"{name} has size {len(cell[name])}, but {size_name} = {cell[size_name]}:"
                    " make them equal, or exclude this cell"
                )
    for override, names in _OVERRIDDEN_NAMES.items():
        for name in names:
            if cell[override] is not None and cell[name] != DEFAULTS[name]:
                yield f"{name} would have no effect, since {override} is set: remove one of them"


def _find_graph_errors(cell: Cell) -> Iterator[str]:
    low, high = cell["weight_low"], cell["weight_high"]
    if low > high:
        yield f"weight_low = {low:g} is above weight_high = {high:g}: set weight_low ≤ weight_high"
    if isinstance(cell["B"], tuple) and cell["b_within"] != DEFAULTS["b_within"]:
        yield "b_within would have no effect, since B is a matrix: remove it"
    if low == high == 0:
        yield "weight_low and weight_high are both 0: for a drift without a network, set psi2 = 0"
    if cell["labels"] is not None and (group_count := len(set(cell["labels"]))) != cell["k"]:
        yield f"labels has {group_count} groups, but k = {cell['k']}: set k = {group_count}"
    if not get_group_sizes(cell).all():
        yield f"a group would be empty at d = {cell['d']}: balance group_shares or lower imbalance"


def _find_noise_errors(cell: Cell) -> Iterator[str]:
    lower_bound, correlation = -1 / (cell["d"] - 1), cell["noise_correlation"]
    if cell["noise_within"] is None and not lower_bound < correlation < 1:
        yield (
            f"noise_correlation = {correlation:g} makes Σ singular or indefinite at"
            f" d = {cell['d']}: it must be above {lower_bound:.4g} and below 1"
        )
    if cell["noise_covariance"] is not None:
        covariance = np.array(cell["noise_covariance"])
        if not np.allclose(covariance, covariance.T, rtol=1e-9, atol=0):
            yield "noise_covariance must be symmetric"
        if np.linalg.eigvalsh(covariance)[0] <= 0:
            yield "noise_covariance must be positive definite: raise its diagonal"
    if cell.get("intercept") == "never":
        # Uncentred sums hold the squared mean, about (b / ψ₁)², beside a variance of about 1 / ψ₁.
        drift = cell["drift_matrix"]
        rate = cell["psi1"] if drift is None else np.abs(np.diag(drift)).min()
        if np.abs(cell["levy_drift"]).max() ** 2 > _MAX_MEAN_RANGE * rate:
            yield 'levy_drift is too large to fit with intercept = "never": lower it, or use "auto"'
    jump_law = JUMP_LAWS.get(cell["jumps"])
    if cell["scheme"] == "exact" and not (jump_law and jump_law.has_exact_scheme):
        yield f'jumps = "{cell["jumps"]}" has no exact scheme: use scheme = "euler" with substeps'
    if cell["jump_rate"] * cell["dt"] / cell["substeps"] > _MAX_JUMPS_PER_STEP:
        yield (
            f"jump_rate = {cell['jump_rate']:g} gives over {_MAX_JUMPS_PER_STEP} jumps in a"
            " simulation step: lower jump_rate or dt, or raise substeps"
        )


def _find_time_errors(cell: Cell) -> Iterator[str]:
    if cell["sampling"] == "irregular" and cell["substeps"] == 1:
        yield 'sampling = "irregular" subsamples a finer grid: set substeps to 2 or more'
    if cell["time_averaging"] and cell["substeps"] == 1:
        yield "time_averaging takes means over a finer grid: set substeps to 2 or more, such as 8"
    if cell["T"] < cell["dt"]:
        yield f"T = {cell['T']:g} is shorter than one step of dt = {cell['dt']:.4g}: raise T"
    if cell["T"] / cell["dt"] * cell["substeps"] > MAX_FINE_STEPS:
        yield (
            f"T = {cell['T']:g} needs over {MAX_FINE_STEPS:.0e} simulation steps:"
            " lower T or substeps, or raise dt"
        )
