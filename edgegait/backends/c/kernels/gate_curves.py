"""The sigmoid and tanh of recurrent gates in assembly: one table of lines, no branch, and TFLite Micro's bits.

A position X counts 1/512 of a piece of the table. Each curve starts from u = ~(64 * X) plus an offset.
"""

from functools import cache

import numpy as np

from edgegait.backends.c.assembly import Routine
from edgegait.backends.c.kernels.filters import int32
from edgegait.backends.c.scheduler import Register
from edgegait.ir.fixedpoint import sigmoid_table

Lanes = list[Register]  # The same value for neighbouring units, which share their constants and their runs of loads.
# With these, subtracting the top half of u rounds the curve, and breaks a tie towards the side that X is on.
_SIGMOID_OFFSET, _TANH_OFFSET = 1 << 16, (1 << 31) + (1 << 16)


@cache
def table() -> np.ndarray:
    """The sigmoid's line on each of 512 pieces, centred on zero, to be indexed by u >> 15.

    The low half of u times that of its entry, plus the entry, is 128 * (curve + 512) - 2**31, with the curve in Q25.
    """
    upper = np.append(sigmoid_table(), 65535)
    knots = np.concatenate([65536 - upper[:0:-1], upper])
    is_negative = np.arange(-256, 256) % 2 == 0  # The lowest bit of the index is the sign of u's low half.
    return int32(65536 * (np.where(is_negative, knots[:-1], knots[1:]) - 32767) - 2 * np.diff(knots))[::-1]


def base(r: Routine, centre: Register, is_tanh: bool) -> Register:
    """The table's address for indices that include the offset."""
    return r.add(centre, -4 * ((_TANH_OFFSET if is_tanh else _SIGMOID_OFFSET) >> 15))


def _curve(r: Routine, lines: Register, reflected: Lanes, shift: str) -> Lanes:
    entries = [r.look_up(lines, index) for index in [r.op(shift, u, 15) for u in reflected]]
    pairs = zip(reflected, entries, strict=True)
    return [r.op("sub", r.op("smlabb", u, entry, entry), u, f"{shift} #16") for u, entry in pairs]


def sigmoid(r: Routine, lines: Register, values: Lanes, plus: int = 0) -> Lanes:
    """From int16 at 2**-12 to 2**-15."""
    reflected = [r.op("mla", value, r.held(-3 * 64), r.held(_SIGMOID_OFFSET - 1)) for value in values]
    return [r.op("add", r.held(plus + (1 << 14)), curve, "asr #17") for curve in _curve(r, lines, reflected, "asr")]


def tanh(r: Routine, lines: Register, values: Lanes, exponent: int, peak: int) -> Lanes:
    """From values up to `peak` at 2**exponent to 2**-15, in the top half of each word."""
    left, start = exponent + 12, _TANH_OFFSET - 1
    if left >= 0 and 3 * peak << left < 1 << 16:
        return _curve(r, lines, [r.op("mla", v, r.held(-3 * 128 << left), r.held(start)) for v in values], "lsr")
    positions = [r.op("add", value, value, "lsl #1") for value in values]
    if left < 0:  # These stay inside the table, and are rounded to even positions.
        reflected = [r.op("orr", r.op("sub", r.held(start - 64), each, f"lsl #{7 + left}"), 127) for each in positions]
    else:  # The curve is flat before the table ends.
        first = r.constant(start)
        reflected = [r.op("sub", first, r.op("ssat", 17, each, f"lsl #{left}"), "lsl #7") for each in positions]
    return _curve(r, lines, reflected, "lsr")
