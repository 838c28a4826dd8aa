import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice


def test_a_function_is_traced_once_for_each_shape_dtype_and_fixed_argument():
    traces = []

    @gg.jit
    def scaled(x, factor=2, *, offset):
        traces.append(x.shape)
        return {"y": x * factor + offset}

    assert scaled(np.ones(2), offset=np.ones(2))["y"].tolist() == [3, 3]
    assert scaled([2.0, 3.0], offset=np.zeros(2))["y"].tolist() == [4, 6]
    assert len(traces) == 1
    assert scaled(np.ones(3, np.int32), 3, offset=0)["y"].dtype == np.int32
    assert scaled(np.ones(3, np.int32), 3.0, offset=0)["y"].dtype == np.float32
    assert len(traces) == 3


def test_jitted_functions_compose_and_take_options_and_ignore_unused_arguments():
    double = gg.jit(lambda x: x * 2)

    @gg.jit(devices=["reference"])
    def outer(x, unused):
        return double(x) + 1, gg.sum(x)

    assert [y.tolist() for y in outer(np.ones(2), np.ones(5))] == [[3, 3], 2]


def test_an_argument_that_is_neither_array_nor_hashable_is_refused():
    with pytest.raises(gg.ArgumentError, match="argument 1 is a dict"):
        gg.jit(lambda x, options: x)(np.ones(2), {})


def test_numpy_computes_a_tensor_that_needs_no_input():
    state = gg.state((3,))
    state.set([1, 2, 3])
    assert (gg.arange(3) * state).numpy().tolist() == np.asarray(gg.constant([0, 2, 6])).tolist()


def test_constants_are_part_of_the_trace_and_tensors_in_a_tuple_build_a_graph():
    weights = gg.constant(np.eye(2) * 3)
    assert gg.jit(gg.linear)(np.ones(2), weights).tolist() == [3, 3]
    x = gg.input("x", (2,))
    assert gg.jit(lambda pair: pair[0] + pair[1])((x, x)).op == "add"


def test_each_call_follows_the_pin_that_it_is_made_under():
    double, device = gg.jit(lambda x: x * 2), SimulatedDevice("pinned")
    double(np.ones(2))
    with gg.on(device):
        double(np.ones(2))
    jobs = len(device.timeline)
    double(np.ones(2))
    assert len(device.timeline) == jobs > 0


def test_a_wrong_option_is_refused_where_it_is_written():
    with pytest.raises(gg.ArgumentError, match="compile, which has no thread"):
        gg.jit(thread=1)
