"""Each refusal's advice, followed: a model is refused with it, and the model that it asks for compiles.

The tables in `advice/` hold the cases, each under a pattern for its message. A case is given the way to go: 0 for the
refused model, 1 for the advice followed and, where the pattern quotes an "or", 2 for the other choice. It returns the
model, perhaps with options. Where advice needs other software, such as Keras 2, Vela or an upgrade, a case writes the
file that this would give.
"""

import inspect
import re
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from edgegait import frontends
from edgegait.backends import c
from edgegait.errors import EdgegaitError, InputError
from edgegait.frontends.messages import quietly
from edgegait.ir import evaluate
from edgegait.passes import optimize
from tests.frontends import test_tflite_converter as converter
from tests.frontends.advice.in_source import advice_in, all_advice
from tests.frontends.support import samples

FAMILIES = "onnx", "pytorch", "keras", "tflite", "estimators"
TABLES = [pytest.importorskip(f"tests.frontends.advice.of_{name}", exc_type=ImportError) for name in FAMILIES]
CASES = {pattern: case for table in TABLES for pattern, case in table.CASES.items()}
NOTES = ["Give a category by its code"]  # For the report of a model that compiles.


def written(name, content):
    Path(name).write_bytes(content)
    return name


def loaded(case, way):
    torch.manual_seed(0)
    with quietly():
        made = case(way)
    source, options = made if isinstance(made, tuple) else (made, {})
    if isinstance(source, onnx.ModelProto):
        source = written("m.onnx", source.SerializeToString())
    elif isinstance(source, bytes):
        source = written("m.tflite", source)
    return frontends.load(source, **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pattern", CASES)
def test_following_advice_gives_a_model_that_compiles(pattern, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(EdgegaitError, match=pattern):
        loaded(CASES[pattern], 0)
    for way in (1, 2) if " or " in pattern else (1,):
        model = loaded(CASES[pattern], way)
        x = abs(samples(model.graph.zeros().shape[1:])) % 2  # Some inputs are indices.
        graph, tolerance = optimize(model.graph), 1e-4 if model.source_rounds_alike else 0.05
        np.testing.assert_allclose(evaluate(graph, x).ravel(), model.source(x).ravel(), 1e-4, tolerance)
        assert not c.refusals(graph)


def test_the_extra_that_is_named_brings_tensorflow(tmp_path, monkeypatch):
    monkeypatch.setattr("edgegait.frontends.keras.find_spec", lambda name: None)
    (tmp_path / "m.keras").write_text("model")
    with pytest.raises(InputError, match="needs TensorFlow: pip install") as raised:
        frontends.load(tmp_path / "m.keras")
    extras = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert any(each.startswith("tensorflow") for each in extras[re.search(r"edgegait\[(\w+)\]", str(raised.value))[1]])


# These tests follow theirs beside what else they check.
ELSEWHERE = {
    "needs TensorFlow: pip install": test_the_extra_that_is_named_brings_tensorflow,
    "open size; convert the model with a batch size of 1": converter.test_keras_3_loops_become_recurrent_layers,
    "give the loop a fixed number of turns": converter.test_following_the_advice_of_a_refusal_gives_the_same_function,
    "no such operator; build that layer": converter.test_following_the_advice_of_a_refusal_gives_the_same_function,
    "choose the new state with tf": converter.test_state_that_a_branch_changes_is_refused_until_where_chooses_it,
    "convert it with a fixed one": converter.test_an_open_length_is_refused_until_it_is_fixed,
}


def unfollowed(advice):
    """A pattern that fits several places counts for none of them."""
    fits = ([text for text in advice if re.search(pattern, text)] for pattern in (*CASES, *ELSEWHERE, *NOTES))
    return advice - {texts[0] for texts in fits if len(texts) == 1}


def test_all_advice_is_followed():
    assert all(pattern in inspect.getsource(test) for pattern, test in ELSEWHERE.items())
    assert not unfollowed(all_advice())


@pytest.mark.parametrize(
    "source",
    [
        'raise Refused("it is odd", "straighten it")',
        'raise UnsupportedError(Refusal(name, "Input", reason, "straighten it"))',
        'raise InputError(f"{path} is odd; save it once more")',
        'raise InputError(f"{path} is odd, {NEEDS_TRUST}")\nNEEDS_TRUST = "so. If you trust its author, pass --trust"',
        'def problems():\n    yield "it is odd", "straighten it"',
        'remedy = "straighten it"\ndef f():\n    raise Refused("it is odd", remedy)',
    ],
)
def test_new_advice_is_noticed(source):
    assert len(unfollowed(advice_in(source))) == 1
