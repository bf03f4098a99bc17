"""Bayesian estimation of groups, edges and drift under the block model, from the moments."""
