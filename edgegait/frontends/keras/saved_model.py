"""TensorFlow functions, which TensorFlow's own converter turns into TFLite for that front end to read."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from edgegait.errors import InputError, Refusal, UnsupportedError
from edgegait.frontends import limits, tflite
from edgegait.frontends.batching import Batching
from edgegait.frontends.messages import NEEDS_SHAPE, NEEDS_TRUST, quietly, summary
from edgegait.ir import Shape
from edgegait.model import Model

# Stateful operators that touch nothing outside the model, but for reading its checkpoint.
_HARMLESS = {
    *("Assert", "If", "While", "StatefulPartitionedCall", "RestoreV2", "RandomUniform", "TruncatedNormal"),
    *("VarHandleOp", "VarIsInitializedOp", "ReadVariableOp", "AssignVariableOp", "DisableCopyOnRead", "VariableV2"),
    *("AssignAddVariableOp", "AssignSubVariableOp", "ResourceGather", "RandomStandardNormal"),
}
_SAVING = {"SaveV2", "MergeV2Checkpoints"}
_STATELESS_BUT_UNSAFE = ("Py", "File", "Debug", "Immutable", "Dataset", "Xla")


def batching(declared: Any, given: Shape | None) -> Batching:
    """For a TensorFlow shape, whose first axis is always the batch."""
    batch, *sample = declared
    if None in sample:
        if not given or not tf.TensorShape(sample).is_compatible_with(given):
            raise InputError(f"its input is [{', '.join(str(size or '?') for size in declared)}], and {NEEDS_SHAPE}")
        sample = list(given)
    limits.check_shape("the input", (batch or 1, *sample))
    return Batching((batch or 1, *sample), 0)


def convert(function: Callable[[Any], Any], shape: Shape, name: str, owner: Any) -> Model:
    """`owner` holds the function's variables."""
    with quietly(), tempfile.TemporaryDirectory() as folder:
        try:
            traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec(shape))
            content = tf.lite.TFLiteConverter.from_concrete_functions([traced], *owner).convert()
        except Exception as error:
            reason = f"TensorFlow cannot convert it: {summary(error)}"
            raise UnsupportedError(
                Refusal(name, "Function", reason, "save it as a .keras file of built-in layers")
            ) from error
        (file := Path(folder, "converted.tflite")).write_bytes(content)
        return tflite.load(file)


def load(folder: Path, trust: bool, input_shape: Shape | None) -> Model:
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    if not trust and (unsafe := next((op for graph in saved.meta_graphs for op in _unsafe_operators(graph)), None)):
        raise InputError(f"it uses the operator {unsafe}, {NEEDS_TRUST}")
    with quietly():
        loaded = tf.saved_model.load(str(folder))
    if not loaded.signatures:
        raise InputError("it has no signature; export it with model.export")
    signature = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    inputs, outputs = signature.structured_input_signature[1], signature.structured_outputs
    if len(inputs) != 1 or len(outputs) != 1:
        reason = f"it has {len(inputs)} inputs and {len(outputs)} outputs"
        raise UnsupportedError(Refusal(folder.name, "SavedModel", reason, "export it with one of each"))
    ((name, spec),) = inputs.items()
    samples = batching(spec.shape, input_shape)

    def call(x: Any) -> Any:
        return tf.nest.flatten(signature(**{name: tf.cast(x, spec.dtype)}))[0]

    model = convert(call, samples.shape, folder.name, [loaded])
    source = samples.source(lambda x: np.asarray(call(x)), model.graph.output.shape)
    return replace(model, source=source, origin="SavedModel")


def _unsafe_operators(meta: Any) -> Iterator[str]:
    """Every SavedModel can save itself. That is harmless as long as nothing else can call the part that does."""
    graph, saver = meta.graph_def, meta.saver_def.save_tensor_name.partition(":")[0]
    bodies = {function.signature.name: function.node_def for function in graph.library.function}
    others = [node for node in graph.node if node.name != saver]
    mentions = b"".join(part.SerializeToString() for part in (*others, meta.object_graph_def))
    mentions += b"".join(node.SerializeToString() for body in bodies.values() for node in body)
    entries = [meta.saver_def.restore_op_name, *(name for node in others for name in node.input)]
    entries += (output.name for signature in meta.signature_def.values() for output in signature.outputs.values())
    is_saver_idle = saver not in (
        entry.lstrip("^").partition(":")[0] for entry in entries
    ) and not meta.collection_def.keys() & {"saved_model_main_op", "legacy_init_op"}
    for name, body in {"": graph.node, **bodies}.items():
        for operator in {node.op for node in body} - _HARMLESS - bodies.keys():
            if operator in _SAVING and is_saver_idle and name.encode() not in mentions:
                continue
            definition = op_def_registry.get(operator)
            is_named_so = any(word in operator for word in _STATELESS_BUT_UNSAFE) and operator != "ShardedFilename"
            if not definition or definition.is_stateful or is_named_so:
                yield operator
