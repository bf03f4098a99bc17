"""Moments of observed increments, and estimators of the drift, its support and the groups."""
