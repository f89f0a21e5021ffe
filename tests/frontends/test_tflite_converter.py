"""Files that TensorFlow's own converter makes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from edgegait import device, frontends, passes
from edgegait.backends import c
from edgegait.errors import CheckError, InputError, UnsupportedError
from edgegait.ir import evaluate
from edgegait.ops.linear import Conv
from edgegait.ops.recurrent import Recurrent
from edgegait.runtimes import tflite as runtimes
from tests.frontends.test_tflite import assert_every_layer_equals_micro


@pytest.fixture(scope="module")
def tf(package):
    package("tensorflow")
    import tensorflow

    return tensorflow


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def convert(tf, layers, shape, kind, batch=1):
    tf.keras.utils.set_random_seed(0)
    x, rng = tf.keras.Input(shape, batch), np.random.default_rng(0)
    converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Model(x, layers(tf, tf.keras.layers, x)))
    if kind != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if "int8" in kind:
        converter.representative_dataset = lambda: ([rng.normal(size=(1, *shape)).astype("f")] for _ in range(30))
    if kind in ("int8", "uint8"):
        converter.inference_input_type = converter.inference_output_type = getattr(tf, kind)
    return converter.convert()


def sequences(tf, layers, x):
    a = layers.Conv1D(8, 3, padding="causal", dilation_rate=2, activation="relu")(x)
    b = layers.BatchNormalization()(layers.Conv1D(8, 3, padding="same", dilation_rate=3)(a))
    x = layers.DepthwiseConv1D(3, dilation_rate=2)(layers.MaxPool1D(3, 2, "same")(a + b))
    x = layers.LayerNormalization()(layers.Dense(6, "elu")(layers.Dense(7, "swish")(x)))
    x = x + layers.MultiHeadAttention(2, 3)(x, x)
    return layers.Dense(4, "tanh")(layers.GlobalMaxPooling1D()(layers.LeakyReLU()(x)))


def images(tf, layers, x):
    x = layers.Conv2D(8, 3, 2, "same", activation="hard_swish")(x)
    x = x * layers.Dense(8, "sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(x))
    x = layers.SeparableConv2D(8, 3, depth_multiplier=2, padding="same", activation="relu6")(x)
    x = layers.Conv2D(4, 3, groups=2)(layers.ZeroPadding2D(((1, 0), (2, 1)))(x))
    return layers.Dense(5, "softmax")(layers.Flatten()(layers.AveragePooling2D(3, 2, "same")(x)))


def movement(tf, layers, x):
    def moved(x):
        a, b = tf.split(tf.transpose(x, (0, 2, 1)), [2, 4], axis=1)
        rows = tf.unstack(b, axis=1)
        return tf.concat(
            [
                tf.reshape(part, (1, -1))
                for part in (
                    *tf.split(x, 3, axis=2),
                    x[:, ::-2, None, -2],
                    x[..., 1:-1],
                    tf.slice(x, (0, 2, 1), (1, -1, 3)),
                    tf.reverse(a, [2]),
                    tf.stack([tf.maximum(*rows[:2]), tf.minimum(*rows[2:]), tf.maximum(rows[0], 0.2)], 2),
                    tf.gather(x, [4, 0, 4], axis=1),
                    tf.tile(a, (1, 2, 1)),
                    *(tf.pad(a, ((0, 0), (1, 0), (2, 3)), mode) for mode in ("REFLECT", "SYMMETRIC")),
                    tf.pad(a, ((0, 0), (1, 0), (0, 2)), constant_values=0.5),
                    tf.image.resize(x[..., None], (11, 4), "nearest"),
                    tf.reduce_sum(x, 1) / tf.exp(tf.reduce_min(x, 1)),
                    tf.math.l2_normalize(-tf.nn.log_softmax(x), -1),
                )
            ],
            1,
        )

    return layers.Lambda(moved)(x)


@pytest.mark.parametrize(("layers", "shape"), [(sequences, (31, 5)), (images, (13, 11, 3))])
def test_int8_equals_tflite_micro_at_every_layer(layers, shape, tf, package, tmp_path):
    package("tflite_micro")
    (path := tmp_path / "net.tflite").write_bytes(convert(tf, layers, shape, "int8"))
    assert_every_layer_equals_micro(path.read_bytes())
    model, x = frontends.load(path), np.random.default_rng(1).normal(size=(2, *shape)).astype("f")
    np.testing.assert_array_equal(device.measure(c.generate(model, "net"), model.graph, x).scores, model.source(x))


@pytest.mark.parametrize(
    ("layers", "shape", "kind", "batch"),
    [
        (sequences, (31, 5), "float32", None),
        (sequences, (31, 5), "int8 with float edges", None),
        (images, (13, 11, 3), "uint8", None),
        (images, (13, 11, 3), "float16", 1),
        (movement, (7, 6), "float32", 1),
    ],
)
def test_equals_its_own_runtime(layers, shape, kind, batch, tf, tmp_path):
    (tmp_path / "net.tflite").write_bytes(convert(tf, layers, shape, kind, batch))
    model, x = frontends.load(tmp_path / "net.tflite"), np.random.default_rng(1).normal(size=(8, *shape)).astype("f")
    graph = passes.optimize(model.graph)
    # TFLite Micro cannot run a file with an open batch size, and LiteRT rounds in its own way.
    tolerance = 4 * graph.nodes[-1].inputs[0].q.scale if "int8" in kind else 1e-4
    np.testing.assert_allclose(evaluate(graph, x), model.source(x), atol=tolerance)
    assert not c.refusals(graph) and model.source_rounds_alike == ("int8" not in kind)
    if layers is sequences:
        assert [node.op.dilations for node in graph.nodes if isinstance(node.op, Conv)] == [(2,), (3,), (2,)]


def loaded(content, tmp_path):
    (tmp_path / "net.tflite").write_bytes(content)
    model = frontends.load(tmp_path / "net.tflite")
    return replace(model, graph=passes.optimize(model.graph))


def traced(tf, function, *shapes, samples=None, variable=None):
    """The file for a function, which is int8 if it has samples."""
    module = tf.Module()
    module.variable = variable
    module.call = tf.function(function, input_signature=[tf.TensorSpec(shape) for shape in shapes])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([module.call.get_concrete_function()], module)
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
    return converter.convert()


def test_keras_3_loops_become_recurrent_layers(tf, tmp_path):
    tf.keras.utils.set_random_seed(0)
    layers, biased = tf.keras.layers, {"bias_initializer": "random_normal", "return_sequences": True}
    stack = layers.Bidirectional(layers.GRU(3, **biased)), layers.LSTM(4, **biased), layers.SimpleRNN(2)
    network, x = tf.keras.Sequential([tf.keras.Input((5, 3)), *stack]), np.float32(noise(4, 5, 3))
    converter = tf.lite.TFLiteConverter.from_keras_model(network)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    with pytest.raises(UnsupportedError, match="open size; convert the model with a batch size of 1"):
        loaded(converter.convert(), tmp_path)
    fixed = tf.keras.Model(given := tf.keras.Input((5, 3), 1), network(given))
    graph = loaded(tf.lite.TFLiteConverter.from_keras_model(fixed).convert(), tmp_path).graph
    assert [node.op.title for node in graph.nodes if isinstance(node.op, Recurrent)] == ["Gru", "Gru", "Lstm"]
    np.testing.assert_allclose(evaluate(graph, x), network(x), atol=1e-5)


def test_a_dilated_causal_convolution_follows_keras_where_tflite_micro_does_not(tf, package, tmp_path):
    package("tflite_micro")
    tf.keras.utils.set_random_seed(0)
    network = tf.keras.Sequential([tf.keras.Input((16, 3)), tf.keras.layers.Conv1D(4, 3, 1, "causal", dilation_rate=2)])
    content, x = tf.lite.TFLiteConverter.from_keras_model(network).convert(), np.float32(noise(2, 16, 3))
    np.testing.assert_allclose(evaluate(loaded(content, tmp_path).graph, x), network(x), atol=1e-5)
    with pytest.raises((CheckError, AssertionError)):
        np.testing.assert_allclose(runtimes.micro(content, x)[0].ravel(), np.ravel(network(x)), atol=1e-3)


def test_a_float_variable_between_int8_layers_becomes_an_int8_delay_line(tf, package, tmp_path):
    package("tflite_micro")
    past, weights = tf.Variable(tf.zeros((1, 6, 4))), tf.constant(noise(7, 4, 3), tf.float32)

    def step(x):
        window = tf.concat([past, x], 1)
        past.assign(window[:, 1:])
        return tf.nn.conv1d(window, weights, 1, "VALID")

    x = np.float32(noise(2, 60, 1, 4))
    model = loaded(traced(tf, step, (1, 1, 4), samples=x[0], variable=past), tmp_path)
    assert not model.graph.feedback and model.source_rounds_alike
    assert [node.output.dtype for node in model.graph.nodes if node.op.keeps_state] == ["int8"]
    np.testing.assert_array_equal(evaluate(model.graph, x), model.source(x))


def _halved(tf, x, goes_on):
    return tf.while_loop(goes_on, lambda turn, x: (turn + 1, tf.where(x > 1, x / 2, x)), (0, x))[1]


@pytest.mark.parametrize(
    ("advice", "refused", "followed"),
    [
        (
            "give the loop a fixed number of turns",
            lambda tf, x: _halved(tf, x, lambda turn, x: tf.reduce_max(x) > 1),
            lambda tf, x: _halved(tf, x, lambda turn, x: turn < 8),
        ),
        (
            "no such operator; build that layer from those in docs/operators.md",
            lambda tf, x: tf.sign(x),
            lambda tf, x: tf.cast(x > 0, tf.float32) - tf.cast(x < 0, tf.float32),
        ),
    ],
)
def test_following_the_advice_of_a_refusal_gives_the_same_function(advice, refused, followed, tf, tmp_path):
    content, x = traced(tf, partial(refused, tf), (1, 4)), np.float32(noise(6, 4) * 5)
    with pytest.raises(UnsupportedError, match=advice):
        loaded(content, tmp_path)
    graph = loaded(traced(tf, partial(followed, tf), (1, 4)), tmp_path).graph
    assert not c.refusals(graph)
    np.testing.assert_allclose(evaluate(graph, x), runtimes.litert(content, x)[0][:, 0], atol=1e-6)


def test_state_that_a_branch_changes_is_refused_until_where_chooses_it(tf, tmp_path):
    def file(update):
        total = tf.Variable(tf.ones((1, 2)))

        def step(x):
            update(total, x, tf.reduce_sum(x) > 0)
            return total * x

        return traced(tf, step, (1, 2), variable=total)

    content = file(lambda total, x, rises: tf.cond(rises, lambda: total.assign(total + x), lambda: total.read_value()))
    with pytest.raises(UnsupportedError, match=r"choose the new state with tf\.where"):
        loaded(content, tmp_path)
    graph = loaded(file(lambda total, x, rises: total.assign(tf.where(rises, total + x, total))), tmp_path).graph
    x = np.float32(noise(9, 2))
    np.testing.assert_allclose(evaluate(graph, x[None])[0], runtimes.litert(content, x, steps=9)[0][:, 0], atol=1e-5)


def test_an_open_length_is_refused_until_it_is_fixed(tf, tmp_path):
    with pytest.raises(InputError, match="convert it with a fixed one"):
        loaded(traced(tf, tf.tanh, (1, None)), tmp_path)
    assert loaded(traced(tf, tf.tanh, (1, 7)), tmp_path).graph.input_shape == (7,)
