"""A tile of int8 dot products with SMLAD, reading the weights straight from flash.

SMLAD wants int16 pairs, and widening a word of four weights takes two instructions. The *folded* coding needs one. It
stores h = 256 * w0 + w1 in each halfword, so that SXTB16 gives w1. The input's halfword, XOR 0x7f, is
y = 256 * x1 + 127 - x0. Then

    h * x0 + w1 * y = 256 * (w0 * x0 + w1 * x1) + 127 * w1,

and the last term is a constant that goes into the bias. Sums come out 256 times too large, so they must fit 24 bits.
Otherwise a single pixel is summed in 64 bits, which is the *long* coding, and several use the *plain* one. The
*nibbles* coding packs the 4-bit weights of two filters into one word.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, product

import numpy as np

from edgegait.backends.c.assembly import Pointer, Routine, pieces
from edgegait.backends.c.kernels.filters import Products, int32, words
from edgegait.backends.c.kernels.staircase import REACH
from edgegait.backends.c.scheduler import REGISTER_COUNT, Register

_SHAPES = ((4, 2), (3, 2), (2, 3), (2, 2), (4, 1), (1, 6), (1, 5), (1, 4), (1, 2), (1, 1))  # Pixels and filters.
_SCALE_BITS = {"folded": 8, "long": 0, "plain": 0, "nibbles": 4}
_WEIGHT_CYCLES = {"folded": 2, "long": 2, "plain": 3, "nibbles": 4}  # To load and widen four weights.
_WEIGHT_REGISTERS = {"folded": 1, "long": 1, "plain": 2, "nibbles": 2}


@dataclass(frozen=True)
class Tile:
    """`pixels` inputs against `filters` rows at a time. Several pixels are always widened first, and one may be."""

    products: Products
    pixels: int
    filters: int
    widens: bool

    @classmethod
    def choices(cls, products: Products, most_pixels: int, *, may_widen_one: bool = False) -> Iterator[Tile]:
        shapes = [(p, f, p > 1) for p, f in _SHAPES if p <= most_pixels and f <= len(products.bias)]
        shapes += [(1, filters, True) for pixels, filters, _ in shapes if may_widen_one and pixels == 1 and filters > 2]
        tiles = (cls(products, *shape) for shape in shapes)
        return (tile for tile in tiles if tile._spare_registers >= 0)

    @cached_property
    def coding(self) -> str:
        if self.products.fits_nibbles and self.products.peak < 1 << 26:
            return "nibbles"
        if self.products.weight_range[0] == -128:
            return "plain"
        return "folded" if self.products.peak + REACH < 1 << 23 else "long" if self.pixels == 1 else "plain"

    @property
    def _is_folded(self) -> bool:
        return self.coding in ("folded", "long")

    @property
    def scale_bits(self) -> int:
        return _SCALE_BITS[self.coding]

    @property
    def steps(self) -> int:
        """Each takes four values of every input."""
        return math.ceil(self.products.weights.shape[1] / 4)

    @property
    def _short_steps(self) -> int:
        """One if at most two values are left for the last step. Their weights are then int16, for a single SMLAD."""
        return int(self._is_folded and self.products.weights.shape[1] % 4 in (1, 2))

    @property
    def groups(self) -> list[tuple[int, int]]:
        return pieces(len(self.products.bias), self.filters)

    @property
    def widened_bytes(self) -> int:
        return 8 * self.steps * self.pixels if self.widens else 0

    def _operand_registers(self, holds_weights: bool) -> int:
        each = _WEIGHT_REGISTERS[self.coding]
        return each * self.filters + 1 if holds_weights else 2 * self.pixels + each + (self.coding == "nibbles")

    @property
    def _holds_weights(self) -> bool:
        return self._operand_registers(True) < self._operand_registers(False)

    @property
    def _spare_registers(self) -> int:
        sums = self.pixels * self.filters * (2 if self.coding == "long" else 1)
        return REGISTER_COUNT - 2 - sums - self._operand_registers(self._holds_weights)

    def _weight_words(self, filters: int) -> int:
        return math.ceil(filters / 2) if self.coding == "nibbles" else filters

    @property
    def stream_words(self) -> int:
        return sum(times * (size + self.steps * self._weight_words(size)) for size, times in self.groups)

    def _runs(self, filters: int) -> float:
        """Of loads, in one step."""
        loads, spare = filters + 2 * self.pixels, self._spare_registers
        return math.ceil(loads / (spare + 3)) if self.pixels == 1 else loads / (spare + 1.7)

    @property
    def load_runs(self) -> float:
        return sum(times * (self.steps - self._short_steps / 2) * self._runs(size) for size, times in self.groups)

    @property
    def cycles(self) -> float:
        """For one tile of pixels against all filters, up to their sums."""
        input_cycles = 2 * self.pixels if self.widens else 3
        total = 5.5 * self.widened_bytes / 8 + self.load_runs
        for size, times in self.groups:
            step = 2 * self.pixels * size + _WEIGHT_CYCLES[self.coding] * size + input_cycles
            total += times * ((self.steps - self._short_steps / 2) * (step + 0.5) + 10 + size)
        return total

    @property
    def code_bytes(self) -> int:
        return sum(100 + 60 * self.pixels * size for size, _ in self.groups)

    def stream(self, group: slice, biases: np.ndarray | None = None) -> np.ndarray:
        """A group's biases, then its weights, in the order that `sums` reads them."""
        biases = self.products.bias if biases is None else biases
        rows, bias = self.products.weights[group], biases[group] << self.scale_bits
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 4)))
        if self._is_folded:
            if self._short_steps:
                rows[:, -4:] = rows[:, [-4, -2, -3, -1]]
            coded, excess = (256 * rows[:, 0::2] + rows[:, 1::2]).astype("<i2"), 127 * rows[:, 1::2].sum(1)
            bias = bias - (excess >> 8 - self.scale_bits)
        elif self.coding == "nibbles":
            rows = np.pad(rows, ((0, len(rows) % 2), (0, 0)))
            coded = (rows[0::2] << 4 | rows[1::2] & 15).astype(np.int8)
        else:
            coded = rows.astype(np.int8)
        return words(int32(bias), words(coded).reshape(-1, self.steps).T.astype("<u4"))

    def _input_half(self, r: Routine, word: Register, half: int) -> Register:
        if half and self._is_folded:
            return r.op("eor", word, 0x007F007F)
        return r.op("sxtb16", word, *(["ror #8"] if half else []))

    @staticmethod
    def _last_pair(r: Routine, word: Register) -> Register:
        return r.op("sxtb16", r.op("pkhbt", word, word, "lsl #8"))

    def widen(self, r: Routine, x: Pointer, pixel_bytes: int, widened: Pointer) -> Pointer:
        """Prepare a tile's pixels, and return where `sums` must read them."""
        if not self.widens:
            return x
        whole_steps = self.steps - self._short_steps
        for _ in r.walk(whole_steps, (x, 4), (widened, 8 * self.pixels)):
            for pixel in range(self.pixels):
                word = r.load(x, pixel * pixel_bytes)
                for half in (0, 1):
                    r.store(self._input_half(r, word, half), widened, 8 * pixel + 4 * half)
        for pixel in range(self.pixels * self._short_steps):
            word = r.load(x, 4 * whole_steps + pixel * pixel_bytes)
            r.store(self._last_pair(r, word), widened, 8 * (whole_steps * self.pixels + pixel))
        r.emit("fence")
        return widened

    def sums(self, r: Routine, x: Pointer, stream: Pointer, filters: int) -> list[list[Register]]:
        """A group's sums, by filter and pixel, times 2**scale_bits. Both pointers move past what is read."""
        biases = [r.load(stream, 4 * index) for index in range(filters)]
        if self.coding == "long":
            sums = [[r.shift_left(bias, 8), r.shift_left(bias, -24)] for bias in biases]
        else:
            sums = [[r.accumulator(bias) for _ in range(self.pixels)] for bias in biases]
        stream.skip(4 * filters)
        # A first step outside the loop can read the biases where they are.
        first_steps, whole_steps = int(self.pixels > 1 and self.steps > 4), self.steps - self._short_steps
        for is_short in chain([False] * first_steps, r.repeat(whole_steps - first_steps), [True] * self._short_steps):
            self._step(r, x, stream, sums, bool(is_short))
            x.skip(8 * self.pixels if self.widens else 4)
            stream.skip(4 * self._weight_words(filters))
        if self.coding == "long":
            return [[r.op("orr", r.op("lsr", low, 8), high, "lsl #24")] for low, high in sums]
        return sums

    def each_group(self, r: Routine, x: Pointer, stream: Pointer) -> Iterator[list[list[Register]]]:
        """The sums of every group in turn. `x` is what `widen` gave."""
        r.settle(x)
        slot = r.park(x) if self.pixels > 1 else None  # Their sums need the register.
        for size, times in self.groups:
            for _ in r.repeat(times):
                sums = self.sums(r, r.fetch(slot) if slot else x, stream, size)
                x.skip(0 if slot else -self.steps * (8 if self.widens else 4))
                yield sums

    def _step(self, r: Routine, x: Pointer, stream: Pointer, sums: list[list[Register]], is_short: bool) -> None:
        load = cache(r.load)

        @cache
        def value(pixel: int, half: int) -> Register:
            if self.widens:
                return load(x, 8 * pixel + 4 * half)
            return self._last_pair(r, load(x)) if is_short else self._input_half(r, load(x), half)

        @cache
        def weight_bytes(index: int) -> Register:
            if self.coding != "nibbles":
                return load(stream, 4 * index)
            return r.op("and", r.shift_left(load(stream, index // 2 * 4), index % 2 * 4), 0xF0F0F0F0)

        @cache
        def weight(index: int, half: int) -> Register:
            if self._is_folded:
                return r.op("sxtb16", weight_bytes(index)) if half else weight_bytes(index)
            return r.op("sxtb16", weight_bytes(index), *(["ror #8"] if half else []))

        order = list(product(range(len(sums)), (0,) if is_short else (0, 1), range(self.pixels)))
        for index, half, pixel in sorted(order, key=lambda each: each[1:]) if self._holds_weights else order:
            operands, total = (weight(index, half), value(pixel, half)), sums[index][pixel]
            if self.coding == "long":
                r.emit("smlald", *sums[index], *operands)
            else:
                r.op("smlad", *operands, total, into=total)
