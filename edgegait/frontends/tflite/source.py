"""The file as given, run by its own runtimes."""

from contextlib import suppress

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgegait.errors import CheckError, InputError
from edgegait.frontends.tflite.file import Slot
from edgegait.frontends.tflite.reader import Reader, without_batch
from edgegait.runtimes import tflite as runtimes
from edgegait.runtimes.conventions import Encoding


def run(reader: Reader, encoding: Encoding | None, x: np.ndarray) -> np.ndarray:
    """An int8 file runs in TFLite Micro if it can, and any other in LiteRT."""
    (source,), (result,) = reader.file.inputs, reader.file.outputs
    x = np.asarray(x, np.float32)
    if encoding:
        x = np.rint(x * np.array(encoding.gain, np.float32) + np.array(encoding.offset, np.float32)).clip(-128, 127)
    elif source.quant:
        x = source.quant.quantize(x, source.dtype)
    return result.dequantize(_scores(reader, x.astype(source.dtype))).reshape(len(x), *without_batch(result.shape))


def _scores(reader: Reader, x: np.ndarray) -> np.ndarray:
    content = _with_float_weights(reader.file.content, reader.expanded)
    if runtimes.has_micro() and reader.suits_micro and any(value.quant for value in reader.values.values()):
        with suppress(CheckError):
            return runtimes.micro(content, x)[0]
    try:
        return runtimes.litert(content, x)[0]
    except CheckError as error:
        raise InputError(str(error)) from error


def _with_float_weights(content: bytes, weights: list[Slot]) -> bytes:
    """For a hybrid layer LiteRT would round the activations too, anew in each call, which no board does."""
    if not weights:
        return content
    model, builder = schema.ModelT.InitFromPackedBuf(content), flatbuffers.Builder()
    for slot in weights:
        assert slot.data is not None
        tensor = model.subgraphs[0].tensors[slot.index]
        tensor.type, tensor.quantization, tensor.buffer = schema.TensorType.FLOAT32, None, len(model.buffers)
        model.buffers.append(schema.BufferT(np.frombuffer(slot.dequantize(slot.data).tobytes(), np.uint8)))
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
