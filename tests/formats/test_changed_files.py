"""Weights whose file changes after it was opened give their old values or a clear error, and never a signal."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ggjit as gg
from tests.formats.writers import write_gguf, write_safetensors

OLD = np.arange(64 * 256, dtype=np.float32).reshape(64, 256) % 7
X = np.ones_like(OLD)
CHANGED = "the file has changed since its weights were loaded"


def overwrite(path):
    with open(path, "r+b") as file:
        file.seek(-OLD.nbytes // 2, os.SEEK_END)
        file.write(bytes(OLD.nbytes // 2))


def shrink(path):
    if os.name == "nt":
        pytest.skip("Windows does not let a mapped file shrink")
    os.truncate(path, 0)


@pytest.fixture(params=[write_gguf, write_safetensors])
def path(request, tmp_path):
    return request.param(tmp_path / "weights", {"w": OLD})


@pytest.fixture(params=[overwrite, shrink])
def change(request):
    return request.param


def added(path, device="reference"):
    return gg.compile(gg.input("x", X.shape) + gg.load_weights(path)["w"], devices=[device])


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_plan_that_reads_the_file_in_place_refuses_its_next_call(path, change, device):
    plan = added(path, device)
    np.testing.assert_array_equal(plan(x=X), OLD + 1)
    change(path)
    for call in (lambda: plan(x=X), lambda: plan.submit({"x": X}).result()):
        with pytest.raises(gg.FormatError, match=CHANGED):
            call()


def test_a_plan_that_holds_a_packed_copy_keeps_its_results(path, change):
    plan = gg.compile(gg.linear(gg.input("x", X.shape), gg.load_weights(path)["w"]), devices=["cpu"])
    change(path)
    np.testing.assert_array_equal(plan(x=X), X @ OLD.T)


@pytest.mark.parametrize("use", [lambda w: w.numpy(), lambda w: gg.quantize(w, "q8_0"), lambda w: (w + 1).numpy()])
def test_a_constant_cannot_be_read_after_its_file_changed(path, change, use):
    weight = gg.load_weights(path)["w"]
    change(path)
    with pytest.raises(gg.FormatError, match=CHANGED):
        use(weight)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not let a mapped file be replaced")
def test_a_file_that_is_replaced_by_a_rename_gives_the_old_results_and_loads_anew(path):
    plan = added(path)
    write_safetensors(path.with_name("new"), {"w": -OLD}).replace(path)
    np.testing.assert_array_equal(plan(x=X), OLD + 1)
    np.testing.assert_array_equal(added(path)(x=X), 1 - OLD)


def test_the_external_data_of_an_onnx_model_is_watched_too(tmp_path, change):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, X.shape) for name in "xy")
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    model = helper.make_model(helper.make_graph(nodes, "add", [x], [y], [numpy_helper.from_array(OLD, "w")]))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    plan = gg.compile(gg.load_onnx(tmp_path / "model.onnx"), devices=["reference"])
    change(tmp_path / "data")
    with pytest.raises(gg.FormatError, match=CHANGED):
        plan(x=X)
