"""Measuring one hop through NAME_push in the steady state, and checking it against NAME_predict."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from edgegait.backends.c.program import Program
from edgegait.device import toolchain
from edgegait.device.cost import Cost
from edgegait.device.elf import Elf
from edgegait.device.emulator import Emulator, Run
from edgegait.device.measurement import Measurement
from edgegait.device.runner import Runner, roots, sources
from edgegait.device.target import NRF52_CACHE, Cache
from edgegait.errors import CheckError

_EARLIER_HOPS = 2
_SLOW_STEP_CYCLES = 200_000  # One of NAME_predict's that took this long is not worth counting again.
_RETURN = b"\x70\x47"  # bx lr

_Memory = dict[str, bytes]


@dataclass(frozen=True)
class StreamCost(Cost):
    """Of a hop's calls, with the loop that makes them. The sizes are those of firmware that calls only NAME_push."""

    flash_bytes: int
    arena_bytes: int
    stream_bytes: int
    kept_bytes: int  # The part of the stream that holds layers' rows, or the model's state.
    stack_bytes: int

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.stream_bytes + self.stack_bytes


def _caller(program: Program) -> str:
    """A stream, and a function that pushes some samples and returns the last result."""
    name, outputs = program.name, "".join(f", scores + {port.span.start}" for port in program.signature.outputs)
    return (
        f'#include "{name}.h"\n{name}_stream {name}_measured_stream;\n'
        f"int {name}_measured_push({name}_stream *stream, {name}_arena *arena, float *scores, const float *sample, "
        f"const float *end) {{\nint result;\ndo result = {name}_push(stream, arena, sample{outputs});\n"
        f"while ((sample += {name}_CHANNELS) < end);\nreturn result;\n}}\n"
    )


class _Pusher:
    def __init__(self, elf: Elf, program: Program, samples: np.ndarray, cache: Cache, *, metered: bool) -> None:
        self._name, self._noise = program.name, np.random.default_rng(0)
        self._emulator = Emulator(elf, program.core, cache, metered=metered)
        self.sizes = {each: elf.symbols[f"{self._name}_measured_{each}"].size_bytes for each in ("stream", "arena")}
        self.sizes |= {"scores": 4 * program.signature.output_size, "samples": samples.nbytes}
        self._memory = {each: self._emulator.allocate(each, size) for each, size in self.sizes.items()}
        self._sample_bytes = samples[0].nbytes
        self.write("samples", samples.tobytes())
        self.write("stream", self._noise.bytes(self.sizes["stream"]))
        self._emulator.call(f"{self._name}_reset", self._memory["stream"])

    def read(self, memory: str) -> bytes:
        return self._emulator.read(self._memory[memory], self.sizes[memory])

    def write(self, memory: str, contents: bytes) -> None:
        self._emulator.write(self._memory[memory], contents)

    def save(self) -> _Memory:
        return {each: self.read(each) for each in ("stream", "arena", "scores")}

    def restore(self, memory: _Memory) -> None:
        for each, contents in memory.items():
            self.write(each, contents)

    def skip(self, function: str) -> None:
        """Make it return at once."""
        self._emulator.write(function, _RETURN)

    def push(self, indices: range, **following: Any) -> Run:
        self.write("arena", self._noise.bytes(self.sizes["arena"]))
        *memories, samples = self._memory.values()
        bounds = (samples + index * self._sample_bytes for index in (indices.start, indices.stop))
        return self._emulator.call(f"{self._name}_measured_push", *memories, *bounds, **following)


def _counted_hop(
    new_pusher: Callable[..., _Pusher], before: _Memory, hop: range, steps: list[str], known: dict[str, Cost]
) -> tuple[Run, _Pusher]:
    """Counting is slow, so the `known` steps are run beforehand without it, and the counted run takes their results."""
    after: dict[str, _Memory] = {}
    stack_bytes = 0
    if not known.keys().isdisjoint(steps):
        quick = new_pusher(metered=False)  # A new one, since Unicorn adds no hook to code that it has already run.
        quick.restore(before)

        def keep(function: str) -> None:
            if function in known:
                after[function] = quick.save()

        stack_bytes = quick.push(hop, follow=steps, on_return=keep).stack_bytes
    counting = new_pusher(metered=True)
    counting.restore(before)
    for function in after:
        counting.skip(function)
    run = counting.push(hop, follow=list(after), on_return=lambda function: counting.restore(after[function]))
    cost = Cost.total([run, *(known[each].since(run.parts[each]) for each in after)])
    return replace(run, **asdict(cost), stack_bytes=max(run.stack_bytes, stack_bytes)), counting


def measure_stream(
    program: Program, x: np.ndarray, whole: Measurement, cc: str | None = None, cache: Cache = NRF52_CACHE
) -> StreamCost:
    """`whole` was measured on the inputs `x`. The measured hop ends the slowest of them."""
    name, windowing, metered = program.name, program.signature.windowing, whole.metered
    assert windowing and program.stream
    own_roots = [f"{name}_{each}" for each in ("measured_push", "reset", "measured_stream", "measured_arena")]
    files = sources(program) | {"edgegait-pusher.c": _caller(program)}
    elf, predicting = toolchain.link_each(files, [own_roots, roots(program, "predict")], cc, core=program.core)
    predictor = Runner(predicting, program, metered=False, max_cycles=math.inf)
    window, hop = windowing.window_samples, windowing.hop_samples
    ends = [window + number * hop for number in range(_EARLIER_HOPS + 1)]
    known = np.roll(windowing.as_samples(x), -1 - whole.slowest, 0).reshape(-1, len(windowing.channels))
    samples = np.ascontiguousarray(known[np.arange(-ends[-1], 0) % len(known)])
    new_pusher = partial(_Pusher, elf, program, samples, cache)
    pusher = new_pusher(metered=False)
    steps = [each.function for each in program.stream.steps or program.steps if each.function in elf.symbols]
    slow: dict[str, Cost] = {each.step.function: each for each in whole.steps if each.cycles >= _SLOW_STEP_CYCLES}
    predictor.reset()
    stack_bytes = 0
    for start, end in zip([0, *ends], ends, strict=False):
        if metered and end == ends[-1]:
            run, pusher = _counted_hop(new_pusher, pusher.save(), range(start, end), steps, slow)
        else:
            run = pusher.push(range(start, end))
        expected, _, outputs = predictor.predict([windowing.as_inputs(samples[None, end - window : end])])
        if run.value != expected.value or pusher.read("scores") != b"".join(each.tobytes() for each in outputs):
            raise CheckError(f"{name}_push differs from {name}_predict after {end} samples")
        stack_bytes = max(stack_bytes, run.stack_bytes)
    cost = run if metered else _estimated(program, whole)
    return StreamCost(
        cost.cycles,
        cost.flash_reads,
        cost.cache_misses,
        flash_bytes=elf.flash_bytes - elf.symbols[f"{name}_measured_push"].size_bytes,
        arena_bytes=pusher.sizes["arena"],
        stream_bytes=pusher.sizes["stream"],
        kept_bytes=program.stream.kept_bytes + whole.state_bytes,
        stack_bytes=stack_bytes,
    )


def _estimated(program: Program, whole: Cost) -> Cost:
    assert program.stream
    cycles = sum(step.estimated_cycles for step in program.stream.steps) or whole.cycles
    return Cost(round(cycles), whole.flash_reads, 0)
