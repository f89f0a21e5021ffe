"""Attention's softmax, in integers: from one query's scores to int16 weights, which are not yet normalised."""

import math
from dataclasses import dataclass

import numpy as np

from edgegait.backends.c.assembly import Routine, pieces
from edgegait.backends.c.unit import Unit
from edgegait.ir import Node
from edgegait.ops.attention import Attention

PAIRED = (0, 2, 1, 3)  # SXTB16 pairs the bytes of a word as (0, 2) and (1, 3), so tuned vectors lie in this order.
_HALVINGS = 15  # After so many, nothing is left of an int16.


@dataclass(frozen=True)
class Weighing:
    """A score's gap below the peak, held within `bits`, counts halvings in Q8. A table gives their fraction's power."""

    count: int
    bits: int
    multiplier: int
    full_weight: int
    is_masked: bool

    @classmethod
    def of(cls, node: Node) -> "Weighing":
        op, (queries, keys, _, *mask) = node.op, node.inputs
        assert isinstance(op, Attention)
        per_step = min(op.scale * queries.q.scale * keys.q.scale / math.log(2), _HALVINGS)
        bits = min(math.ceil(math.log2(_HALVINGS / per_step + 1)), 31)
        multiplier = round(per_step * op.POWER_STEPS * 2.0 ** (bits + 1))
        return cls(keys.shape[-2], bits, multiplier, op.full_weight(node), bool(mask))

    def code(self, c: Unit, tuned: bool, calls: int) -> str:
        """Statements that read `sums`, and write `weights` and their total in `sums[0]`."""
        fractions = np.arange(Attention.POWER_STEPS) / Attention.POWER_STEPS
        powers = c.table("powers", np.rint(self.full_weight * np.exp2(-fractions)), "uint32")
        if tuned and not self.is_masked:
            return f"{c.routine('weigh', self._write, calls)}(sums, weights, {powers});"
        return c.render("attention.weigh", w=self, powers=powers, tuned=tuned)

    def _write(self, r: Routine) -> None:
        sums, weights = r.pointers("int32_t *sums", "int16_t *weights")
        powers, peak = r.argument("const uint32_t *powers"), r.load(sums)
        for _ in r.walk(self.count - 1, (sums, 4)):
            r.limit(peak, "lt", r.load(sums, 4))
        multiplier, total = r.constant(self.multiplier), r.constant(0)
        for size, times in pieces(self.count, 4):
            for _ in r.repeat(times):
                for place, score in zip(PAIRED, [r.load(sums, 4 * index) for index in range(size)], strict=False):
                    gap = r.op("usat", self.bits, r.op("sub", peak, score))
                    halvings = r.op("smmulr", r.shift_left(gap, 31 - self.bits), multiplier)
                    weight = r.op("lsr", r.look_up(powers, r.op("uxtb", halvings)), r.op("lsr", halvings, 8))
                    r.op("add", total, weight, into=total)
                    r.store(weight, weights, 2 * place, "strh")
                sums.skip(4 * size)
                weights.skip(8)
        r.store(total, sums, -4 * self.count)
