"""Keras models, their files, and SavedModels."""

import json

import h5py
import keras
import tensorflow as tf
from keras import layers as L
from keras import ops

from tests.frontends.support import randomised

SHAPE = {"input_shape": (4, 3)}


class Doubler(L.Layer):
    def call(self, x):
        return x + x


class OwnCell(L.SimpleRNNCell):
    pass


def stack(*layers, shape=(4, 3), **settings):
    return randomised(keras.Sequential([keras.Input(shape, **settings), *layers]))


def model(function, shape=(4, 3), **settings):
    return randomised(keras.Model(x := keras.Input(shape, **settings), function(x)))


def saved(network, name="m.keras"):
    network.save(name)
    return name


def exported(network):
    network.export("saved", verbose=False)
    return "saved"


def edited(network, version="2.13.1", change=lambda config: None):
    """An .h5 file as an earlier Keras wrote it."""
    with h5py.File(saved(network, "old.h5"), "r+") as file:
        change((config := json.loads(file.attrs["model_config"]))["config"])
        file.attrs.update(keras_version=version, model_config=json.dumps(config))
    return "old.h5"


def without_input(config):
    del config["layers"][0], config["build_input_shape"]


def weights_alone(network):
    network.save_weights("m.weights.h5")
    return "m.weights.h5"


def with_functions(**functions):
    module = tf.Module()
    for name, function in functions.items():
        setattr(module, name, tf.function(function, [tf.TensorSpec((1, 3))], autograph=False))
    tf.saved_model.save(module, "saved", getattr(module, "serve", {}))
    return "saved"


def logged(x):
    tf.print(x)


def doubled(x):
    return x + x


def twice(first, second=None):
    return model(lambda x: (second or first)(first(x)), batch_size=1)


def stateful():
    return L.GRU(3, stateful=True, return_sequences=True)


def masked(way):
    if way == 2:
        return model(lambda x: L.GRU(2)(L.Embedding(3, 2, mask_zero=True)(ops.argmax(x, -1))))
    return model(lambda x: L.GRU(2)(L.Masking()(x)) if way else L.GRU(2)(x, mask=ops.any(x != 0, -1)))


CASES = {
    "open it in Keras 2, and save it again": lambda way: edited(stack(L.Dense(2)), "2.2.4" if way else "1.2.2"),
    "export it from there as a SavedModel": lambda way: (exported if way else saved)(stack(L.Dense(2, doubled))),
    "export a SavedModel, or pass the live model": lambda way: [saved, exported, lambda live: live][way](
        stack(Doubler())
    ),
    "save it as a .keras file": lambda way: (saved if way else exported)(stack(L.GRU(2))),
    "save it with model.save": lambda way: (saved if way else weights_alone)(stack(L.Dense(2))),
    "export it with model.export": lambda way: exported(stack(L.Dense(2))) if way else with_functions(),
    "it uses the operator .* pass --trust": lambda way: (
        with_functions(serve=doubled, log=logged),
        {"trust": bool(way)},
    ),
    "it has a .* layer, .* pass --trust": lambda way: (
        saved(stack(L.Lambda(lambda x: x * 3, (4, 3)))),
        {"trust": bool(way)},
    ),
    "^(old.h5: )?it does not state its input": lambda way: (
        edited(stack(L.Dense(2)), change=without_input),
        SHAPE if way else {},
    ),
    "^(…|sequential.*) does not state its input": lambda way: (keras.Sequential([L.ReLU()]), SHAPE if way else {}),
    r"its input \S+ is .*, and the shape": lambda way: (stack(L.ReLU(), shape=(None, 3)), SHAPE if way else {}),
    "save the model without it": lambda way: saved(
        stack(*[L.IntegerLookup(vocabulary=[7, 9])] * (not way), L.Embedding(3, 2), shape=(4,), dtype="int32")
    ),
    "save the model from after its text layers": lambda way: stack(
        *[L.Hashing(3)] * (not way), L.Embedding(3, 2), shape=(4,), dtype="int32" if way else "string"
    ),
    "train it with time_major=False": lambda way: edited(
        stack(L.GRU(2)), change=lambda config: config["layers"][1]["config"].update(time_major=not way)
    ),
    "call it without": lambda way: model(lambda x: L.Dropout(0.5)(x, **{} if way else {"training": True})),
    "no such layer; build that layer from those": lambda way: (
        model(lambda x: (x - ops.mean(x, (1, 2), True)) * 2) if way else stack(L.GroupNormalization(1))
    ),
    "train it with another, such as relu or tanh": lambda way: stack(L.GRU(2, ["mish", "relu", "tanh"][way])),
    "train it with rms_scaling=False": lambda way: stack(L.LayerNormalization(rms_scaling=not way)),
    "save it with the float32 policy": lambda way: stack(L.Dense(2, dtype="float32" if way else "float16")),
    "move it after the last layer that needs the mask": lambda way: stack(
        L.Masking(), *[L.Softmax(), L.GlobalAveragePooling1D()][:: -1 if way else 1]
    ),
    "put it before the Masking layer": lambda way: stack(*[L.Masking(), Doubler()][:: -1 if way else 1]),
    "make the mask with Masking, or mask_zero=True": masked,
    "put the Masking layer inside it": lambda way: stack(
        *[L.Masking()] * (not way),
        L.TimeDistributed(keras.Sequential([*[L.Masking()] * way, L.GlobalAveragePooling1D()])),
        shape=(2, 4, 3),
    ),
    "mag_exp is .*; use 1 or 2": lambda way: stack(
        L.MelSpectrogram(16, 8, num_mel_bins=3, mag_exp=way or 1.5, power_to_db=False), shape=(32,)
    ),
    "put Cropping2D or ZeroPadding2D before a plain Resizing": lambda way: stack(
        *[[], [L.Cropping2D(((0, 1), (0, 0)))], [L.ZeroPadding2D(((0, 0), (0, 1)))]][way],
        L.Resizing(2, 2, crop_to_aspect_ratio=not way),
        shape=(4, 3, 1),
    ),
    "remove it from the model": lambda way: model(lambda x: L.Concatenate(1)([x, x] if way else [x, x[:, 4:], x])),
    "name its axis": lambda way: model(lambda x: ops.argmax(x, 1 if way else None)),
    "keep the values in float32": lambda way: model(lambda x: ops.cast(x, "float32" if way else "float16") * 2),
    "name its axes, and leave out initial": lambda way: model(
        lambda x: ops.max(x, 1) if way else ops.max(x, initial=0)
    ),
    "train it with LSTMCell, GRUCell or SimpleRNNCell": lambda way: stack(
        L.RNN([OwnCell, L.LSTMCell, L.GRUCell][way](2))
    ),
    "give each call a layer of its own": lambda way: twice(stateful(), stateful() if way else None),
}
