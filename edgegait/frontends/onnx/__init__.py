"""The ONNX front end."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from edgegait.frontends.onnx.importer import Importer
from edgegait.ir import Graph, Shape, verify
from edgegait.model import Model


def to_graph(content: bytes, input_shape: Shape | None = None) -> Graph:
    proto = onnx.load_model_from_string(content)
    full = tuple(axis.dim_value or 1 for axis in proto.graph.input[0].type.tensor_type.shape.dim)
    return verify(Importer(full[1:], proto.opset_import[0].version).run(proto.graph, proto.graph.input[0].name, full))


def to_model(content: bytes, input_shape: Shape | None = None) -> Model:
    graph = to_graph(content, input_shape)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(content, options)

    def source(x: np.ndarray) -> np.ndarray:
        feeds = ({session.get_inputs()[0].name: np.float32(sample[None])} for sample in x)
        return np.stack([session.run(None, feed)[0].reshape(graph.output.shape) for feed in feeds])

    return Model(graph, source, "ONNX")


def load(path: Path, input_shape: Shape | None = None) -> Model:
    return to_model(onnx.load(path).SerializeToString(), input_shape)
