"""The ways that a PyTorch model is handed over, and what may not happen when it is opened."""

import argparse
import io
import shlex
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from edgegait import frontends
from edgegait.errors import InputError, UnsupportedError
from edgegait.frontends import pytorch
from edgegait.frontends.messages import quietly
from edgegait.frontends.onnx import to_model
from edgegait.spec import Spec
from tests.frontends.strangers import Net
from tests.frontends.support import assert_computes, samples, torch_outputs

SHAPE = (3, 10)
X = samples(SHAPE)
SOURCE = """
from dataclasses import dataclass
from torch import nn
from sizes import FILTERS

@dataclass
class Settings:
    kernel: "int" = 3

class Tiny(nn.Module):
    def __init__(self, classes=2):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(3, FILTERS, Settings().kernel), nn.BatchNorm1d(FILTERS)
        self.gru, self.fc = nn.GRU(FILTERS, 5, batch_first=True), nn.Linear(5, classes)

    def forward(self, x):
        return self.fc(self.gru(self.norm(self.conv(x)).relu().transpose(1, 2))[0][:, -1])
"""


class Trap:
    """Unpickling it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(scope="module")
def arch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my model")
    (folder / "sizes.py").write_text("FILTERS = 4")
    (folder / "tiny.py").write_text(SOURCE)
    return f"{folder / 'tiny.py'}:Tiny"


def built(arch, *arguments):
    with pytorch.checkpoints.architecture(arch) as (source, _):
        return source.Tiny(*arguments).eval()


@pytest.fixture(scope="module")
def module(arch):
    return built(arch)


@pytest.fixture(scope="module")
def archive(module):
    with quietly():
        program = torch.export.export(module, (torch.tensor(X),), dynamic_shapes=[{0: torch.export.Dim("n")}])
        torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


def saved(path, content, **options):
    torch.save(content, path, **options)
    return path


def prefixed(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("bare.pt", lambda m: m.state_dict(), {}),
        ("OLD.PTH", lambda m: m.state_dict(), {"_use_new_zipfile_serialization": False}),
        ("parallel.pkl", lambda m: prefixed("module.", m), {}),
        ("lightning.ckpt", lambda m: {"epoch": 3, "state_dict": prefixed("model._orig_mod.", m)}, {}),
        ("run.pth.tar", lambda m: {"w": m.state_dict(), "f1": np.float64(0.9), "args": argparse.Namespace(lr=1)}, {}),
    ],
)
def test_weights_with_their_class(tmp_path, module, arch, name, content, options):
    model = frontends.load(saved(tmp_path / name, content(module), **options), arch=arch, input_shape=SHAPE)
    assert_computes(model, X, torch_outputs(module, X))


def test_a_class_takes_literal_arguments(tmp_path, arch):
    module = built(arch, 7)
    path = saved(tmp_path / "seven.pt", module.state_dict())
    assert_computes(frontends.load(path, arch=f"{arch}(classes=7)", input_shape=SHAPE), X, torch_outputs(module, X))
    with pytest.raises(InputError, match=r"do not fit Tiny.*fc\.weight"):
        frontends.load(path, arch=arch, input_shape=SHAPE)


def test_a_bare_state_dict_is_told_the_command_that_works(tmp_path, module):
    path = saved(tmp_path / "my weights.pt", module.state_dict())
    with pytest.raises(InputError) as raised:
        frontends.load(path)
    assert shlex.split(str(raised.value).splitlines()[-1])[:5] == [
        "edgegait",
        "compile",
        str(path),
        "--arch",
        "model.py:Net",
    ]


@pytest.mark.parametrize(
    ("suffix", "shape", "message"),
    [("", None, "--input-shape"), ("", (10, 3), r"cannot run on a sample of shape \[10, 3\]"), ("y", SHAPE, "Tinyy")],
)
def test_a_missing_or_wrong_shape_or_class_is_named(tmp_path, module, arch, suffix, shape, message):
    with pytest.raises(InputError, match=message):
        frontends.load(saved(tmp_path / "w.pt", module.state_dict()), arch=arch + suffix, input_shape=shape)


def test_torchscript_needs_trust(tmp_path, module):
    with quietly():
        torch.jit.trace(module, torch.tensor(X)).save(path := tmp_path / "script.pt")
    with pytest.raises(InputError, match=r"TorchScript.*--trust"):
        frontends.load(path, input_shape=SHAPE)
    assert_computes(frontends.load(path, trust=True, input_shape=SHAPE), X, torch_outputs(module, X))


def test_a_pickled_module_needs_trust_and_its_class(tmp_path, arch):
    with pytorch.checkpoints.architecture(arch) as (source, _):
        module = source.Tiny().eval()
        path = saved(tmp_path / "whole.pt", module)
    with pytest.raises(InputError, match=r"tiny\.Tiny.*--trust"):
        frontends.load(path, input_shape=SHAPE)
    with pytest.raises(InputError, match="--arch"):
        frontends.load(path, trust=True, input_shape=SHAPE)
    assert_computes(frontends.load(path, trust=True, arch=arch, input_shape=SHAPE), X, torch_outputs(module, X))


def test_a_pickle_is_not_run(tmp_path):
    with pytest.raises(InputError, match="--trust"):
        frontends.load(saved(tmp_path / "trap.pt", {"weights": Trap(tmp_path / "sprung")}))
    assert not (tmp_path / "sprung").exists()


def test_an_exported_program_needs_nothing_more(tmp_path, module, archive):
    (path := tmp_path / "model.pt2").write_bytes(archive)
    assert_computes(frontends.load(path), X, torch_outputs(module, X))


def pickled(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("sample_inputs/model.pt", lambda _, mark: pickled((Trap(mark),))),
        ("weights_config.json", lambda text, _: text.replace(b'"use_pickle": false', b'"use_pickle": true')),
        (
            "model.json",
            lambda text, mark: text.replace(b"Symbol(", f"open({mark.as_posix()!r}, 'w') and Symbol(".encode()),
        ),
        ("model.json", lambda text, _: text.replace(b"torch.ops.aten.relu.default", b"torch.os.getcwd")),
        (
            "model.json",
            lambda text, _: text.replace(b'"forward_arg_names": ["x"]', b'"forward_arg_names": ["x=id(1)"]'),
        ),
    ],
)
def test_an_exported_program_that_holds_code_needs_trust(tmp_path, archive, member, change):
    with zipfile.ZipFile(io.BytesIO(archive)) as given, zipfile.ZipFile(path := tmp_path / "m.pt2", "w") as changed:
        for name in given.namelist():
            content = given.read(name)
            changed.writestr(name, change(content, tmp_path / "sprung") if name.endswith(member) else content)
    with pytest.raises(InputError, match="--trust"):
        frontends.load(path)
    assert not (tmp_path / "sprung").exists()


def test_a_bundle_brings_its_graph_and_spec(tmp_path, module):
    spec = Spec(model="tiny", labels=("a", "b"))
    exported = pytorch.export(module, SHAPE)
    content = pytorch.bundle(exported, module.state_dict(), to_model(exported).with_spec(**dict(spec)))
    (path := tmp_path / "b.pt").write_bytes(content)
    model = frontends.load(path)
    assert (model.spec, model.path) == (spec, path)
    assert_computes(model, X, torch_outputs(module, X))
    stored = torch.load(path, weights_only=True)
    with pytest.raises(InputError, match="later version"):
        frontends.load(saved(path, stored | {"edgegait": 3}))
    with pytest.raises(InputError, match="its model has changed"):
        frontends.load(saved(path, stored | {"onnx": stored["onnx"].flip(0)}))


def test_a_module_in_training_is_imported_as_it_evaluates_and_left_as_it_was():
    module = nn.Sequential(nn.Conv1d(3, 2, 3), nn.BatchNorm1d(2).eval(), nn.Dropout(), nn.BatchNorm1d(2))
    model = frontends.load(module, input_shape=SHAPE)
    model.source(X)
    assert [part.training for part in module] == [True, False, True, True]
    assert module[3].num_batches_tracked == 0
    assert_computes(model, X, torch_outputs(module.eval(), X))


def test_a_module_that_keeps_its_state_is_refused():
    def forward(m, x):
        steps, m.state = m.gru(x, m.state)
        return steps[:, -1]

    with pytest.raises(UnsupportedError, match="state between calls"):
        frontends.load(Net(forward, gru=nn.GRU(10, 2, batch_first=True), state=None), input_shape=SHAPE)


def test_an_exported_program_that_keeps_its_state_is_refused():
    module = Net(lambda m, x: m.state.copy_(torch.tanh(x + m.state)) * 2)
    module.register_buffer("state", torch.zeros(1, *SHAPE))
    with pytest.raises(UnsupportedError, match="state between calls"):
        frontends.load(torch.export.export(module, (torch.zeros(1, *SHAPE),)))


def test_a_branch_on_values_is_refused_and_not_frozen(capfd):
    with pytest.raises(UnsupportedError, match="cannot export"):
        frontends.load(Net(lambda m, x: x * 0 if x.max() > 100 else x + 1), input_shape=SHAPE)
    assert capfd.readouterr() == ("", "")


def test_every_unsupported_layer_is_named_in_one_run():
    module = Net(lambda m, x: m.fc(x.tan()).atan(), fc=nn.Linear(10, 2))
    with pytest.raises(UnsupportedError) as raised:
        frontends.load(module, input_shape=SHAPE)
    assert [refusal.operator for refusal in raised.value.refusals] == ["Tan", "Atan"]


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_weights_that_are_not_finite_are_named(value):
    module = nn.Sequential(nn.Linear(10, 4), nn.Linear(4, 2))
    module[1].weight.data[0, 0] = value
    with pytest.raises(InputError, match=r"1\.weight has NaN or infinite"):
        frontends.load(module, input_shape=SHAPE)
