"""Strangers' models, against PyTorch's own results."""

import pytest
import torch

from edgegait import frontends
from edgegait.errors import UnsupportedError
from edgegait.frontends import onnx
from edgegait.frontends.messages import quietly
from edgegait.passes import optimize
from tests.frontends import strangers
from tests.frontends.support import assert_computes, exported, samples, titles, torch_outputs

MOVE_VALUES = {"autoencoder", "other_norms", "shuffled"}  # These really need a transpose.
TRACEABLE = [name for name in strangers.MODELS if name != "uneven_adaptive_pool"]
LAYERS = {
    "cnn_lstm": "Add Multiply Lstm Lstm Conv MaxPool Mean Concat Dense",
    "square_flatten": "Transpose Conv Dense",
    "norm_after_relu": "Transpose Conv AveragePool Conv Dense",
    "temporal_block": "Transpose Slice Conv Conv Slice Add Dense",
    "final_state": "Lstm Lstm Dense",
    "both_final_states": "Gru Gru Concat Gru Gru Concat Dense",
    "viewed_states": "Gru Gru Concat Gru Gru Concat Dense",
    "bidirectional_last_step": "Lstm Slice Lstm Concat Clamp Dense",
    "deep_conv_lstm": "Conv Lstm Dense",
    "patches": "Transpose Conv Add LayerNorm Dense Gelu Mean UnitLength",
    "spelled_out": "Dense LayerNorm Gelu Dense HardSwish Dense Gelu",
    "regressor": "Multiply Add Dense Dense",
}


def check(name, imported):
    """`imported(module, sample shape, batch axis)` gives the model."""
    (module, shape), batch_axis = strangers.build(name), int(name == "time_major")
    x = samples(shape)
    graph = assert_computes(imported(module, shape, batch_axis), x, torch_outputs(module, x, batch_axis))
    assert name in MOVE_VALUES or "Transpose" not in titles(graph)[1:]
    if name in LAYERS:
        assert " ".join(title for title in titles(graph) if title != "Reshape") == LAYERS[name]
    return graph


def batch_of(size, shape, axis):
    return (*shape[:axis], size, *shape[axis:])


@pytest.mark.parametrize("name", strangers.MODELS)
def test_a_live_module(name, capfd):
    graph = check(name, lambda module, shape, _: frontends.load(module, input_shape=shape))
    assert capfd.readouterr().out == ""  # --json needs standard output to itself.
    assert titles(optimize(graph)) == titles(graph)


@pytest.mark.parametrize("name", TRACEABLE)
@pytest.mark.parametrize(("opset", "batch"), [(11, "any"), (17, 4)])
def test_a_traced_file_with_any_or_a_fixed_batch(name, opset, batch):
    def imported(module, shape, axis):
        axes = {"x": {axis: "n"}} if batch == "any" else None
        content = exported(module, batch_of(1 if axes else batch, shape, axis), opset_version=opset, dynamic_axes=axes)
        return onnx.to_model(content)

    if (name, batch) == ("assigned_in_place", 4):  # Its indices list every sample.
        with pytest.raises(UnsupportedError, match="export it with a batch of 1"):
            check(name, imported)
    else:
        check(name, imported)


@pytest.mark.parametrize(("name", "batch"), [("cnn_lstm", 1), ("squeeze_excite", 4), ("autoencoder", "any")])
def test_a_file_from_the_dynamo_exporter(name, batch):
    def imported(module, shape, axis):
        example, axes = torch.zeros(2 if batch == "any" else batch, *shape), [{0: "n"}] if batch == "any" else None
        with quietly():
            program = torch.onnx.export(module, (example,), dynamo=True, dynamic_shapes=axes)
        return onnx.to_model(program.model_proto.SerializeToString())

    graph = check(name, imported)
    assert name != "cnn_lstm" or {"lstm", "cnn.0", "fc"} <= {node.name for node in graph.nodes}


def test_layers_are_named_as_in_the_state_dict_and_the_last_lstm_keeps_one_step():
    module, shape = strangers.build("cnn_lstm")
    layers = {node.name: node for node in optimize(frontends.load(module, input_shape=shape).graph).nodes}
    assert {"lstm", "lstm_1", "cnn.0", "cnn.3", "fc"} <= layers.keys()
    assert (layers["lstm"].output.shape, layers["lstm_1"].output.shape) == ((20, 7), (7,))


class Projected(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(3, 6, batch_first=True, proj_size=2)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_lstm_with_a_projection(is_saved, tmp_path):
    module, x = Projected().eval(), samples((3, 3))
    torch.export.save(torch.export.export(module, (torch.zeros(1, 3, 3),)), tmp_path / "m.pt2")
    model = frontends.load(tmp_path / "m.pt2") if is_saved else frontends.load(module, input_shape=(3, 3))
    assert_computes(model, x, torch_outputs(module, x, 0))
