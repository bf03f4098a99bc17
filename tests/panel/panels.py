"""Panels with a known drift, simulated independently of the package."""

from functools import cache

import numpy as np
import pandas as pd

STEP = 1 / 24
HOURS = np.arange(24_000)[:, None]
PHASES = np.linspace(0, 5, 18)
DAILY, YEARLY = np.sin(2 * np.pi * HOURS / 24 + PHASES), np.cos(2 * np.pi * HOURS / 8766 + PHASES)


def make_block_drift(group_count=3, group_size=6):
    labels = np.repeat(np.arange(group_count), group_size)
    rng = np.random.default_rng(0)
    is_edge = (labels[:, None] == labels) & (rng.random((len(labels), len(labels))) < 0.85)
    np.fill_diagonal(is_edge, False)
    return 2 * np.eye(len(labels)) - 1.5 * is_edge / (group_size - 1), labels


@cache
def _simulate_euler_path(hours, group_count, seed):
    drift, _ = make_block_drift(group_count)
    values = np.sqrt(STEP) * np.random.default_rng(seed).standard_normal((hours, len(drift)))
    transition = np.eye(len(drift)) - STEP * drift
    for row in range(1, hours):
        values[row] += transition @ values[row - 1]
    return values


def make_hourly_panel(hours=24_000, group_count=3, seed=1):
    times = pd.date_range("2012-01-01", periods=hours, freq="h", name="time")
    return pd.DataFrame(_simulate_euler_path(hours, group_count, seed).copy(), times).add_prefix(
        "s"
    )


def to_partition(labels):
    """Convert a Series of labels to a set of sets of names."""
    return {frozenset(names) for names in labels.groupby(labels).groups.values()}


TRUE_GROUPS = {frozenset(f"s{i}" for i in range(start, start + 6)) for start in (0, 6, 12)}


def draw_block_noise(sizes, row_count, common=0.7, specific=0.7, seed=0):
    """Return noise with one common factor and one for each group, and the groups."""
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    factors, d = rng.standard_normal((row_count, len(sizes) + 1)), len(labels)
    noise = common * factors[:, [-1]] * rng.uniform(0.5, 1.5, d)
    noise += specific * factors[:, labels] * rng.uniform(0.7, 1.3, d)
    return noise + rng.standard_normal((row_count, d)), labels


def make_daily_panel(noise, coefficients=0.8, frequency="D"):
    """Return AR(1) series that `noise` drives, without effects on each other."""
    values = noise.copy()
    for row in range(1, len(values)):
        values[row] += coefficients * values[row - 1]
    times = pd.date_range("2020-01-01", periods=len(values), freq=frequency, name="date")
    return pd.DataFrame(values, times).add_prefix("s")
