import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice

X = gg.input("x", (gg.Dim("n", max=8),))


@pytest.mark.parametrize(
    "devices", [["cpu"], [SimulatedDevice("gpu", ops={"exp", "set_rows"}), "cpu"]], ids=["one", "two"]
)
def test_a_callback_sees_each_of_the_users_nodes_with_its_value(devices):
    folded = gg.exp(gg.constant(0.0))
    doubled = X * 2
    written = gg.set_rows(gg.state((2,)), [1], gg.sum(fused := gg.exp(doubled) + folded), axis=0)
    seen = {}
    plan = gg.compile(y := written + 1, devices=devices, callback=lambda node, read: seen.update({node: read()}))
    x = np.array([0, 1, -1], np.float32)
    result, inner = plan(x=x), np.exp(2 * x) + 1
    expected = {folded: 1, doubled: 2 * x, fused: inner, written: [0, inner.sum()], y: result}
    assert len(seen) == 7
    for node, value in expected.items():
        np.testing.assert_allclose(seen[node], value, rtol=1e-6)


def test_a_callback_stops_the_run_by_raising_and_the_state_is_not_assigned():
    def stop_at_nan(node, read):
        ops.append(node.op)
        if np.isnan(read()).any():
            raise FloatingPointError(node.name)

    ops, total = [], gg.state(())
    update = gg.assign(total, gg.sum(gg.log(X).named("logarithm")))
    plan = gg.compile((), update, devices=[SimulatedDevice("gpu")], callback=stop_at_nan)
    with pytest.raises(FloatingPointError, match="logarithm"):
        plan(x=[-1])
    assert ops == ["log"] and total.numpy() == 0
    plan.submit({"x": [np.e, np.e]}).result(30)
    assert ops[1:] == ["log", "sum", "assign"] and total.numpy() == pytest.approx(2)


def test_a_value_cannot_be_read_after_its_callback():
    readers = []
    gg.compile(X + 1, devices=["reference"], callback=lambda node, read: readers.append(read))(x=[1])
    with pytest.raises(gg.ArgumentError, match="only during the callback"):
        readers[0]()


def test_two_inputs_of_one_name_are_one_input_under_a_callback():
    y = gg.input("x", (2,)) + gg.input("x", (2,))
    assert gg.compile(y, devices=["reference"], callback=lambda node, read: None)(x=[1, 2]).tolist() == [2, 4]


def test_a_callback_cannot_call_its_own_plan():
    inner = [[1]]
    plan = gg.compile(gg.tanh(X) + X, devices=["reference"], callback=lambda node, read: inner and plan(x=inner.pop()))
    with pytest.raises(gg.ArgumentError, match="within one of its own calls"):
        plan(x=[0, 0])
    assert plan(x=[0, 0]).tolist() == [0, 0]


def test_the_callback_of_a_submitted_call_can_read_state():
    count, seen = gg.state(()), []
    update = gg.assign(count, count + 1)
    plan = gg.compile(count, update, devices=["reference"], callback=lambda node, read: seen.append(count.numpy()))
    assert [plan.submit({}).result(30) for _ in range(2)] == [0, 1]
    assert (seen[0], seen[-1]) == (0, 1)
