"""The walk over a Keras model. It carries on past a refused layer, so that one run names every problem."""

import inspect
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import keras

from edgegait.errors import EdgegaitError, InputError, Refusal, Refused, UnsupportedError
from edgegait.frontends import boundary
from edgegait.frontends.batching import Input
from edgegait.frontends.emitter import Emitter
from edgegait.frontends.keras import runtime, saved_model
from edgegait.frontends.keras.registry import KerasLayer, rules
from edgegait.frontends.keras.tf_functions import TFOpLambda
from edgegait.frontends.messages import BUILD_IT, NEEDS_SHAPE, summary
from edgegait.frontends.request import Ports, Request
from edgegait.ir import Builder, Tensor, verify
from edgegait.model import Model
from edgegait.ops.arithmetic import Maximum

_CHANGED_BY_MASKS = ("Multiply", "Maximum", "Minimum", "Softmax")


def to_model(model: keras.Model, request: Request) -> Model:
    own, dtypes = _ports(model, request)
    is_stateful = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    open_inputs = [name for name, sizes in own.inputs.items() if sizes is None or None in sizes[1:]]
    request = request.resolved(own, open_inputs, is_stateful)
    inputs = [_input(model, name, dtype, own, request) for name, dtype in zip(own.inputs, dtypes, strict=True)]
    keeps_names, walk = len(own.inputs) > 1 or request.changes_ports, _Walk(request.keep_state)
    keeps_names |= len(own.outputs) > 1
    tensors = [each.add_to(walk.builder, each.name if keeps_names else "input") for each in inputs]
    results = keras.tree.flatten(walk.call(model, runtime.packed(model, tensors)))
    if walk.refusals:
        raise UnsupportedError(*walk.refusals)
    outputs, emit = [], Emitter(walk.builder, "output")
    for y in results:
        outputs.append(emit.reshape(emit.cast(y, "float32"), (y.shape[1:] if y.shape[0] == 1 else y.shape) or (1,)))
    graph = verify(walk.builder.finish(*outputs, names=list(own.outputs) if keeps_names else ()))
    if not own.outputs:  # Only now does a subclassed model show them.
        find = partial(boundary.ports_of(graph).find, "--state", side="output")
        request = replace(request, state={name: find(word) for name, word in request.state.items()})
    return boundary.settle(Model(graph, runtime.source(model, inputs, graph, walk.kept_layers), "Keras"), request)


def _ports(model: keras.Model, request: Request) -> tuple[Ports, list[str]]:
    """With each input's type. The keys of a dict are names, and otherwise those of the layers are."""
    if not getattr(model, "inputs", None):
        count = max(len(request.unnamed_shapes), 1)
        names = [f"input{number}" for number in range(count)] if count > 1 else ["input"]
        return Ports(dict.fromkeys(names), {}), ["float32"] * count
    sides = []
    for side in ("inputs", "outputs"):
        tensors, structure = getattr(model, side), getattr(model, f"_{side}_struct", None)
        names = [tensor._keras_history.operation.name for tensor in tensors]
        if isinstance(structure, dict) and len(structure) == len(tensors):
            names = sorted(structure)
        names = [f"{name}_{names[:at].count(name)}" if names.count(name) > 1 else name for at, name in enumerate(names)]
        sides.append({name: tensor.shape for name, tensor in zip(names, tensors, strict=True)})
    return Ports(*sides), [tensor.dtype for tensor in model.inputs]


def _input(model: keras.Model, name: str, dtype: str, own: Ports, request: Request) -> Input:
    declared, given = own.inputs[name], request.shapes.get(name)
    if declared is None and not given:
        raise InputError(f"{model.name} does not state its input, so {NEEDS_SHAPE}")
    if dtype == "string":
        raise UnsupportedError(Refusal(name, "Input", "it is text", "save the model from after its text layers"))
    return saved_model.batched(name, declared or (1, *(given or ())), dtype, given)


