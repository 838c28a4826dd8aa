import collections
import dataclasses
from typing import Any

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

    assert scaled(np.ones(2, "f"), offset=np.ones(2, "f"))["y"].tolist() == [3, 3]
    assert scaled(np.float32([2, 3]), offset=np.zeros(2, "f"))["y"].tolist() == [4, 6]
    assert len(traces) == 1
    assert scaled(np.ones(3, np.int32), 3, offset=0)["y"].dtype == np.int32
    assert scaled(np.ones(3, np.int32), 3.0, offset=0)["y"].dtype == np.float64
    assert len(traces) == 3


def test_jitted_functions_compose_and_take_options_and_ignore_unused_arguments():
    double = gg.jit(lambda x: x * 2)

    @gg.jit(devices=["reference"])
    def outer(x, unused):
        return double(x) + 1, gg.sum(x)

    assert [y.tolist() for y in outer(np.ones(2), np.ones(5))] == [[3, 3], 2]


def test_float64_keeps_its_precision():
    differences = gg.jit(lambda t: t[1:] - t[:-1], devices=["reference"])
    for times in (np.array([1.7e9, 1.7e9 + 1]), [1.7e9, 1.7e9 + 1], np.array([1.7e9, 1.7e9 + 1], ">f8")):
        assert differences(times).dtype == np.float64 and differences(times).tolist() == [1]
    assert gg.jit(lambda x: x * 0.1 + np.array([1e-12]), devices=["reference"])(np.ones(1)) == 0.1 + 1e-12


@dataclasses.dataclass(frozen=True)
class Box:
    value: Any
    label: str = "box"


class Hashable:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __hash__(self):
        return hash(self.value)


