"""What no model may exceed. Each limit lies far above anything that a microcontroller can run."""

import math
import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from edgegait.errors import InputError
from edgegait.ir import Graph
from edgegait.ops.arithmetic import Add
from edgegait.ops.normalization import Softmax

MAX_FILE_BYTES = 1 << 30  # Also of an archive once unpacked, and of a model's constants together.
MAX_TENSOR_VALUES = 1 << 25
MAX_NODES = 100_000


def check_bytes(what: str, size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise InputError(f"{what} takes {size_bytes:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def check_shape(name: str, shape: Iterable[int]) -> None:
    sizes = list(map(int, shape))
    if min(sizes, default=0) < 0:
        raise InputError(f"{name} has the impossible shape {sizes}")
    if math.prod(max(size, 1) for size in sizes) > MAX_TENSOR_VALUES:
        raise InputError(f"{name} has the shape {sizes}; the limit is {MAX_TENSOR_VALUES:,} values in a tensor")


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise InputError(f"the model has more than {MAX_NODES:,} nodes, which is the limit")


def check_file(path: Path) -> None:
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    check_bytes(str(path), sum(file.stat().st_size for file in files))
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_bytes(f"{path}, unpacked,", sum(member.file_size for member in archive.infolist()))


def check_finite(name: str, weights: np.ndarray) -> None:
    if not np.isfinite(weights).all():
        raise InputError(f"{name} has NaN or infinite weights; its training may have diverged")


def check_graph(graph: Graph) -> None:
    check_node_count(len(graph.nodes))
    for tensor in graph.sources:
        check_shape("the input", tensor.shape)
    for each in graph.feedback:
        if np.isnan(each.initial).any():
            raise InputError(f"the state {each.tensor.name} starts as NaN")
    for node in graph.nodes:
        check_shape(node.name, node.output.shape)
        for tensor in node.activations:
            if (quant := tensor.quant) and not quant.limits[0] <= quant.zero_point <= quant.limits[1]:
                raise InputError(f"{tensor.name} has the zero point {quant.zero_point}, which is no {quant.dtype}")
        # An attention mask adds minus infinity on purpose.
        is_mask = isinstance(node.op, Add) and any(isinstance(n.op, Softmax) for n in graph.consumers[node.output])
        for tensor in node.inputs:
            if tensor.is_constant:
                check_finite(node.name, tensor.values.clip(0) if is_mask else tensor.values)
