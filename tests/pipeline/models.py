"""Small ONNX models and data sets, as a stranger would bring them."""

import numpy as np
import onnx
from click.testing import CliRunner
from onnx import helper, numpy_helper

from edgegait.cli import main

FEATURES, CLASSES = 16, 4
CENTRES = np.random.default_rng(0).normal(size=(CLASSES, FEATURES)).astype(np.float32)


def save(path, nodes, input_shape, **constants):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, *input_shape])],
        [helper.make_tensor_value_info(nodes[-1].output[0], onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


def classifier(path, last=None, layer="nearest", centres=CENTRES):
    """It scores each class by nearness to its centre."""
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["scores"], layer, transB=1)]
    nodes += [helper.make_node(last, ["scores"], ["y"], last.lower())] if last else []
    return save(path, nodes, centres.shape[1:], w=centres, b=-np.square(centres).sum(1) / 2)


def samples(path, labels=None, **more):
    """Synthetic, and noisy enough that the classifier makes mistakes."""
    random = np.random.default_rng(1)
    y = random.integers(CLASSES, size=1000)
    x = np.float32(CENTRES[y] + random.normal(0, 1.8, (len(y), FEATURES)))
    y = y if labels is None else np.array(labels)[y]
    arrays = {"x": x[:600], "y": y[:600], "x_test": x[600:], "y_test": y[600:]} | more
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
