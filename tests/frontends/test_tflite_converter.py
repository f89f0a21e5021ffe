"""Files that TensorFlow's own converter makes."""

import numpy as np
import pytest

from edgegait import device, frontends, passes
from edgegait.backends import c
from edgegait.errors import UnsupportedError
from edgegait.ir import evaluate
from edgegait.ops.linear import Conv
from tests.frontends.test_tflite import assert_every_layer_equals_micro


@pytest.fixture(scope="module")
def tf(package):
    package("tensorflow")
    import tensorflow

    return tensorflow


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


def test_a_keras_3_lstm_is_a_loop_and_the_refusal_says_what_to_do(tf, tmp_path):
    (tmp_path / "net.tflite").write_bytes(convert(tf, lambda tf, layers, x: layers.LSTM(2)(x), (5, 3), "float32"))
    with pytest.raises(UnsupportedError, match=r"WHILE.*compile the Keras"):
        frontends.load(tmp_path / "net.tflite")
