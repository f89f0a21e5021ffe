"""What the C back end returns: the text, and the facts that measuring and checking it need."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from edgegait.backends.c.goals import Needs
from edgegait.cores import CORTEX_M4, Core
from edgegait.ir import Node, Tensor
from edgegait.signature import Port, Signature


@dataclass(frozen=True)
class Step:
    """One or more nodes that run as one function, which is never inlined and is called once for each prediction."""

    function: str
    statement: str  # Its call.
    nodes: tuple[Node, ...]
    method: str  # In words: "packed SMLAL, 4 accumulators".
    tables: tuple[str, ...]  # The symbols of the constants and routines that this step is the first to use.
    estimated_cycles: float = 0  # By the cost model.

    @property
    def output(self) -> Tensor:
        return self.nodes[-1].output


@dataclass(frozen=True)
class Buffer:
    """A piece of the arena, in use from one step to another, both included."""

    name: str
    offset: int
    size_bytes: int
    first_step: int
    last_step: int


@dataclass(frozen=True)
class Stream:
    """What NAME_stream holds."""

    has_window: bool  # As floats, and then there is NAME_collect.
    steps: tuple[Step, ...] = ()  # Of a hop. Some may be NAME_predict's too. With none, NAME_push calls NAME_predict.
    kept_bytes: int = 0  # Of the rows that those steps keep.


@dataclass(frozen=True)
class Program:
    name: str
    header: str
    source: str
    steps: tuple[Step, ...]
    arena_bytes: int
    buffers: tuple[Buffer, ...]
    # Where an activation lies in the arena once its step has returned. Missing: the caller's input and scores, and
    # tensors that exist only inside a step.
    offsets: dict[Tensor, int]
    feedback_offsets: dict[Tensor, int]  # In the state.
    signature: Signature
    estimate: Needs  # By the cost model.
    stream: Stream | None
    core: Core = CORTEX_M4
    # The same code for NAME_predict, with a NAME_push that converts samples as they arrive, and keeps rows if asked to.
    with_hop: Callable[[bool], "Program"] | None = None

    @property
    def build_hash(self) -> str:
        return hashlib.sha256((self.header + self.source).encode()).hexdigest()[:16]

    @property
    def memories(self) -> tuple[str, ...]:
        """What the caller owns, and passes first."""
        return ("arena", "state") if self.signature.has_state else ("arena",)

    def predict_arguments(self, owner: str, inputs: str, outputs: str) -> str:
        """For a caller who has `owner` + "arena", all inputs in one array, and all outputs in another."""
        sides = (inputs, self.signature.inputs), (outputs, self.signature.outputs)
        ports = [f"{array} + {port.span.start}" if port.number else array for array, side in sides for port in side]
        return ", ".join([*(owner + memory for memory in self.memories), *ports])

    @property
    def input_accessors(self) -> list[str]:
        return [f"input{port_suffix(port)}" for port in self.signature.inputs]

    @property
    def output_accessors(self) -> list[str]:
        return [f"output{port_suffix(port)}" for port in self.signature.outputs]


def port_suffix(port: Port) -> str:
    """In the names of its functions and macros."""
    return f"_{port.number}" if port.number else ""
