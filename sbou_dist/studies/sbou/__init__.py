"""The SBOU study: model parameters, path simulation, estimators and metrics."""
