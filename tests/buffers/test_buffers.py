import gc
import weakref

import numpy as np
import pytest

import ggjit as gg
from ggjit.buffers.bindings import Bindings
from ggjit.buffers.host import HOST, HostBufferType
from ggjit.buffers.mapped import MappedFile
from ggjit.buffers.packed import PackedWeights
from ggjit.graph.dtypes import as_dtype
from ggjit.graph.leaves import from_source
from ggjit.testing.blocks import random_weights
from tests import plans
from tests.kernels.isas import FOR_BLOCKING, device_for


def test_a_buffer_sets_gets_copies_and_clears_ranges():
    first, second = HOST.alloc_buffer(8), HOST.alloc_buffer(4)
    first.set(np.array([1, 2, 3], np.uint8), offset=2)
    assert first.get().tolist() == [0, 0, 1, 2, 3, 0, 0, 0]
    second.clear(9)
    second.copy(first, 2, source_offset=3, offset=1)
    assert second.get(1, 3).tolist() == [2, 3, 9]
    for outside in (lambda: first.get(6, 3), lambda: first.get(-1), lambda: second.set(first.get())):
        with pytest.raises(gg.BoundsError, match="outside"):
            outside()


def test_alloc_tensors_fills_constants_and_respects_alignment_and_max_size():
    class Small(HostBufferType):
        alignment, max_size = 128, 300

    tensors = [gg.constant(np.full(25, number), "float32") for number in (1.0, 2.0, 3.0)]
    bindings = gg.alloc_tensors(tensors, Small())
    assert [bindings[tensor].offset for tensor in tensors] == [0, 128, 0]
    assert bindings[tensors[0]].buffer is not bindings[tensors[2]].buffer
    assert [bindings.get(tensor[::5]).tolist() for tensor in tensors] == [[n] * 5 for n in (1, 2, 3)]


@pytest.mark.parametrize("name", ["cpu", "reference"])
def test_a_backend_computes_a_graph_with_no_scheduler(name):
    device, w = gg.device(name), np.arange(6.0).reshape(2, 3)
    x = gg.input("x", (gg.Dim("rows", max=9), 3))
    hidden = gg.linear(x, w)
    graph = gg.Graph(gg.relu(hidden - 4).T)
    bindings = gg.alloc_tensors(graph, device.buffer_type)
    with device.init_backend() as backend:
        for values in (np.eye(3), np.ones((9, 3))):
            sizes = {"rows": len(values)}
            bindings.set(x, values, sizes)
            backend.graph_compute(graph, bindings, sizes)
            np.testing.assert_array_equal(bindings.get(hidden, sizes), values @ w.T)
            np.testing.assert_array_equal(bindings.get(graph.outputs, sizes), np.maximum(values @ w.T - 4, 0).T)
        with pytest.raises(gg.ShapeError, match="outside its bounds"):
            backend.graph_compute(graph, bindings, {"rows": 10})


def packed_weights(plan):
    step = plan.steps[0]
    [weights] = [tensor for tensor in step.inputs if isinstance(tensor, PackedWeights)]
    return weights, plans.slot_of(plan, weights, step)


@pytest.mark.parametrize("isa", FOR_BLOCKING)
@pytest.mark.parametrize("dtype", ["bfloat16", "q4_0", "q6_k"])
def test_packed_weights_read_back_exactly(isa, dtype):
    random = np.random.default_rng(0)
    w = gg.constant(random.random((53, 99)), "bfloat16")
    w = w if dtype == "bfloat16" else random_weights((53, 256), as_dtype(dtype), random)
    plan = gg.compile(gg.linear(gg.input("x", w.shape[1:]), w), devices=[device_for(isa)])
    weights, slot = packed_weights(plan)
    np.testing.assert_array_equal(Bindings({weights: slot}).get(weights), w.numpy())


def test_plans_share_one_packed_copy_which_dies_with_the_last():
    w, x = gg.quantize(np.ones((16, 32)), "q4_0"), gg.input("x", (32,))
    plans = [gg.compile(gg.linear(x, w), devices=["cpu"]), gg.compile(x @ w.T + 1, devices=["cpu"], precision="exact")]
    first, second = (weakref.ref(packed_weights(plan)[1].buffer) for plan in plans)
    assert first() is second() is not None
    del plans
    gc.collect()
    assert first() is None


def test_a_mapped_file_is_read_in_place_past_four_gibibytes(tmp_path):
    rows, width = 2**20 + 2**17, 1024
    marked = [0, 2**19 + 1, 2**20 + 5, rows - 1]  # offsets past 2³¹ and 2³² bytes
    with open(tmp_path / "sparse", "wb") as file:
        for row in marked:
            file.seek(row * width * 4)
            file.write(np.full(width, row + 1, np.float32).tobytes())
    mapped = MappedFile(tmp_path / "sparse")
    table = from_source(mapped.region(0, mapped.size), "float32", (rows, width))
    indices = gg.input("indices", (4,), "int32")
    plan = gg.compile((gg.take(table, indices, 0), table[2**20 + 5] + indices[0]), devices=["cpu"])
    taken, sliced = plan(indices=marked)
    assert taken[:, -1].tolist() == [row + 1 for row in marked]
    assert sliced[0] == 2**20 + 6
    assert plan.memory["mapped"] == mapped.size
    with pytest.raises(gg.Error, match="read-only"):
        mapped.clear()
