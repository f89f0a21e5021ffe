"""What a kernel is, and how the kernels for a run of nodes are found."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgegait.backends.c.unit import Unit
from edgegait.cores import CORTEX_M4, Core, InstructionSet
from edgegait.discovery import import_all
from edgegait.ir import Node, Op, Tensor

Code = Callable[[Unit], str]  # Gives a function's body, and defines in the unit what that body needs.
_PORTABLE_SLOWDOWN = 3  # Roughly, of a tuned kernel's portable version.


@dataclass(frozen=True)
class Overlap:
    """The output may share memory with an input that is no longer needed, if it starts `lead_bytes` or more before."""

    lead_bytes: int = 0
    period_bytes: int = 1  # The distance must also be a multiple of this.


@dataclass(frozen=True, eq=False)
class Kernel:
    """One way to compute some nodes.

    The body sees the nodes' activations as x0, x1, ..., the output as y, and `int8_t *scratch`, which is aligned to
    four bytes. It may read up to three bytes past an input's end.
    """

    method: str
    portable: Code
    cycles: float  # An estimate for the Cortex-M4, for choosing among kernels.
    flash_bytes: int  # Likewise, with tables.
    tuned: Code | None = None  # Assembly. It gives the same bytes as `portable`.
    scratch_bytes: int = 0
    overlap: Overlap | None = None
    flash_reads: float = 0  # Of weights: each costs wait states that `cycles` leaves out.
    load_runs: float = 0  # Each adds one to `cycles` on a Cortex-M4.
    is_fallback: bool = False  # Plain C at its own costs. It is offered only where no other kernel can run.
    takes_unaligned: bool = False  # It can read the caller's floats wherever they lie.
    state: tuple[np.ndarray, ...] = ()  # What it keeps between calls, as it starts. The body sees s0, s1, ...
    needs_fpu: bool = False  # Without one, `portable` stands in for `tuned`.

    @property
    def needs(self) -> set[InstructionSet]:
        """What it takes of a core."""
        return set() if not self.tuned else {"dsp", "fpu"} if self.needs_fpu else {"dsp"}

    def on(self, core: Core) -> Kernel:
        """With that core's code and cycles."""
        if not self.needs <= core.instruction_sets:
            return replace(self, method="plain loops", tuned=None, cycles=_PORTABLE_SLOWDOWN * self.cycles)
        return replace(self, cycles=self.cycles - self.load_runs) if core.has_late_results else self


Provider = Callable[..., Iterable[Kernel]]
ANY_INTEGER = ("int8", "int16", "int32")
_PROVIDERS: list[tuple[tuple[type[Op], ...], Provider, Collection[str]]] = []


def kernels_for(*pattern: type[Op], dtypes: Collection[str] = ("int8",)) -> Callable[[Provider], Provider]:
    """Register a function that yields kernels for a node, or for a run of nodes that each feed only the next.

    It is asked only about nodes whose quantized activations are of these types.
    """

    def register(provider: Provider) -> Provider:
        # In an order that does not depend on what was imported first.
        insort(_PROVIDERS, (pattern, provider, dtypes), key=lambda entry: (entry[1].__module__, entry[1].__name__))
        return provider

    return register


def offers(nodes: tuple[Node, ...]) -> Iterator[Kernel]:
    """For any core. Each is made only when it is reached."""
    import_all("edgegait.backends.c.kernels")
    ops = [node.op for node in nodes]
    types = {tensor.dtype for node in nodes for tensor in (*node.activations, node.output) if tensor.quant}
    matching = (
        provider
        for pattern, provider, dtypes in _PROVIDERS
        if len(pattern) == len(ops) and all(map(isinstance, ops, pattern)) and types.issubset(dtypes)
    )
    return (kernel for provider in matching for kernel in provider(*nodes))


def candidates(nodes: tuple[Node, ...], core: Core = CORTEX_M4) -> list[Kernel]:
    offered = list(offers(nodes))
    if len(nodes) > 1 and "dsp" in core.instruction_sets:  # Apart, the nodes may have tuned kernels.
        offered = [kernel for kernel in offered if not kernel.is_fallback]
    runnable = [kernel for kernel in offered if kernel.needs <= core.instruction_sets]
    best = [kernel for kernel in runnable if not kernel.is_fallback] or runnable or offered
    return [kernel.on(core) for kernel in best]


def inputs_of(nodes: Iterable[Node]) -> tuple[Tensor, ...]:
    """The activations that a run of nodes reads from outside itself, in order and with repeats."""
    inputs: list[Tensor] = []
    made = set()
    for node in nodes:
        inputs += [tensor for tensor in node.activations if tensor not in made]
        made.add(node.output)
    return tuple(inputs)


def constant_bytes(node: Node) -> int:
    return sum(tensor.size_bytes for tensor in node.inputs if tensor.is_constant)
