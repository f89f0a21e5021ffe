"""The graph that every stage reads and writes."""

from edgegait.ir.builder import Builder, rewrite
from edgegait.ir.evaluate import evaluate, trace
from edgegait.ir.graph import Array, Graph, Node, Op, Quant, Scaling, Shape, ShapeError, Tensor, constant
from edgegait.ir.verify import verify

__all__ = [
    "Array",
    "Builder",
    "Graph",
    "Node",
    "Op",
    "Quant",
    "Scaling",
    "Shape",
    "ShapeError",
    "Tensor",
    "constant",
    "evaluate",
    "rewrite",
    "trace",
    "verify",
]
