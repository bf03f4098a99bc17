"""Analysis of a user's panel of time series."""
