"""The recurrent curves in assembly, on every input, against the reference."""

import numpy as np
import pytest

from edgegait.backends.c.kernels import gate_curves
from edgegait.backends.c.unit import Unit
from edgegait.ir.fixedpoint import sigmoid16, tanh16
from tests.backends.c.layers import emulator_of

EVERY_INT16 = np.arange(-(1 << 15), 1 << 15)
CHUNK = 1 << 13


def emulated(curve, is_tanh, values):
    def write(r):
        words, centre = r.pointers("int32_t *words", "const int32_t *centre")
        lines = gate_curves.base(r, centre.register, is_tanh)
        for _ in r.walk(CHUNK, (words, 4)):
            r.store(*curve(r, lines, [r.load(words)]), words)

    unit = Unit("net", 100)
    call = f"{unit.routine('curve', write)}(words, {unit.table('lines', gate_curves.table())} + 256);"
    machine = emulator_of(unit, "int32_t *words", call)
    address, results = machine.allocate("words", 4 * CHUNK), []
    for chunk in np.resize(values, (-(-len(values) // CHUNK), CHUNK)):
        machine.write(address, chunk.astype("<i4").tobytes())
        machine.call("run", address)
        results.append(np.frombuffer(machine.read(address, 4 * CHUNK), "<i4"))
    return np.concatenate(results)[: len(values)]


def test_sigmoid():
    np.testing.assert_array_equal(emulated(gate_curves.sigmoid, False, EVERY_INT16), sigmoid16(EVERY_INT16))


@pytest.mark.parametrize(
    ("exponent", "peak"),
    [(-15, 32768), (-14, 32768), (-13, 32768), (-12, 21845), (-12, 65536), (-9, 32768), (-1, 32768)],
)
def test_tanh(exponent, peak):
    values = np.arange(-peak, peak)
    results = emulated(lambda *arguments: gate_curves.tanh(*arguments, exponent, peak), True, values)
    np.testing.assert_array_equal(results >> 16, tanh16(values.clip(-32768, 32767), exponent))
