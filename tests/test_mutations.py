"""A quick sample of the damaged files that benchmarks/mutations.py tries."""

import re
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
import skops.io
from ai_edge_litert.schema_py_generated import ModelT
from sklearn.tree import DecisionTreeClassifier

pytest.importorskip("resource")

from tests.mutations import COMMANDS, KERAS, outcomes, workers
from tests.pipeline.models import cli
from tests.whole_files import write_whole


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return write_whole(tmp_path_factory.mktemp("whole"))


@pytest.fixture(scope="module")
def worker():
    with workers(1) as pool:
        yield pool


@pytest.mark.parametrize("file", COMMANDS)
def test_damaged_file(whole, worker, package, tmp_path, file):
    if file in KERAS:
        package("tensorflow")
    assert set(worker.submit(outcomes, whole, tmp_path / "run", file, range(2)).result()) <= {0, 1, 2}


def test_an_export_that_was_edited_is_read_as_it_now_is(whole, tmp_path):
    proto = onnx.load(whole / "state.onnx")
    weights = max(proto.graph.initializer, key=lambda tensor: tensor.dims[:] == [4, 4])
    weights.CopyFrom(onnx.numpy_helper.from_array(2 * onnx.numpy_helper.to_array(weights), weights.name))
    onnx.save(proto, tmp_path / "edited.onnx")
    assert cli("compile", tmp_path / "edited.onnx", "--quant", "none", "--out", tmp_path / "out").exit_code == 0


def test_a_leaf_that_points_outside_its_tree_is_refused(tmp_path):
    tree = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    tree.tree_.children_left[1] = -13057
    skops.io.dump(tree, tmp_path / "tree.skops")
    assert "a split has no child" in cli("compile", tmp_path / "tree.skops", "--out", tmp_path / "out").output


def test_a_zero_point_outside_its_type_is_refused(whole, tmp_path):
    model, builder = ModelT.InitFromPackedBuf((whole / "net.tflite").read_bytes()), flatbuffers.Builder()
    model.subgraphs[0].tensors[model.subgraphs[0].inputs[0]].quantization.zeroPoint = [1 << 34]
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "net.tflite").write_bytes(builder.Output())
    result = cli("compile", tmp_path / "net.tflite", "--out", tmp_path / "out")
    assert result.exit_code == 2 and "zero point" in result.output


def test_an_svm_whose_two_sets_of_coefficients_differ_is_refused(whole, tmp_path):
    pipeline = skops.io.load(whole / "svm.skops")
    pipeline[-1]._dual_coef_ = pipeline[-1]._dual_coef_ / 2
    skops.io.dump(pipeline, tmp_path / "svm.skops")
    result = cli("compile", tmp_path / "svm.skops", "--out", tmp_path / "out")
    assert result.exit_code == 2 and "coefficients differ" in result.output


def test_text_that_is_no_unicode_is_refused(whole, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.zeros((40, 12, 3)), y=np.full(40, 0x7F000041, np.uint32).view("U1"))
    result = cli("compile", whole / "net.onnx", "--data", tmp_path / "x.npz", "--out", tmp_path / "out")
    assert result.exit_code == 2 and "not an .npz file of plain arrays" in result.output


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_model_that_overflows_is_not_called_a_fault_of_the_compiler(whole, tmp_path):
    proto = onnx.load(whole / "plain.onnx")
    weights = proto.graph.initializer[0]
    huge = np.sign(onnx.numpy_helper.to_array(weights)) * np.float32(3e38)
    weights.CopyFrom(onnx.numpy_helper.from_array(huge, weights.name))
    onnx.save(proto, tmp_path / "huge.onnx")
    result = cli("compile", tmp_path / "huge.onnx", "--quant", "none", "--out", tmp_path / "out")
    assert result.exit_code == 2 and "the model itself gives NaN or infinity" in result.output


def test_an_svm_that_its_own_library_cannot_run_is_refused(whole, tmp_path):
    pipeline = skops.io.load(whole / "svm.skops")
    pipeline[-1]._n_support[-1] += 1
    skops.io.dump(pipeline, tmp_path / "svm.skops")
    assert cli("compile", tmp_path / "svm.skops", "--out", tmp_path / "out").exit_code == 2


def test_trees_that_may_leave_one_of_two_classes_unscored_are_refused(whole, tmp_path):
    proto = onnx.load(whole / "trees.onnx")
    next(each for node in proto.graph.node for each in node.attribute if each.name == "class_ids").ints[0] = 1
    onnx.save(proto, tmp_path / "trees.onnx")
    result = cli("compile", tmp_path / "trees.onnx", "--out", tmp_path / "out")
    assert result.exit_code == 2 and "runtimes differ" in " ".join(result.output.split())


def test_a_cell_beyond_any_float_is_refused(whole, tmp_path):
    name = "syn1-walk-1.xlsx"
    with zipfile.ZipFile(whole / "sheet" / name) as source, zipfile.ZipFile(tmp_path / name, "w") as target:
        for member in source.namelist():
            target.writestr(member, re.sub(rb"<v>0\.\d+</v>", b"<v>1e999</v>", source.read(member), count=1))
    assert cli("data", tmp_path).exit_code == 2