class _Walk:
    """Tensors have Keras's shapes, with a batch of 1."""

    def __init__(self, keep_state: bool) -> None:
        self.builder, self.keep_state = Builder(), keep_state
        self.refusals: list[Refusal] = []
        self.kept_layers: list[Any] = []
        self.masks: dict[Tensor, Tensor] = {}

    def call(self, operation: Any, *arguments: Any, **options: Any) -> Any:
        if _only_spells_a_mask(operation):
            return _stand_in(operation, arguments, options)
        try:
            if options.pop("training", None):
                raise Refused("it is called with training=True", "call it without")
            return self._convert(operation, *arguments, **options)
        except Refused as problem:
            self.refusals.append(Refusal(operation.name, type(operation).__name__, *problem.args))
        except UnsupportedError as error:
            self.refusals += (Refusal(operation.name, r.operator, r.reason, r.remedy) for r in error.refusals)
        except EdgegaitError:
            raise
        except Exception as error:  # Rules take shapes as they come, so a layer that does not fit fails there.
            raise InputError(f"{operation.name} cannot take its input: {summary(error)}") from error
        options.pop("mask", None)
        return _stand_in(operation, arguments, options)

    def _convert(self, operation: Any, *arguments: Any, **options: Any) -> Any:
        kind, layer = type(operation), KerasLayer(self, operation.name)
        if kind is keras.Sequential:
            return reduce(lambda x, part: self.call(part, x), operation.layers, *arguments)
        if isinstance(operation, keras.Function):
            inputs = keras.tree.flatten(arguments)
            return operation._run_through_graph(inputs, lambda inner: partial(self.call, inner))
        if kind is TFOpLambda:
            symbols = [keras.KerasTensor(x.shape) for x in arguments[0]]
            return self.call(keras.Function(symbols, operation.call(symbols)), arguments[0])
        is_built_in = kind.__module__.startswith("keras.")
        if is_built_in and kind.__name__ in rules():
            return self._by_rule(layer, operation, arguments, options)
        if is_built_in and kind.__name__ != "Lambda":
            raise Refused("edgegait has no such layer", BUILD_IT)
        if any(x in self.masks for x in keras.tree.flatten(arguments) if isinstance(x, Tensor)):
            raise Refused("it is the user's own code, and its input has a mask", "put it before the Masking layer")
        return _traced(layer, operation, arguments)

    def _by_rule(self, layer: KerasLayer, operation: Any, arguments: Any, options: dict[str, Any]) -> Any:
        name, function = type(operation).__name__, rules()[type(operation).__name__]
        is_float = "float32" in str(getattr(operation, "compute_dtype", "float32"))
        if not is_float or getattr(operation, "quantization_mode", None):
            raise Refused(f"it computes in {operation.dtype_policy.name}", "save it with the float32 policy")
        tensors = [x for x in keras.tree.flatten(arguments[0]) if isinstance(x, Tensor)]
        masks, is_layer = [self.masks.get(x) for x in tensors], isinstance(operation, keras.Layer)
        if is_layer and any(masks) and name in _CHANGED_BY_MASKS:
            raise Refused("a mask changes what it computes", "move it after the last layer that needs the mask")
        if options.pop("mask", None) is not None and not any(masks):
            raise Refused("it is given a mask of the model's own", "make the mask with Masking, or mask_zero=True")
        if "mask" in inspect.signature(function).parameters and getattr(operation, "_call_has_mask_arg", False):
            options["mask"] = masks[0]
        as_floats = partial(
            keras.tree.map_structure, lambda x: layer.cast(x, "float32") if isinstance(x, Tensor) else x
        )
        result = function(layer, operation, *as_floats(arguments), **options)
        if is_layer and operation.supports_masking and masks and all(masks) and isinstance(result, Tensor):
            mask = reduce(partial(layer.binary, Maximum()), dict.fromkeys(filter(None, masks)))
            if result.shape[:-1] == mask.shape and name != "GlobalAveragePooling1D":
                self.masks.setdefault(result, mask)
        return result


def _only_spells_a_mask(operation: Any) -> bool:
    """Keras writes out how it computes masks, beside the layers that make them. Here the rules pass them on."""
    if isinstance(operation, keras.Layer | keras.Function):
        return False
    readers = [(node.operation, node.arguments) for node in operation._outbound_nodes]
    is_read_as_data = any(
        isinstance(reader, keras.Layer) and any(x._keras_history.operation is operation for x in _tensors(given.args))
        for reader, given in readers
    )
    inner = (reader for reader, _ in readers if not isinstance(reader, keras.Layer))
    return operation.output.dtype == "bool" and not is_read_as_data and all(map(_only_spells_a_mask, inner))


def _tensors(arguments: Any) -> list[Any]:
    return [x for x in keras.tree.flatten(arguments) if isinstance(x, keras.KerasTensor)]


def _traced(layer: KerasLayer, operation: Any, arguments: Any) -> Any:
    """A layer of the user's own code, whose steps only TensorFlow can tell."""
    tensors = [layer.cast(x, "float32") for x in keras.tree.flatten(arguments)]

    def run(*values: Any) -> Any:
        return operation(*keras.tree.pack_sequence_as(arguments, values))

    results = run(*(keras.ops.zeros(x.shape) for x in tensors))
    inputs = [Input(x.shape, 0, f"input{number}") for number, x in enumerate(tensors)]
    names = [f"output{number}" for number in range(len(keras.tree.flatten(results)))]
    graph = saved_model.convert(lambda *values: keras.tree.flatten(run(*values)), inputs, names, layer.name, []).graph
    copies = {port: layer.reshape(x, port.shape) for port, x in zip(graph.inputs, tensors, strict=True)}
    for node in graph.nodes:
        copies[node.output] = layer.add(node.op, *(copies.get(tensor, tensor) for tensor in node.inputs))
    outputs = zip(graph.outputs, keras.tree.flatten(results), strict=True)
    return keras.tree.pack_sequence_as(results, [layer.reshape(copies[port], y.shape) for port, y in outputs])


def _stand_in(operation: Any, arguments: Any, options: Any) -> Any:
    """Tensors of the shapes that a refused layer gives, so that later layers are examined too."""
    arguments, options = keras.tree.map_structure(
        lambda value: keras.KerasTensor(value.shape) if isinstance(value, Tensor) else value, (arguments, options)
    )
    specs = operation.compute_output_spec(*arguments, **options)
    return keras.tree.map_structure(lambda spec: Tensor(operation.name, tuple(n or 1 for n in spec.shape)), specs)
