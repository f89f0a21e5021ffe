"""Which tensors share a buffer, and for how long each buffer is needed."""

from collections.abc import Sequence
from itertools import pairwise

from edgegait.backends.c.calls import Schedule
from edgegait.backends.c.kernel import Overlap
from edgegait.ir import Graph, Node, Tensor


class Storage:
    """`nodes` are those that need code. A buffer is known by its `owner`: the tensor that is written to it."""

    def __init__(self, graph: Graph) -> None:
        self.owner = {graph.input: graph.input}
        self.nodes: list[Node] = []
        self.last_read: dict[Tensor, int] = {}
        for node in graph.nodes:
            if node.op.aliases_input:
                self.owner[node.output] = self.owner[node.inputs[0]]
                continue
            self.owner[node.output] = node.output
            self.last_read |= {self.owner[tensor]: len(self.nodes) for tensor in node.activations}
            self.nodes.append(node)
        self.position = {node: position for position, node in enumerate(self.nodes)}
        self.callers = {graph.input: "input", self.owner[graph.output]: "scores"}  # These lie outside the arena.
        self.live_bytes = [0]  # Before each node.
        for position, node in enumerate(self.nodes):
            ending = {self.owner[t] for t in node.activations if self.last_read[self.owner[t]] == position}
            self.live_bytes.append(
                self.live_bytes[-1] + self.size_bytes(node.output) - sum(map(self.size_bytes, ending))
            )

    def size_bytes(self, owner: Tensor) -> int:
        return 0 if owner in self.callers else owner.size_bytes

    def overlaps(self, schedule: Schedule) -> dict[Tensor, Overlap]:
        """The buffers that a step's output may overwrite, and how."""
        ending: dict[Tensor, set[Tensor]] = {}
        for tensor in schedule.inputs:
            owner = self.owner[tensor]
            if owner not in self.callers and self.last_read[owner] <= self.position[schedule.nodes[-1]]:
                ending.setdefault(owner, set()).add(tensor)
        return {owner: overlap for owner, tensors in ending.items() if (overlap := schedule.overlap(tensors))}

    def peak_bytes(self, schedule: Schedule) -> int:
        """The least memory with which a step can run."""
        output_bytes = self.size_bytes(schedule.output)
        shared = [min(t.size_bytes, output_bytes - max(o.lead_bytes, 0)) for t, o in self.overlaps(schedule).items()]
        held = self.live_bytes[self.position[schedule.nodes[0]]] + output_bytes - max([0, *shared])
        return held + schedule.scratch_bytes + sum(schedule.row_buffers.values())

    def is_chain(self, nodes: Sequence[Node], graph: Graph) -> bool:
        """Whether each of these nodes feeds the next and nothing else."""
        return all(
            graph.consumers[node.output] == [following] and node.output not in self.callers
            for node, following in pairwise(nodes)
        )
