"""Random bits, uniform variates and normal variates, in loops that the compiler vectorises."""

import numpy as np
from numpy import float32, int32, uint64

from sbou_dist.kernels.jit import Array, compile_kernel

GENERATORS = 64
"""Number of parallel SFC64 generators. Their state is (4 × GENERATORS,): all a, b, c, counters."""
_ROUNDS = 4
WORDS = GENERATORS * _ROUNDS
"""Number of 64-bit words per call of `generate_words`. Each word gives two variates."""


@compile_kernel
def generate_words(state: Array, words: Array) -> None:
    """Fill `words[n * GENERATORS + generator]` with each generator's next `_ROUNDS` outputs."""
    for generator in range(GENERATORS):
        a, b = state[generator], state[GENERATORS + generator]
        c, counter = state[2 * GENERATORS + generator], state[3 * GENERATORS + generator]
        for n in range(_ROUNDS):
            word = a + b + counter
            counter += uint64(1)
            a = b ^ (b >> uint64(11))
            b = c + (c << uint64(3))
            c = ((c << uint64(24)) | (c >> uint64(40))) + word
            words[n * GENERATORS + generator] = word
        state[generator], state[GENERATORS + generator] = a, b
        state[2 * GENERATORS + generator], state[3 * GENERATORS + generator] = c, counter


@compile_kernel
def _to_uniform(bits: int32) -> float32:
    """Map the low 31 `bits` to (0, 1]."""
    return float32(int32(bits & 0x7FFFFFFF)) * float32(2.0**-31) + float32(2.0**-32)


@compile_kernel
def _compute_log(value: float32) -> float32:
    """Return ln x = e ln 2 + 2 artanh((m − 1)/(m + 1)), for x = m 2^e with m between √½ and √2."""
    shifted = int32(float32(value).view(int32) - 0x3F3504F3)
    mantissa = int32((shifted & 0x7FFFFF) + 0x3F3504F3).view(float32)
    ratio = (mantissa - float32(1)) / (mantissa + float32(1))
    square = ratio * ratio
    series = float32(2 / 7) + square * float32(2 / 9)
    series = float32(2) + square * (float32(2 / 3) + square * (float32(2 / 5) + square * series))
    return float32(int32(shifted >> 23)) * float32(0.6931471805599453) + ratio * series


@compile_kernel
def _compute_sine_cosine(angle: float32) -> tuple[float32, float32]:
    """Evaluate Taylor polynomials that have float32 accuracy on [−π/2, π/2]."""
    square = angle * angle
    sine = float32(1 / 362880) - square * float32(1 / 39916800)
    sine = float32(1 / 120) + square * (float32(-1 / 5040) + square * sine)
    sine = float32(1) + square * (float32(-1 / 6) + square * sine)
    cosine = float32(-1 / 3628800) + square * float32(1 / 479001600)
    cosine = float32(-1 / 720) + square * (float32(1 / 40320) + square * cosine)
    cosine = float32(1) + square * (float32(-1 / 2) + square * (float32(1 / 24) + square * cosine))
    return angle * sine, cosine


@compile_kernel
def apply_box_muller(bits: Array, scale: float32, out: Array) -> None:
    """Convert 2 × WORDS int32 `bits` to normals. A radius's sign bit selects the half-plane."""
    # Separate short loops let the processor overlap more iterations than one long dependency chain.
    for j in range(WORDS):
        out[j] = _compute_log(_to_uniform(bits[j]))
    for j in range(WORDS):
        out[j] = np.sqrt(float32(-2) * out[j]) * (-scale if bits[j] < 0 else scale)
    for j in range(WORDS):
        sine, cosine = _compute_sine_cosine(float32(bits[WORDS + j]) * float32(np.pi * 2.0**-32))
        out[WORDS + j] = out[j] * cosine
        out[j] *= sine


@compile_kernel
def fill_normal(state: Array, scale: float32, out: Array, rows: int, length: int) -> None:
    """Fill `out[:rows, :length]` with N(0, scale²); `length` is a multiple of 2 × WORDS."""
    words = np.empty(WORDS, uint64)
    bits = words.view(int32)
    for row in range(rows):
        for start in range(0, length, 2 * WORDS):
            generate_words(state, words)
            apply_box_muller(bits, scale, out[row, start:])


@compile_kernel
def fill_uniform(state: Array, out: Array) -> None:
    """Fill a flat array, whose length is a multiple of 2 × WORDS, with uniforms on (0, 1]."""
    words = np.empty(WORDS, uint64)
    bits = words.view(int32)
    for start in range(0, len(out), 2 * WORDS):
        generate_words(state, words)
        chunk = out[start:]
        for j in range(2 * WORDS):
            chunk[j] = _to_uniform(bits[j])
