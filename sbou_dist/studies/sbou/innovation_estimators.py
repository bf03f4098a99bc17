"""The estimator `innovations`: groups in the correlation of the noise, not in the drift."""

from numpy.random import Generator

from sbou_dist.studies.sbou.estimator import Estimate, Estimator, EstimatorOptions
lazy from sbou_dist.inference.innovations.clustering import cluster_innovations
lazy from sbou_dist.inference.moments import Moments


def _fit_innovations(moments: Moments, options: EstimatorOptions, rng: Generator) -> Estimate:
    return Estimate(cluster_innovations(moments, options.k, rng))


INNOVATIONS = Estimator(_fit_innovations)
