"""Counter-based random bits, which depend on neither thread order nor device (SplitMix64, Steele 2014)."""

import numpy as np

from deepvct.engine.kernels.jit import serial

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def draw_seed(rng: np.random.Generator) -> int:
    """Return a random non-negative 63-bit integer, with which to seed a kernel."""
    return int(rng.integers(2**63))


@serial
def scramble(bits: np.uint64) -> np.uint64:
    """Return the SplitMix64 hash of a 64-bit word."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@serial
def random_bits(seed: int, index: int) -> np.uint64:
    """Return the 64 bits at position ``index`` in the stream of a seed."""
    return scramble(np.uint64(seed) + GOLDEN * np.uint64(index + 1))
