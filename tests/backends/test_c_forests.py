"""Both kernels for forests, in every layout. The NumPy form, which walks child links, is the reference."""

from functools import partial

import numpy as np
import pytest
from sklearn import ensemble

from edgegait.backends.c import kernel
from edgegait.backends.c.kernels.trees import _stream
from edgegait.backends.c.kernels.trees import forest as large_forest
from edgegait.compress.classical.trees import _in_bytes
from edgegait.ir import Builder, constant, evaluate
from edgegait.model import Model
from edgegait.ops.movement import Select
from edgegait.ops.svm_knn import Levels
from edgegait.ops.trees import Forest, Trees
from tests.backends.test_c_classical import packed, run

LEAVES = {
    "votes": lambda rng: np.eye(rng.choice([2, 3, 4, 31, 32]), dtype=np.uint8),
    "probabilities": lambda rng: (rng.integers(32, size=(300, 24)) * (rng.random((300, 24)) < 0.15)).astype(np.uint8),
    "dense rows": lambda rng: rng.integers(256, size=(40, 3)).astype(np.uint8),
    "scattered values": lambda rng: np.append(rng.integers(-32767, 32768, 900), [-32767, 32767]).astype("i2")[:, None],
    "few values": lambda rng: rng.integers(-32767, 32768, (5, 1)).astype(np.int16),
}
SHAPES = [(0, (1, 1)), (1, (1, 1)), (30, (99, 1)), (30, (1, 99)), (21, (9, 9)), (400, (1, 1)), (300, (5, 5))]


def random_trees(rng, features, bits, leaves, shapes=SHAPES):
    """Bare leaves, chains to either side, and bushy trees."""
    children = []

    def grow(splits, lean):
        if not splits:
            return ~rng.integers(len(leaves))
        own, first = len(children), rng.binomial(splits - 1, rng.beta(*lean))
        children.append(None)
        children[own] = grow(first, lean), grow(splits - 1 - first, lean)
        return own

    roots = [grow(*shapes[index]) for index in rng.permutation(len(shapes))]
    count, half = len(children), 2 ** (bits - 1)
    splits = rng.integers(features, size=count), rng.integers(-half, half - 1, count).astype(np.int16)
    links = np.array(children, np.int32), np.array(roots, np.int32)
    return Trees(splits[0].astype(np.int32), splits[1], np.zeros(count, np.uint8), *links, leaves, 0.0 * leaves[0])


def random_forest(builder, rng, bits, leaves):
    features = builder.input.size
    origin, gain = constant("origin", np.zeros(features)), constant("gain", np.ones(features))
    levels = builder.add(Levels(bits), builder.input, origin, gain)
    trees = random_trees(rng, features, bits, LEAVES[leaves](rng))
    return builder.add(Forest(1.0), levels, *map(constant, trees._fields, trees))


@pytest.mark.parametrize("leaves", LEAVES)
@pytest.mark.parametrize(("features", "bits"), [(1, 4), (13, 9), (210, 16), (20_000, 11)])
def test_every_layout_reaches_the_same_leaves(leaves, features, bits):
    rng, builder = np.random.default_rng([features, len(leaves)]), Builder((features,))
    graph = builder.finish(random_forest(builder, rng, bits, leaves))
    x = rng.integers(2**bits, size=(150, features)).astype(np.float32)
    scores = run(Model(graph, partial(evaluate, graph), "test"), x, emulated=60 if features < 1000 else 3)[0]
    np.testing.assert_array_equal(scores, evaluate(graph, x))


@pytest.mark.parametrize("leaves", LEAVES)
@pytest.mark.parametrize(("parts", "in_bytes"), [(1, False), (3, True)])
def test_small_trees_reach_the_same_leaves(leaves, parts, in_bytes, monkeypatch):
    rng, builder = np.random.default_rng([parts, len(leaves)]), Builder((256,))
    shapes = [(0, (1, 1)), (0, (1, 1)), (1, (1, 1)), (255, (999, 1)), (255, (1, 999)), (90, (5, 5))]
    trees = random_trees(rng, 256, 16, LEAVES[leaves](rng), shapes)
    trees = trees._replace(bias=rng.normal(size=parts * trees.bias.size).round())
    trees = _in_bytes(trees) if in_bytes and trees.leaves.dtype == np.int16 else trees
    levels = builder.add(Levels(16), builder.input, constant("origin", np.zeros(256)), constant("gain", np.ones(256)))
    graph = builder.finish(builder.add(Forest(1.0), levels, *map(constant, trees._fields, trees)))
    monkeypatch.setattr(kernel, "_PROVIDERS", [entry for entry in all_providers() if entry[1] is not large_forest])
    x = rng.integers(2**16, size=(150, 256)).astype(np.float32)
    np.testing.assert_array_equal(run(Model(graph, None, "test"), x, emulated=30)[0], evaluate(graph, x))


@pytest.mark.parametrize("columns", [None, "distinct", "repeated"])
@pytest.mark.parametrize(("bits", "leaves"), [(9, "votes"), (16, "probabilities"), (32, "dense rows")])
def test_a_few_trees_read_the_callers_features_in_one_step(bits, leaves, columns):
    rng, builder = np.random.default_rng(bits), Builder((200,))
    chosen = tuple(rng.choice(200, 150, replace=columns == "repeated").tolist())
    x = builder.add(Select(0, chosen), builder.input) if columns else builder.input
    table = np.eye(24, dtype=np.uint8) if leaves == "votes" else LEAVES[leaves](rng)
    trees = random_trees(rng, x.size, min(bits, 16), table, [(0, (1, 1)), (30, (9, 9)), (300, (5, 5))])
    if bits == 32:
        trees = trees._replace(thresholds=np.float32(trees.thresholds / 2**16))
    else:
        origin, gain = rng.uniform(-0.6, -0.4, x.size), rng.uniform(0.8, 1.2, x.size) * 2**bits
        x = builder.add(Levels(bits), x, constant("origin", origin), constant("gain", gain))
    graph = builder.finish(builder.add(Forest(0.3), x, *map(constant, trees._fields, trees)))
    x = rng.normal(0, 0.4, (100, 200)).astype(np.float32)
    x = np.where(rng.random(x.shape) < 0.2, rng.choice(np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30]), x.shape), x)
    scores, _, measured = run(Model(graph, None, "test"), x, emulated=40)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(scores, evaluate(graph, x))
    assert len(measured.steps) == 1 + (columns == "repeated" and bits < 32)  # A column has room for only one scale.


def all_providers():
    kernel.candidates(())
    return kernel._PROVIDERS


@pytest.mark.parametrize(
    ("forest", "classes", "most_bytes"),
    [
        (ensemble.RandomForestClassifier(10, random_state=0), 2, 2.4),
        (ensemble.RandomForestClassifier(10, random_state=0), 24, 3.4),
        (ensemble.RandomForestClassifier(10, max_depth=7, random_state=0), 24, 4.4),
        (ensemble.RandomForestRegressor(10, max_depth=9, random_state=0), 5000, 5.5),
    ],
)
def test_thresholds_take_the_bits_that_a_split_has_to_spare(forest, classes, most_bytes):
    x = np.random.default_rng(0).random((2000, 6), np.float32)
    *_, levels, node = packed(forest.fit(x, (x.mean(1) * 2 % 1 * classes).astype(int))).graph.nodes
    stream = _stream(node)
    assert levels.op.bits == min(stream.split.fields["threshold"].bits, 16)
    assert stream.size_bytes < most_bytes * len(stream.trees.features)
