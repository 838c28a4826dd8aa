import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests import plans
from tests.scheduler.graphs import TOKENS, Stack, copies, layers_by_split, overlap


@pytest.mark.parametrize("scopes", [True, False])
@pytest.mark.parametrize("room", [1.5, 3.9, 7.5])
def test_a_model_too_large_for_the_fast_device_is_split_between_layers(room, scopes):
    stack = Stack(scopes=scopes)
    gpu = SimulatedDevice("gpu", memory=room * stack.layer_bytes)
    plan = gg.compile(stack.output, devices=[gpu, "cpu"])
    assert layers_by_split(plan) == [("gpu", int(room)), ("cpu", 8 - int(room))]
    assert plan.steps[-1].candidates[0].reason == "its memory is taken by other layers"
    stack.check(plan)
    assert gpu.peak_memory == plan.memory["gpu"] <= gpu.memory


def test_devices_are_filled_from_the_fastest_down():
    stack = Stack()
    slower, faster = (
        SimulatedDevice(name, memory=3.5 * stack.layer_bytes, speed=speed)
        for name, speed in [("slower", 2), ("faster", 8)]
    )
    plan = gg.compile(stack.output, devices=["cpu", slower, faster])
    assert layers_by_split(plan) == [("faster", 3), ("slower", 3), ("cpu", 2)]
    stack.check(plan)


def test_two_devices_hold_what_neither_can_alone():
    stack = Stack()
    plan = gg.compile(stack.output, devices=[SimulatedDevice(n, memory=4.5 * stack.layer_bytes) for n in "ab"])
    assert layers_by_split(plan) == [("a", 4), ("b", 4)]
    stack.check(plan)


def test_a_host_that_is_too_small_spills_to_a_slower_device(monkeypatch):
    stack = Stack()
    monkeypatch.setattr("ggjit.scheduler.devices.total_memory", lambda: int(3.5 * stack.layer_bytes))
    plan = gg.compile(stack.output, devices=["cpu", SimulatedDevice("remote", speed=0.5)])
    assert layers_by_split(plan) == [("cpu", 3), ("remote", 5)]
    stack.check(plan)


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_plan_larger_than_all_the_memory_is_refused_before_anything_is_allocated(names):
    stack = Stack()
    devices = [SimulatedDevice(name, memory=3 * stack.layer_bytes) for name in names]
    with pytest.raises(MemoryError, match=r"needs 26\d,\d+ bytes on a .* there are 98,304"):
        gg.compile(stack.output, devices=devices)
    assert not any(device.peak_memory for device in devices)


def test_a_plan_larger_than_the_host_is_refused():
    with pytest.raises(gg.OutOfMemoryError, match=r"needs [\d,]{19,} bytes of host memory"):
        gg.compile(gg.softmax(gg.input("x", (gg.Dim("rows", max=1 << 40), 64))))


def test_a_weight_that_does_not_fit_leaves_only_its_node_behind():
    y = gg.tanh(gg.sum(gg.linear(gg.tanh(gg.input("x", (64,))), np.ones((4096, 64))), keepdims=True))
    plan = gg.compile(y, devices=[SimulatedDevice("gpu", memory=100_000), "cpu"])
    [step] = [step for step in plan.steps if step.device.name == "cpu"]
    assert step.nodes[-1].op == "linear" and "do not fit" in step.reason


def test_plans_share_a_devices_weights_and_give_back_its_memory_when_dropped():
    stack = Stack()
    gpu = SimulatedDevice("gpu", memory=4.5 * stack.layer_bytes)
    plans = [gg.compile(output, devices=[gpu, "cpu"]) for output in (stack.output, stack.output)]
    assert [layers_by_split(plan)[0] for plan in plans] == [("gpu", 4)] * 2
    other = gg.compile(Stack().output, devices=[gpu, "cpu"])
    assert "gpu" not in {step.device.name for step in other.steps if step.nodes[0].op == "linear"}
    stack.check(plans[1])
    del plans, other
    assert gpu.free_memory == gpu.memory


def test_a_large_batch_streams_the_layers_that_do_not_fit_while_others_compute():
    stack = Stack(layers=12, width=256, rows=TOKENS)
    gpu = SimulatedDevice("gpu", memory=6 * stack.layer_bytes, speed=9, bandwidth=2e10, delay=lambda: 0.002)
    plan = gg.compile(stack.output, devices=[gpu, "cpu"])
    [(_, resident), _] = layers_by_split(plan.variant({"tokens": 1}))
    assert {split.device for split in plan.splits} == {gpu}
    assert copies(plan).count(("constant", "host", "gpu")) == 2 * (12 - resident)
    stack.check(plan, rows=1)
    gpu.timeline.clear()
    stack.check(plan, rows=256)
    assert overlap(gpu, gpu, ("upload", "compute"))
    assert gpu.peak_memory == plan.memory["gpu"] <= gpu.memory


def test_weights_and_arenas_go_on_in_more_buffers_past_the_largest_size():
    stack, gpu = Stack(rows=64), SimulatedDevice("gpu")
    gpu.buffer_type.max_size = 20_000
    plan = gg.compile(stack.output, devices=[gpu])
    assert plans.memory_plan(plan).arenas[gpu.buffer_type].size > 2 * 20_000
    stack.check(plan, rows=64)
    assert gpu.peak_memory <= plan.memory["gpu"]


def test_a_tensor_past_the_largest_buffer_goes_elsewhere_or_is_refused():
    gpu, y = SimulatedDevice("gpu"), gg.tanh(gg.input("x", (64, 64)))
    gpu.buffer_type.max_size = 1000
    assert gg.compile(y, devices=[gpu, "cpu"]).steps[0].device.name == "cpu"
    with pytest.raises(gg.OutOfMemoryError, match="16,384 bytes; a buffer of gpu holds 1,000"):
        gg.compile(y, devices=[gpu])


@pytest.mark.parametrize(
    ("second", "layers"),
    [({}, [6, 6]), ({"speed": 8}, [4, 8]), ({"speed": 8, "memory": 3.5 * 2 * 64 * 64 * 4}, [9, 3])],
)
def test_a_balance_shares_layers_by_speed_and_memory(second, layers):
    stack, devices = Stack(layers=12), [SimulatedDevice("a"), SimulatedDevice("b", **second)]
    plan = gg.compile(stack.output, devices=[*devices, "reference"], balance=True)
    assert layers_by_split(plan) == list(zip("ab", layers, strict=True))
    predicted = plan.memory
    plan.submit({"x": stack.input()}).result(30)
    stack.check(plan)
    assert [device.peak_memory for device in devices] == [predicted["a"], predicted["b"]]


def test_in_a_balance_a_refused_node_goes_to_a_device_that_supports_it():
    stack = Stack(layers=2)
    devices = [SimulatedDevice("a"), SimulatedDevice("b", ops={"linear", "add"})]
    plan = gg.compile(stack.output, devices=devices, balance=True)
    assert [split.device.name for split in plan.splits] == ["a", "b", "a", "b"]
    stack.check(plan)
