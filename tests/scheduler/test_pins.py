import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests.scheduler.graphs import copies, ops_by_split

X = gg.input("x", (4,))
VALUES = np.arange(4, dtype=np.float32)


def test_a_pin_beats_any_estimate_and_the_innermost_wins():
    slow, fast = SimulatedDevice("slow", speed=0.5), SimulatedDevice("fast")
    with gg.on("slow"):
        y = gg.tanh(X)
        with gg.on(None):
            y = gg.exp(y)
        with gg.on("reference"):
            y = -y
        y = gg.abs(y)
    plan = gg.compile(y, devices=[fast, slow, "reference"])
    assert ops_by_split(plan) == [("slow", ["tanh"]), ("fast", ["exp"]), ("reference", ["negative"]), ("slow", ["abs"])]
    assert plan.steps[0].reason.startswith("pinned to slow")
    assert {c.reason for c in plan.steps[0].candidates} == {"the node is pinned to slow"}
    np.testing.assert_allclose(plan(x=VALUES), np.exp(np.tanh(VALUES)), rtol=1e-6)


def test_a_pinned_device_joins_the_default_ones_for_its_nodes_alone():
    with gg.on(SimulatedDevice("gpu")):
        y = gg.tanh(X)
    assert ops_by_split(gg.compile(gg.exp(y))) == [("gpu", ["tanh"]), ("cpu", ["exp"])]


def test_pinned_nodes_are_not_folded_and_are_merged_only_under_one_pin():
    devices, outputs = [SimulatedDevice("a"), SimulatedDevice("b")], []
    for name in "aab":
        with gg.on(name):
            outputs.append(X + gg.exp(gg.constant(VALUES)))
    with gg.on("b"):
        total = outputs[0] * outputs[1] * outputs[2]
    plan = gg.compile(total, devices=devices)
    on = {name: sorted(op for own, ops in ops_by_split(plan) for op in ops if own == name) for name in "ab"}
    assert on == {"a": ["add", "exp"], "b": ["add", "exp", "multiply", "multiply"]}
    np.testing.assert_allclose(plan(x=VALUES), (VALUES + np.exp(VALUES)) ** 3, rtol=1e-6)


def test_a_rewrite_does_not_join_nodes_across_a_pin():
    with gg.on("a"):
        y = gg.rms_norm(X)
    plan = gg.compile(y * VALUES, devices=[SimulatedDevice("a", speed=1), SimulatedDevice("b")])
    assert ops_by_split(plan) == [("a", ["rms_norm"]), ("b", ["multiply"])]


def test_a_pinned_node_is_decomposed_for_its_device():
    with gg.on("gpu"):
        y = gg.linear(X[None], np.eye(4))
    plan = gg.compile(y, devices=[SimulatedDevice("gpu", ops={"matmul"}), "cpu"])
    assert ops_by_split(plan) == [("gpu", ["matmul"])]


def test_compiling_under_a_pin_pins_nothing():
    with gg.on("gpu"):
        plan = gg.compile(X, devices=["reference"])
    np.testing.assert_array_equal(plan(x=VALUES), VALUES)


@pytest.mark.parametrize(
    ("pin", "devices", "message"),
    [
        ("gpu", [SimulatedDevice("gpu", ops={"add"}), "cpu"], "pinned to gpu, which refuses it .exp is not among"),
        ("reference", ["cpu"], r"pinned to reference, which is not among the plan's devices \['cpu'\]"),
        ("cuda:7", None, "pinned to 'cuda:7', but there is no device"),
    ],
)
def test_an_impossible_pin_is_refused(pin, devices, message):
    with gg.on(pin):
        y = gg.exp(X)
    with pytest.raises(gg.DeviceError, match=f"<exp.*{message}"):
        gg.compile(y, devices=devices)


def test_a_pin_to_a_device_that_is_too_small_is_refused():
    with gg.on("gpu"):
        y = gg.linear(X, np.ones((1000, 4)))
    with pytest.raises(gg.OutOfMemoryError, match=r"20,\d+ bytes on gpu.*there are 1,000.*pins"):
        gg.compile(y, devices=[SimulatedDevice("gpu", memory=1000), "cpu"])


def test_what_is_not_a_device_cannot_be_a_pin():
    with pytest.raises(gg.ArgumentError, match="on: expected a device"):
        gg.on(3.5)


def counting(state):
    return gg.set_rows(state, [1], gg.take(state, [1], 0) + X)


def test_the_first_plan_fixes_where_a_state_lives_and_later_writes_go_there():
    slow, fast, state = SimulatedDevice("slow", speed=1), SimulatedDevice("fast"), gg.state((3, 4))
    first = gg.compile((), counting(state), devices=[slow])
    second = gg.compile((), counting(state), devices=[fast, slow])
    assert second.steps[-1].device is slow
    assert second.steps[-1].candidates[0].reason == "the state lives in slow memory"
    first(x=VALUES), second(x=VALUES), first(x=VALUES)
    np.testing.assert_array_equal(state.numpy(), [0 * VALUES, 3 * VALUES, 0 * VALUES])


def test_a_state_makes_a_round_trip_when_its_own_device_cannot_write_it():
    state = gg.state((3, 4))
    reader = gg.compile(gg.sum(state, 0), devices=[SimulatedDevice("gpu")])
    writer = gg.compile((), counting(state), devices=["cpu"])
    writer(x=VALUES), writer(x=VALUES)
    assert copies(writer) == [("state", "gpu", "cpu")]
    np.testing.assert_array_equal(reader(), 2 * VALUES)


def test_a_state_lives_with_its_writes_rather_than_with_its_first_reader():
    a, b, state = SimulatedDevice("a", {"take", "add"}), SimulatedDevice("b", {"set_rows"}), gg.state((3, 4))
    gg.compile((), counting(state), devices=[a, b])
    assert state.storage.type is b.buffer_type


def test_a_pinned_state_lives_on_its_device_and_refuses_a_write_pinned_elsewhere():
    a, b = SimulatedDevice("a", speed=1), SimulatedDevice("b")
    with gg.on(a):
        state = gg.state((4,))
    with gg.on(b):
        astray = gg.assign(state, X)
    with pytest.raises(gg.DeviceError, match=r"<assign.*pinned to b, but its state lives in a memory"):
        gg.compile((), astray, devices=[a, b])
    plan = gg.compile((), gg.assign(state, X), devices=[a, b])
    assert ops_by_split(plan) == [("a", ["assign"])] and state.storage.type is a.buffer_type
