"""TFLite files. Those that only another tool can write, such as Vela, are put together by hand."""

import flatbuffers
import keras
import numpy as np
import tensorflow as tf

from edgegait.backends.tflite.flat import schema
from edgegait.ir import Quant
from tests.frontends.test_tflite_converter import traced
from tests.frontends.tflite_files import SAME, Maker, _subgraph, detector
from tests.signal_files import _File


def made(compute, is_int8=False):
    return (m := Maker(is_int8)).content([compute(m)])


def plain():
    return made(lambda m: m.input(1, 4).apply("RELU"), is_int8=True)


def custom(name):
    model = schema.ModelT.InitFromPackedBuf(made(lambda m: m.input(1, 4).apply("RELU").apply("CUSTOM")))
    model.operatorCodes[-1].customCode, builder = name, flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def spectrum(before=None, after=None):
    first = (file := _File()).tensor("int16", 16)
    x = file.add(before, [first], file.tensor("int16", 16)) if before else first
    x = file.add("Rfft", [x], file.tensor("int16", 18), T=7, fft_length=16)
    return file.content(first, file.add(after, [x], file.tensor("int16", 16)) if after else x)


def history():
    past = tf.Variable(tf.zeros((1, 6)))

    def step(x):
        window = tf.concat([past, x], 1)
        past.assign(window[:, 2:])
        return window

    return traced(tf, step, (1, 2), variable=past)


def branching(m, arguments, *branches, likes=None, dtype=None):
    x, numbers = m.input(1), [_subgraph(m, likes or arguments, branch) for branch in branches]
    condition = m.op("LESS", [x, x.scalar(0)], (1,), dtype="bool")
    return m.op("IF", [condition, *arguments], arguments[0].shape, schema.IfOptionsT(*numbers), dtype=dtype)


def open_inside(m, way):
    x = m.input(1, 4)
    like = x if way else m.file.tensor((1, 1), "float32")
    return branching(m, [x], lambda x: [x.apply("RELU")], lambda x: [x.apply("ABS")], likes=[like])


def chosen_variable(m, way):
    handles, values = zip(*(m.file.variable(np.full((1, 4), n, "f"), None) for n in (1, 2)), strict=True)
    if way:
        return m.op("SELECT_V2", [m.input(1, 1, dtype="bool"), *values], (1, 4))
    return m.op("READ_VARIABLE", [branching(m, handles, lambda a, b: [a], lambda a, b: [b], dtype="resource")], (1, 4))


def wide_depthwise(m, bias_type):
    quant = Quant.of(0.001, 0, "int16")
    x, weights = m.file.tensor((1, 2, 2, 2), "int16", quant), m.weights((1, 1, 1, 2))
    bias = m.file.constant(np.array([3, 4], bias_type), Quant.of(quant.scale * weights.quant.scale))
    m.inputs["x"], options = x, schema.DepthwiseConv2DOptionsT(SAME, 1, 1, 1)
    return m.op("DEPTHWISE_CONV_2D", [x, weights, bias], x.shape, options, quant, "int16")


def typed(m, dtype):
    m.inputs["x"] = m.file.tensor((1, 4), dtype, Quant.of(0.1, 100) if "int8" in dtype else None)
    return m.inputs["x"].apply("RELU")


def fused_tanh(m):
    options = schema.FullyConnectedOptionsT(schema.ActivationFunctionType.TANH)
    return m.op("FULLY_CONNECTED", [m.input(1, 4), m.weights((2, 4)), None], (1, 2), options)


CASES = {
    "convert it to float32 or int8": lambda way: made(lambda m: typed(m, ["complex64", "float32", "int8"][way])),
    "convert the model again, to int8": lambda way: made(lambda m: typed(m, "int8" if way else "uint8")),
    "convert the model again, with int64 biases": lambda way: made(
        lambda m: wide_depthwise(m, "int64" if way else "int32"), is_int8=True
    ),
    "left to run time; convert the model with a batch size of 1": lambda way: made(lambda m: open_inside(m, way)),
    "choose its value with tf.where": lambda way: made(lambda m: chosen_variable(m, way)),
    "export the model with max_classes_per_detection=1": lambda way: detector(most_classes=1 if way else 2),
    "compile the file as it was before Vela converted it": lambda way: plain() if way else custom("ethos-u"),
    "compile the file as it was before it was compressed": lambda way: plain() if way else custom("TFLM_DECODE"),
    "keep the history in a tf.Variable": lambda way: history() if way else custom("CIRCULAR_BUFFER"),
    "keep the past samples in a tf.Variable": lambda way: history() if way else custom("SignalDelay"),
    "end the model at its spectrum": lambda way: spectrum() if way else spectrum(after="Irfft"),
    "leave it out: --front-end and --hop gather the frames": lambda way: (
        spectrum() if way else spectrum(before="Framer")
    ),
    "model that this file was made from": lambda way: (
        keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "tanh")]) if way else made(fused_tanh)
    ),
}
