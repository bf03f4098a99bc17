"""The study behind the stores in this folder, one for each format. Neither may ever change."""

import warnings


def replicate(rng, size, shape, estimator, scale=1.0):
    u = rng.random()
    if u < 0.15:
        raise ValueError("unlucky")
    if u > 0.9:
        warnings.warn("lucky", stacklevel=1)
    return {"u": u, "zero": 0.0}
