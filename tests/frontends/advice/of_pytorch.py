"""PyTorch modules and their files."""

import io
import json
import zipfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import torch
from torch import nn
from torch._export.serde import schema, serialize

from edgegait.frontends import pytorch
from edgegait.frontends.onnx import to_model
from tests.frontends.strangers import Net

SHAPE = {"input_shape": 3}
SOURCE = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, inputs, classes):
        super().__init__(inputs, classes)
"""


class Summing(nn.Module):
    def forward(self, x, total):
        return (total + x) * 2, total + x


class Recurring(nn.GRUCell):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, x, state):
        return (new := super().forward(x, state)), new * 2


def hiding(m, x):
    m.total = m.total + x
    return m.total * 2


def saved(content):
    torch.save(content, "m.pt")
    return "m.pt"


def with_class(content, arch="model.py:Net(3, classes=2)", **options):
    Path("model.py").write_text(SOURCE)
    return saved(content), SHAPE | {"arch": arch} | options


def weights():
    return nn.Linear(3, 2).state_dict()


def own_class(way):
    Path("model.py").write_text(SOURCE)
    with pytorch.checkpoints.architecture("model.py:Net") as (source, _):
        return saved(source.Net(3, 2)), SHAPE | {"trust": True, "arch": "model.py:Net" if way else None}


def scripted():
    torch.jit.script(nn.Linear(3, 2)).save("m.pt")
    return "m.pt"


def from_a_later_version(way):
    content = pytorch.export(module := nn.Linear(3, 2), (3,))
    bundle = torch.load(io.BytesIO(pytorch.bundle(content, module.state_dict(), to_model(content))))
    return saved(bundle | {"edgegait": pytorch.BUNDLE_VERSION + (not way)})  # The file changes, as edgegait cannot.


@cache
def program():
    return torch.export.export(nn.Linear(3, 2, bias=False), (torch.zeros(1, 3),))


def pickled(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


def archive(way, **changes):
    """Each change is for the members whose names hold its own."""
    torch.export.save(program(), file := io.BytesIO())
    with zipfile.ZipFile(file) as given, zipfile.ZipFile("m.pt2", "w") as changed:
        for name in given.namelist():
            change = next((change for part, change in changes.items() if part in name), bytes)
            changed.writestr(name, change(given.read(name)))
    return "m.pt2", {"trust": bool(way)}


def older_archive(way):
    with zipfile.ZipFile("m.pt2", "w") as file:
        file.writestr("version", ".".join(map(str, schema.SCHEMA_VERSION)))
        for name, content in vars(serialize.serialize(program())).items():
            file.writestr(f"serialized_{name}.{'json' if name == 'exported_program' else 'pt'}", content)
    return "m.pt2", {"trust": bool(way)}


CASES = {
    "make the state an argument and a result": lambda way: (
        (Summing(), {"state": "total=output1", "input_shape": [(3,), (3,)]}) if way else (Net(hiding, total=0), SHAPE)
    ),
    "choose with torch.where": lambda way: (
        Net(lambda m, x: torch.where(x.sum() > 0, x, -x) if way else x if x.sum() > 0 else -x),
        SHAPE,
    ),
    "a PyTorch module does not state its input": lambda way: (nn.Linear(3, 2), SHAPE if way else {}),
    "without a batch axis": lambda way: (nn.Conv1d(3, 2, 2), {"input_shape": (3, 5) if way else (1, 5, 3)}),
    "--state joins ports of one shape": lambda way: (
        Recurring(),
        {"state": "state=output0", "input_shape": [(3,), (2 if way else 4,)]},
    ),
    "upgrade to open it": from_a_later_version,
    "TorchScript program, .* pass --trust": lambda way: (scripted(), SHAPE | {"trust": bool(way)}),
    "a pickle that uses .* pass --trust": lambda way: (saved(nn.Linear(3, 2)), SHAPE | {"trust": bool(way)}),
    "pass the file that defines it": own_class,
    "Name the class, and one sample's shape": lambda way: with_class(weights()) if way else saved(weights()),
    "must name a Python file": lambda way: with_class(weights()) if way else with_class(weights(), "Net"),
    "Arguments are given as in": lambda way: with_class(weights()) if way else with_class(weights(), "model.py:Net"),
    "save the one to compile": lambda way: with_class(weights() if way else {"a": weights(), "b": weights()}),
    "pickled weights, .* pass --trust": lambda way: archive(
        way,
        weights_config=lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true'),
        weight_0=lambda _: pickled(program().state_dict["weight"]),
    ),
    "more than standard operators .* pass --trust": lambda way: archive(
        way, **{"model.json": lambda text: json.dumps(json.loads(text) | {"torch_version": "2 (own build)"})}
    ),
    "example input is a pickle, .* pass --trust": lambda way: archive(
        way, sample_inputs=lambda _: pickled(((torch.zeros(1, 3),), defaultdict(list)))
    ),
    "older form .* pass --trust": older_archive,
}
