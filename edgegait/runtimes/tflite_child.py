"""The child process of `runtimes.tflite`: it answers each job on its standard input, and ends at a failure."""

import os
import pickle
from collections.abc import Iterator

import flatbuffers
import numpy as np

Arrays = list[np.ndarray]


def micro(content: bytes, inputs: Arrays, tensors: tuple[int, ...], steps: int, arena_bytes: int) -> Iterator[Arrays]:
    from tflite_micro.python.tflite_micro.runtime import Interpreter, convert_bytearray_to_object

    model = convert_bytearray_to_object(content)
    if tensors:  # They become outputs, since the interpreter's own way to keep tensors stops at 1024.
        model.subgraphs[0].outputs, builder = tensors, flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        content = bytes(builder.Output())
    for number, sample in enumerate(zip(*inputs, strict=True)):
        if number % steps == 0:
            if number == 0 or len(model.subgraphs) > 1:  # A reset does not initialise resource variables again.
                interpreter = Interpreter.from_bytes(content, arena_size=arena_bytes)
            interpreter.reset()
        for position, values in enumerate(sample):
            interpreter.set_input(np.reshape(values, interpreter.get_input_details(position)["shape"]), position)
        interpreter.invoke()
        yield [interpreter.get_output(position).copy() for position in range(len(model.subgraphs[0].outputs))]


def litert(content: bytes, inputs: Arrays, tensors: tuple[int, ...], steps: int) -> Iterator[Arrays]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
    from ai_edge_litert.schema_py_generated import Model

    has_subgraphs = Model.GetRootAs(content).SubgraphsLength() > 1
    for number, sample in enumerate(zip(*inputs, strict=True)):
        if number % steps == 0:
            if number == 0 or has_subgraphs:
                interpreter = Interpreter(
                    model_content=content,
                    experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
                    experimental_preserve_all_tensors=bool(tensors),
                )
                interpreter.allocate_tensors()
                sources, results = interpreter.get_input_details(), interpreter.get_output_details()
            interpreter.reset_all_variables()
        for source, values in zip(sources, sample, strict=True):
            interpreter.set_tensor(source["index"], np.reshape(values, source["shape"]))
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in tensors or [result["index"] for result in results]]


def main() -> None:
    # A copy of the pipe stays open until the process has ended, so the log is complete when the parent reads it.
    jobs, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb", closefd=False)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The runtimes may print.
    while jobs.peek(1):
        log, runtime, *arguments = pickle.load(jobs)
        with log.open("wb") as file:
            os.dup2(file.fileno(), 2)
        samples = globals()[runtime](*arguments)
        results = [np.stack(values) for values in zip(*samples, strict=True)]
        os.dup2(1, 2)  # Windows cannot delete an open file.
        pickle.dump(results, answers)
        answers.flush()


if __name__ == "__main__":
    main()
