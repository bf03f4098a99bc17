"""Helpers that run replications of the SBOU study without the engine."""

import zlib

import numpy as np

from sbou_dist.studies.sbou.simulation import get_moment_settings, simulate_data
from sbou_dist.studies.sbou.study import SbouStudy
from sbou_dist.studies.sbou.truth import draw_truth


class Streams:
    def __init__(self, seed):
        self.seed = self.replication = seed

    def create_generator(self, name):
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])


def make_cell(estimator="spectral", study=None, **overrides):
    study = study or SbouStudy()
    parameters = {parameter.name: parameter for parameter in study.parameters}
    values = {name: parameter.default for name, parameter in parameters.items()}
    values |= {name: parameters[name].parse(value) for name, value in overrides.items()}
    study.check_cell(cell := values | {"estimator": estimator})
    return cell


def simulate_replication(seed, **overrides):
    """Return the truth and the moments of a single replication."""
    cell, streams = make_cell("mle", **overrides), Streams(seed)
    truth = draw_truth(cell, streams)
    return truth, next(simulate_data(cell, [get_moment_settings(cell)], truth, streams))[1]()


def compute_outcomes(seeds, **overrides):
    """Return each metric's values, with an entry per seed."""
    study, cell = SbouStudy(), make_cell(**overrides)
    outcomes = [study.replicate([cell], Streams(seed))[0] for seed in seeds]
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return {name: np.array([outcome[name] for outcome in outcomes]) for name in outcomes[0]}
