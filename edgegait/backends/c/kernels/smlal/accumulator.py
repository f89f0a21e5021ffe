"""Three sums in one 64-bit accumulator.

With z = 2**FIELD_BITS, one SMLAL of (x0 + x1 z) and (w0 + w1 z) adds x0 w0 to the low field, x0 w1 + x1 w0 to the
middle one and x1 w1 to the top. A long sum is cut into as many segments as it takes for no input to overflow a field.
"""

import math
from collections.abc import Iterable
from functools import reduce

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine
from edgegait.backends.c.scheduler import Register

FIELD_BITS = 21
FIELD_START = 1 << (FIELD_BITS - 1)  # The two lower fields start halfway up, so that they never borrow.
TOP_SHIFT = 2 * FIELD_BITS - 32  # Within the high word.

Accumulator = tuple[Register, Register]


def segment_length(magnitudes: np.ndarray, margin: int = 0) -> int:
    """The most steps that may share an accumulator, or 0. `magnitudes` holds sum(|w|) by accumulator and step."""
    steps = magnitudes.shape[1]
    for length in sorted({math.ceil(steps / segments) for segments in range(1, steps + 1)}, reverse=True):
        if 128 * np.add.reduceat(magnitudes, range(0, steps, length), axis=1).max() + margin < FIELD_START:
            return length
    return 0


def packed_weights(weights: np.ndarray, bits: int) -> np.ndarray:
    """Flat weights as bytes, or as nibbles."""
    flat = weights.ravel()
    if bits == 4:
        flat = np.pad(flat, (0, len(flat) % 2))
        flat = flat[1::2] << 4 | flat[0::2] & 15
    return flat.astype(np.int8)


def join(r: Routine, low: Register, high: Register) -> Register:
    return r.op("add", low, high, f"lsl #{FIELD_BITS}")


def start(r: Routine) -> Accumulator:
    return r.constant(FIELD_START), r.constant(FIELD_START << FIELD_BITS >> 32)


def low_field(r: Routine, total: Accumulator) -> Register:
    return r.op("ubfx", total[0], 0, FIELD_BITS)


def middle_field(r: Routine, total: Accumulator) -> Register:
    middle = r.op("lsr", total[0], FIELD_BITS)
    r.emit("bfi", middle, total[1], 32 - FIELD_BITS, TOP_SHIFT)
    return middle


def top_field(r: Routine, total: Accumulator) -> Register:
    return r.op("asr", total[1], TOP_SHIFT)


def sum_of(r: Routine, sums: Pointer, offsets: Iterable[int]) -> Register:
    """Add up what the segments left for one output."""
    return reduce(lambda a, b: r.op("add", a, b), (r.load(sums, offset) for offset in offsets))
