"""Integration of a low-dimensional diffusion whose drift and volatility are affine in the state."""

import numpy as np

from sbou_dist.kernels.jit import Array, compile_kernel


@compile_kernel
def integrate_affine_diffusion(coefficients: Array, drivers: Array, path: Array) -> None:
    """Fill `path[1:]` from `path[0]`, with dX_i = Σ_jm coefficients[i, j, m] (1, X)_m dD_j.

    `drivers[n, s]` holds the increments (dt, dB¹, dB², ...) of substep s of step n. A substep is an
    Euler step whose drift is then averaged over both endpoints. Otherwise the drift would lag the
    noise by half a substep, which biases estimates of the drift space.
    """
    dimension = path.shape[1]
    state, change = np.ones(dimension + 1), np.zeros(dimension)
    for i in range(dimension):
        state[i + 1] = path[0, i]
    for step in range(drivers.shape[0]):
        for substep in range(drivers.shape[1]):
            for i in range(dimension):
                total = 0.0
                for j in range(drivers.shape[2]):
                    for m in range(dimension + 1):
                        total += coefficients[i, j, m] * state[m] * drivers[step, substep, j]
                change[i] = total
            for i in range(dimension):
                correction = 0.0
                for m in range(dimension):
                    correction += coefficients[i, 0, m + 1] * change[m]
                state[i + 1] += change[i] + 0.5 * drivers[step, substep, 0] * correction
        for i in range(dimension):
            path[step + 1, i] = state[i + 1]
