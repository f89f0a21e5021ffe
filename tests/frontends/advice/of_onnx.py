"""ONNX files."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper
from onnxruntime import quantization
from torch import nn

from tests.frontends.strangers import Net
from tests.frontends.support import exported, handmade, node, samples
from tests.frontends.test_qdq import Feed

ML, SHAPE = "ai.onnx.ml", {"input_shape": (4, 3)}


def of(shape, *nodes, opset=17, **settings):
    proto = handmade(shape, list(nodes), opset, **settings)
    proto.opset_import.extend(helper.make_opsetid(domain, 1) for domain in {each.domain for each in nodes} - {""})
    return proto


def with_input(proto, name, shape, element_type=TensorProto.FLOAT):
    proto.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
    return proto


def with_gaps(operator, inputs, output="y", **attributes):
    """A dash stands for an input that is left out."""
    return helper.make_node(operator, [name.strip("-") for name in inputs.split()], output.split(), **attributes)


def rnn(inputs="x w w", output="y", *more, steps=3, **attributes):
    weights = {"w": np.ones((1, 2, 2)) / 2, "n": np.int32([2]), "fixed": np.ones((3, 1, 2))}
    return of([steps, 1, 2], with_gaps("RNN", inputs, output, hidden_size=2, **attributes), *more, **weights)


def branch(condition, then=None):
    def arm(step):
        result = helper.make_tensor_value_info(step.output[-1], TensorProto.FLOAT, None)
        return helper.make_graph([step], step.name, [], [result])

    return node(
        "If", condition, "y", then_branch=arm(then or node("Relu", "x", "a")), else_branch=arm(node("Neg", "x", "b"))
    )


def switched(way):
    if way < 2:
        return with_input(of([1, 3], branch("flag")), "flag", [], TensorProto.BOOL), {
            "fix_input": "flag=true"
        } if way else {}
    steps = node("Relu", "x", "a"), node("Neg", "x", "b"), node("Where", "flag a b", "y")
    return of([1, 3], node("ReduceSum", "x", "sum"), node("Greater", "sum two", "flag"), *steps, two=2.0)


def layer_in_a_branch(way):
    layer = with_gaps("RNN", "x w w - - h" if way else "x w w", "every last", hidden_size=2, name="rnn")
    proto = of([1, 1, 2], branch("yes", layer), w=np.ones((1, 2, 2)) / 2, yes=True)
    if not way:
        return proto, {"keep_state": True}
    proto.graph.node.append(node("Abs", "y", "z"))
    proto.graph.output.append(helper.make_tensor_value_info("z", TensorProto.FLOAT, None))
    return with_input(proto, "h", [1, 1, 2]), {"state": "h=y"}


class Unrolled(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(3, 3)

    def forward(self, x):
        state = x[:, 0]
        for step in range(x.size(1)):
            state = torch.tanh(self.cell(state) + x[:, step])
        return state


def loop(way):
    if way == 1:
        return Unrolled(), SHAPE
    module = Net(lambda m, x: m.gru(x)[0], gru=nn.GRU(3, 2, batch_first=True)) if way else torch.jit.script(Unrolled())
    return onnx.load_from_string(exported(module, (1, 4, 3), dynamic_axes={"x": {1: "time"}})), SHAPE


def quantized(way, module):
    Path("float.onnx").write_bytes(exported(module, (1, 4, 3)))
    if way == 0:
        quantization.quantize_dynamic("float.onnx", "quantized.onnx")
    if way == 1:
        quantization.quantize_static("float.onnx", "quantized.onnx", Feed(samples((4, 3), 20)))
    return "quantized.onnx" if way < 2 else "float.onnx"


def optimised(way):
    Path("plain.onnx").write_bytes(exported(nn.Sequential(nn.Linear(3, 2), nn.ReLU()), (1, 3)))
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "optimised.onnx", 4
    onnxruntime.InferenceSession("plain.onnx", options, ["CPUExecutionProvider"])
    return "plain.onnx" if way else "optimised.onnx"


def qdq(*between, scale="s", back="s", zero=0, dtype=np.int8):
    last = between[-1].output[0] if between else "q"
    steps = (
        node("QuantizeLinear", f"x {scale} z", "q"),
        *between,
        node("DequantizeLinear", f"{last} {back} z", "y"),
    )
    return of([1, 2], *steps, opset=21, s=0.05, other=0.1, each=[0.05, 0.1], z=np.array(zero, dtype))


def side_file(way):
    proto = of([1, 2], node("MatMul", "x w", "y"), w=np.eye(2))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    if not way:
        Path("m.data").unlink()
    return "m.onnx"


def attention(way):
    keys = torch.ones(1, 1, 2, 3).cumsum(2)
    module = Net(lambda m, x: nn.functional.scaled_dot_product_attention(x, keys, keys)).eval()
    return torch.onnx.export(module, (torch.zeros(1, 1, 4, 3),), opset_version=22 if way else 23).model_proto


def from_torch(function, shape=(1, 3, 3), **parts):
    return onnx.load_from_string(exported(Net(function, **parts), shape))


def assigned(x):
    y = x * 2
    y[:, 0] = x[:, 1]
    return y


def machine(**attributes):
    settings = {
        "n_supports": 1,
        "support_vectors": [1.0, 2.0],
        "coefficients": [1.0],
        "rho": [0.5],
        "kernel_params": [0.0] * 3,
    }
    return of([1, 2], node("SVMRegressor", "x", "y", domain=ML, **settings, **attributes))


def linear_classifier(rows):
    settings = {"coefficients": [1.0, 2.0, -1.0, -2.0][: 2 * rows], "intercepts": [0.5] * rows}
    layer = node("LinearClassifier", "x", "label scores", domain=ML, classlabels_ints=[0, 1], **settings)
    return of([1, 2], layer, node("Identity", "scores", "y"))


FLOAT = of([1, 2], node("Abs", "x", "y"))
SQUARE = np.arange(9.0).reshape(3, 3)
CASES = {
    "pass --fix-input; or compute both branches": switched,
    "must be constant; if it comes from an input that never changes, pass --fix-input": lambda way: (
        with_input(of([1, 4], node("Reshape", "x to", "y")), "to", [2], TensorProto.INT64),
        {"fix_input": "to=2,2"} if way else {},
    ),
    "it lies in a branch; pass its state in and out": layer_in_a_branch,
    "Keras model itself, or export its recurrent layers as LSTM": loop,
    "quantize it statically, or compile the float model": lambda way: quantized(way, nn.Linear(3, 2)),
    "belongs to com.microsoft; quantize it statically, or compile": lambda way: quantized(
        way, Net(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(3, 2, batch_first=True))
    ),
    "export the model without ONNX Runtime's optimisations": optimised,
    "export standard operators": lambda way: of([1, 2], node("Relu", "x", "y", domain="" if way else "com.example")),
    "export the steps after it": lambda way: of(
        [1, 2], node("Identity", "x", "z") if way else node("Binarizer", "x", "z", domain=ML), node("Neg", "z", "y")
    ),
    r"(^|Det.*)build that layer from those": lambda way: (
        of([1, 2], node("Exp", "x", "a"), node("Neg", "x", "n"), node("Exp", "n", "b"), node("Sub", "a b", "y"))
        if way
        else of([1, 2, 2], node("Det", "x", "y"))
    ),
    "is used; export the model without it": lambda way: of(
        [1, 1, 4],
        node("MaxPool", "x", "y at", kernel_shape=[2]),
        node("Identity", "y", "z") if way else node("Cast", "at", "z", to=1),
    ),
    "Input.*; export the model in float32": lambda way: of(
        [1, 3], node("Abs", "x", "y"), element_type=1 if way else 10
    ),
    "it converts to .*; export the model in float32": lambda way: of(
        [1, 3], node("Cast", "x", "z", to=1 if way else 10), node("Cast", "z", "y", to=1)
    ),
    "export it with a batch of 1": lambda way: from_torch(lambda m, x: assigned(x), (1 if way else 4, 3, 3)),
    r"its input is (…|\[.*), and the shape of one sample is needed": lambda way: (
        of(["n", "time", 3], node("Abs", "x", "y")),
        SHAPE if way else {},
    ),
    "with an .npz; ": lambda way: (
        with_input(of(["n", "time", 3], node("Add", "x b", "y")), "b", ["n", 1, 3]),
        SHAPE if way else {},
    ),
    "give one for each input in order, or name them": lambda way: (
        with_input(of([1, "t", 3], node("Concat", "x b", "y", axis=1)), "b", [1, "u", 3]),
        {"input_shape": [[(4, 3)], [(4, 3), (2, 3)], {"b": (2, 3), "x": (4, 3)}][way]},
    ),
    "newer than the installed onnx package; upgrade that": lambda way: of(  # The file changes, as the package cannot.
        [1, 2], node("Abs", "x", "y"), opset=17 if way else onnx.defs.onnx_opset_version() + 1
    ),
    "put that beside the model": side_file,
    "quantize statically, with one scale for each": lambda way: (
        qdq() if way else qdq(scale="each", back="each", zero=[0, 0])
    ),
    "quantize to 8 or 16 bits, or compile the float model": lambda way: [
        qdq(dtype=helper.tensor_dtype_to_np_dtype(TensorProto.INT4)),
        qdq(dtype=np.int16),
        FLOAT,
    ][way],
    "quantized with; compile the float model": lambda way: FLOAT if way else qdq(back="other"),
    "quantize to the QDQ format, or compile the float model": lambda way: [
        qdq(node("Abs", "q", "r")),
        qdq(node("DequantizeLinear", "q s z", "a"), node("Abs", "a", "b"), node("QuantizeLinear", "b s z", "r")),
        FLOAT,
    ][way],
    "on integers; compile the float model": lambda way: (
        FLOAT if way else qdq(node("Cast", "q", "r", to=TensorProto.INT32))
    ),
    "train it with a positive one": lambda way: of([1, 3], node("Celu", "x", "y", alpha=0.5 if way else -0.5)),
    "use products": lambda way: (
        of([1, 2], node("Where", "m x one", "z"), node("Mul", "x z", "y"), m=[False, True], one=1.0)
        if way
        else of([1, 2], node("Pow", "x p", "y"), p=[1.0, 2])
    ),
    "export for opset 22 or earlier": attention,
    "leave each query one": lambda way: of(
        [1, 1, 2, 3], node("Attention", "x x x m", "y"), opset=23, m=[[True, True], [bool(way), False]]
    ),
    "use index_select or gather": lambda way: (
        from_torch(lambda m, x: x.gather(2, x.argmax(2, True)))
        if way
        else of([1, 3, 3], node("ArgMax", "x", "at", axis=2), node("GatherND", "x at", "y", batch_dims=2))
    ),
    "transform a real signal": lambda way: of(
        [1, 8, 1 if way else 2], node("STFT", "x hop window", "y"), hop=2, window=np.ones(4)
    ),
    "export it with post_transform=NONE": lambda way: machine(post_transform="NONE" if way else "PROBIT"),
    "export it with one_class=0": lambda way: machine(one_class=int(not way)),
    "give each class a row": lambda way: linear_classifier(2 if way else 1),
    "use the L1 or L2 norm": lambda way: of(
        [1, 3], node("Normalizer", "x", "y", domain=ML, norm=["MAX", "L1", "L2"][way])
    ),
    "pick the diagonal by its indices": lambda way: (
        of([1, 3, 3], node("Flatten", "x", "flat"), node("Gather", "flat at", "y", axis=1), at=[0, 4, 8])
        if way
        else of([1, 3, 3], node("Einsum", "x", "y", equation="bii->bi"))
    ),
    "write it as MatMul": lambda way: of(
        [1, 3],
        *([node("MatMul", "a w", "z"), node("Add", "z x", "y")] if way else [node("Gemm", "a w x", "y")]),
        a=SQUARE[:1],
        w=SQUARE,
    ),
    "training mode; export the model in evaluation mode": lambda way: of(
        [1, 3], node("Dropout", "x half mode", "y"), half=0.5, mode=not way
    ),
    "each batch; export the model in evaluation mode": lambda way: onnx.load_from_string(
        exported(nn.BatchNorm1d(3), (1, 3, 4), training=getattr(torch.onnx.TrainingMode, "EVAL" if way else "TRAINING"))
    ),
    "build the result with cat": lambda way: (
        from_torch(lambda m, x: torch.cat([torch.cat([x[:, :1, :1] * 0, x[:, :1, 1:]], 2), x[:, 1:]], 1))
        if way
        else of([1, 3, 3], node("ScatterND", "x at zero", "y"), at=[[0, 0, 0]], zero=[0.0])
    ),
    "train it with sigmoid, hard sigmoid, tanh or ReLU": lambda way: rnn(
        activations=[["Softsign", "HardSigmoid", "Relu"][way]]
    ),
    "give the layer an input of the model": lambda way: rnn("x w w - - x" if way else "fixed w w - - x", steps=1),
    "use windows of one length": lambda way: rnn("x w w - n", steps=2 if way else 3),
    r"give the exact sizes, (…|\[4, 4\])": lambda way: of(
        [1, 1, 2, 2],
        with_gaps("Resize", "x - - to", axes=[2, 3], keep_aspect_ratio_policy="stretch" if way else "not_larger"),
        to=[4, 4 if way else 6],
        opset=19,
    ),
    "slice it, and then resize": lambda way: of(
        [1, 1, 5],
        *(
            [node("Slice", "x start end last", "z"), with_gaps("Resize", "z - - to")]
            if way
            else [with_gaps("Resize", "x roi - to", coordinate_transformation_mode="tf_crop_and_resize")]
        ),
        **{"start": [0], "end": [3], "last": [2], "to": [1, 1, 6], "roi": [0.0, 0, 0, 1, 1, 0.5]},
    ),
    "fold one axis into the channels": lambda way: of(
        [1, *[1] * (not way), 2, 3, 3], node("Conv", "x w", "y"), w=np.ones((1, *[1] * (not way), 2, 2, 2))
    ),
}