Pair = collections.namedtuple("Pair", "value other")
HOLDERS = {
    "bare": (lambda k: k, lambda k: k),
    "dataclass": (Box, lambda k: k.value),
    "class with equality": (Hashable, lambda k: k.value),
    "named tuple": (lambda k: Pair(k, None), lambda k: k.value),
    "nested": (lambda k: {"a": [(Box(k),)]}, lambda k: k["a"][0][0].value),
    "key": (lambda k: {k: None}, lambda k: next(iter(k))),
    "set": (lambda k: frozenset([k]), lambda k: min(k)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_equal_values_that_act_differently_are_traced_apart(holder):
    (wrap, unwrap), seen = HOLDERS[holder], []

    @gg.jit(devices=["reference"])
    def function(x, k):
        seen.append(repr(unwrap(k)))
        return x * unwrap(k)

    values, x = [2, 2.0, 1, True, 1.0, 0.0, -0.0, 0, False], np.array([2**30], np.int32)
    results = [function(x, wrap(k)) for k in values * 2]
    assert seen == list(map(repr, values))
    assert results[1] == 2**31 and np.signbit(results[6]) and not np.signbit(results[5])


def test_containers_of_arrays_are_arguments_and_results():
    traces = []

    @gg.jit(devices=["reference"])
    def function(box, layers, *, extra, nothing):
        traces.append(1)
        total = box.value["x"] + sum(layers) + extra.value
        return {"box": Box(total, box.label), "rest": [Pair(total * 2, nothing), (), "text"], 3: None}

    for n in (1, 2):
        x = np.full(2, n)
        got = function(Box({"x": x}, "mine"), [x, np.ones(1, int)], extra=Pair(x, 0), nothing=None)
        assert got["box"].value.tolist() == [3 * n + 1] * 2 and got["box"].label == "mine" and got[3] is None
        pair, *rest = got["rest"]
        assert pair.value.tolist() == [6 * n + 2] * 2 and pair.other is None and rest == [(), "text"]
        got["rest"].clear()
    assert len(traces) == 1


def test_a_dataclass_may_hold_the_weights_and_states_of_its_jitted_methods():
    @dataclasses.dataclass
    class Layer:
        weight: gg.Tensor
        total: gg.Tensor

        @gg.jit
        def add(self, x=1):
            gg.assign(self.total, self.total + x * self.weight)
            return self.total

    layer = Layer(gg.constant(1.0) + 1, gg.state(()))
    assert [layer.add(np.float32(5)), layer.add(), layer.add()] == [0, 10, 12]
    assert gg.jit(lambda box: -box.value)(Box(gg.input("x", (2,)))).op == "negative"


def test_a_dtype_is_a_fixed_argument():
    cast = gg.jit(lambda x, dtype: x.astype(dtype), devices=["reference"])
    for dtype in (np.float16, np.dtype("int32"), gg.zeros(1).dtype):
        assert cast(np.ones(1), dtype).dtype == dtype


def test_what_a_plan_cannot_do_for_the_caller_is_refused():
    with pytest.raises(gg.GraphError, match="returns a Hashable"):
        gg.jit(Hashable)(np.ones(2))
    loop = {}
    loop["self"] = loop
    with pytest.raises(gg.ArgumentError, match="contains itself"):
        gg.jit(len)(loop)


def test_writes_take_effect_although_they_are_not_returned():
    total, rows, calls = gg.state((2,)), gg.state((3, 2)), gg.state((), "int32")

    @gg.jit
    def count():
        gg.assign(calls, calls + 1)

    @gg.jit
    def step(x, at):
        gg.assign(total, total + x)
        gg.set_rows(rows, at, x)
        count()

    for at in range(3):
        assert step(np.full(2, at, np.float32), [at]) is None
    assert total.numpy().tolist() == [3, 3] and rows.numpy()[:, 0].tolist() == [0, 1, 2] and calls.numpy() == 3
    count()
    gg.jit(lambda state: [gg.assign(state, state * 2), None][1])(calls)
    assert calls.numpy() == 8


def test_a_state_that_is_read_directly_is_read_on_every_call():
    state = gg.state(())
    function = gg.jit(lambda x: x + float(state.numpy()), devices=["reference"])
    for value in (1, 2):
        state.set(value)
        assert function(np.zeros(())) == value


def test_numpy_computes_a_tensor_that_needs_no_input():
    state = gg.state((3,))
    state.set([1, 2, 3])
    assert (gg.arange(3) * state).numpy().tolist() == np.asarray(gg.constant([0, 2, 6])).tolist()


def test_constants_are_part_of_the_trace_and_tensors_in_a_tuple_build_a_graph():
    weights = gg.constant(np.eye(2) * 3, "float32")
    assert gg.jit(gg.linear)(np.ones(2, "f"), weights).tolist() == [3, 3]
    x = gg.input("x", (2,))
    assert gg.jit(lambda pair: pair[0] + pair[1])((x, x)).op == "add"


def test_each_call_follows_the_pin_that_it_is_made_under():
    double, device = gg.jit(lambda x: x * 2), SimulatedDevice("pinned")
    double(np.ones(2, "f"))
    with gg.on(device):
        double(np.ones(2, "f"))
    jobs = len(device.timeline)
    double(np.ones(2, "f"))
    assert len(device.timeline) == jobs > 0


def test_a_wrong_option_is_refused_where_it_is_written():
    with pytest.raises(gg.ArgumentError, match="compile, which has no thread"):
        gg.jit(thread=1)
    with pytest.raises(gg.ArgumentError, match="balance must be True, False or 'tensor', not 'banana'"):
        gg.jit(balance="banana")


def test_ggjits_functions_keep_their_own_dtypes_and_give_arrays_that_follow_numpy():
    weights, bias = gg.constant(np.eye(2), "float32"), np.ones(2)

    @gg.jit(devices=["reference"])
    def function(x, n):
        y = gg.relu(gg.add(x, bias))
        y[0] = 7
        return y, y + bias, weights @ x, gg.divide(n, 2), np.sum(gg.concat([n, n])) / 2, gg.linalg.vector_norm(x)

    results = function(np.float32([3, 4]), np.arange(2))
    assert [each.dtype.char for each in results] == list("fdffdf")
    assert [each.tolist() for each in results] == [[7, 5], [8, 6], [3, 4], [0, 0.5], 1, 5]


def test_the_plan_of_a_call_is_the_one_that_it_runs_and_getting_it_writes_nothing():
    @gg.jit
    def double(values, *, more):
        values *= 2

    x = np.ones(3, np.float32)
    plan = double.plan(x, more={"rest": [x.copy()]})
    assert list(plan.graph.inputs) == ["values", "more.rest.0"] and "multiply" in plan.explain() and x[0] == 1
    assert double.plan(x * 2, more={"rest": [x]}) is plan


def test_repeated_calls_follow_changes_of_shape_order_and_captures():
    offset = [1]
    function = gg.jit(lambda x: (x.ravel() + offset[0], x.sum()))
    square = np.arange(4, dtype=np.float32).reshape(2, 2)
    for x in (square, square.T, square[0], square):
        for offset[0] in (1, 1, 1, 1, 2):
            flat, total = function(x)
            assert flat.tolist() == (x.ravel() + offset[0]).tolist() and total == x.sum() and type(total) is np.float32


def test_a_write_to_a_captured_tensor_is_a_change():
    table = gg.zeros(2)
    function = gg.jit(lambda x: x + table, devices=["reference"])
    function(np.ones(2))
    table[0] = 5
    assert function(np.ones(2)).tolist() == [6, 1]
