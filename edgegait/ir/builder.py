"""Making graphs, and making one graph from another."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count

from edgegait.ir.graph import Graph, Node, Op, Quant, Scaling, Shape, Tensor


class Builder:
    def __init__(self, input_shape: Shape, input_name: str = "input") -> None:
        self.input = Tensor(input_name, tuple(input_shape))
        self.producer: dict[Tensor, Node] = {}
        self._names = {input_name}

    def add(self, op: Op, *inputs: Tensor, name: str = "", output_name: str = "", quant: Quant | None = None) -> Tensor:
        """Append a node and return its output, which is int8 if it has `quant` or inherits its input's."""
        name = name or op.title.lower()
        if quant is None and op.scaling is Scaling.SAME:
            quant = inputs[0].quant
        shape = tuple(map(int, op.shape(*inputs)))
        output = Tensor(self._unique(output_name or name), shape, "int8" if quant else op.dtype(*inputs), quant)
        self.producer[output] = Node(name, op, inputs, output)
        return output

    def like(self, node: Node, *inputs: Tensor, op: Op | None = None) -> Tensor:
        """Append a node with the names and output quantization of `node`, but other inputs or another operator."""
        return self.add(
            op or node.op,
            *(inputs or node.inputs),
            name=node.name,
            output_name=node.output.name,
            quant=node.output.quant,
        )

    def extend(self, nodes: Iterable[Node], given: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """Append another graph's nodes, which read `given` in place of its tensors. Returns those, and each output."""
        copies = dict(given)
        for node in nodes:
            copies[node.output] = self.like(node, *(copies.get(tensor, tensor) for tensor in node.inputs))
        return copies

    def finish(self, output: Tensor) -> Graph:
        """The graph that computes `output`, without the nodes that it does not need."""
        needed, nodes = {output}, []
        for node in reversed(self.producer.values()):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return Graph(self.input, tuple(reversed(nodes)), output)

    def _unique(self, name: str) -> str:
        if name in self._names:
            name = next(new for n in count(len(self._names)) if (new := f"{name}#{n}") not in self._names)
        self._names.add(name)
        return name


def rewrite(graph: Graph, rule: Callable[[Builder, Node, Node], Tensor | None]) -> Graph:
    """Copy a graph, node by node. `rule(builder, node, original)` returns a replacement for the output, or None.

    `node` is `original` with its inputs in the new graph. Ask `graph.consumers` about the original's tensors.
    """
    builder = Builder(graph.input.shape, graph.input.name)
    copies = {graph.input: builder.input}
    for original in graph.nodes:
        node = replace(original, inputs=tuple(copies.get(tensor, tensor) for tensor in original.inputs))
        copies[original.output] = rule(builder, node, original) or builder.like(node)
    return builder.finish(copies[graph.output])
