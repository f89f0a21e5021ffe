"""The child process of `runtimes.tflite`: reads a job from a file, and replaces it with the results."""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np


def micro(content: bytes, x: np.ndarray, tensors: tuple[int, ...], arena_bytes: int) -> Iterator[list[np.ndarray]]:
    from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

    config = InterpreterConfig.kPreserveAllTensors if tensors else InterpreterConfig.kAllocationRecording
    interpreter = Interpreter.from_bytes(content, arena_size=arena_bytes, intrepreter_config=config)
    for sample in x:
        interpreter.reset()
        interpreter.set_input(sample.reshape(interpreter.get_input_details(0)["shape"]), 0)
        interpreter.invoke()
        results = [interpreter.GetTensor(index, 0)["tensor_data"] for index in tensors] or [interpreter.get_output(0)]
        yield [result.copy() for result in results]
    if not tensors:
        interpreter.print_allocations()


def litert(content: bytes, x: np.ndarray, tensors: tuple[int, ...]) -> Iterator[list[np.ndarray]]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        experimental_preserve_all_tensors=bool(tensors),
    )
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
    for sample in x:
        interpreter.reset_all_variables()
        interpreter.set_tensor(source["index"], sample.reshape(source["shape"]))
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in tensors or (result["index"],)]


if __name__ == "__main__":
    job = Path(sys.argv[1])
    runtime, *arguments = pickle.loads(job.read_bytes())
    samples = globals()[runtime](*arguments)
    job.write_bytes(pickle.dumps([np.stack(values) for values in zip(*samples, strict=True)]))
