import threading

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from tests.platforms import needs_fork
from tests.scheduler.graphs import Stack, ops_by_split, overlap

WAIT = 30


def slow_pair(seconds=0.01):
    return [SimulatedDevice(name, delay=lambda: seconds) for name in "ab"]


def test_eight_submitted_calls_overlap_on_two_balanced_devices():
    stack, (a, b) = Stack(layers=4), slow_pair(0)
    plan = gg.compile(stack.output, devices=[a, b], balance=True)
    a.speed = b.speed = 1e-4  # so that computing takes longer than any hiccup of the machine
    inputs = [stack.input(seed=seed) for seed in range(8)]
    for x, future in zip(inputs, [plan.submit({"x": x}) for x in inputs], strict=True):
        np.testing.assert_allclose(future.result(WAIT), stack.expected(x), rtol=1e-4, atol=1e-5)
    assert overlap(a, b) >= 5


def cached_sum(state, at, x):
    return x + gg.sum(gg.set_rows(state, at, x), 0)


def test_submitted_calls_overlap_although_each_layer_reads_what_the_last_call_wrote():
    (a, b), x, at = slow_pair(), gg.input("x", (1, 4)), gg.input("at", (1,), "int32")
    with gg.on(a):
        y = cached_sum(gg.state((8, 4)), at, x)
    with gg.on(b):
        y = cached_sum(gg.state((8, 4)), at, y)
    plan = gg.compile(y, devices=[a, b])
    futures = [plan.submit({"x": np.ones((1, 4)), "at": [row]}) for row in range(8)]
    first = np.arange(8) + 2
    assert [future.result(WAIT)[0, 0] for future in futures] == list(first + np.cumsum(first))
    assert overlap(a, b)


def test_independent_splits_run_at_the_same_time():
    (a, b), x = slow_pair(0.03), gg.input("x", (4,))
    with gg.on(a):
        left = gg.exp(x)
    with gg.on(b):
        right = gg.tanh(x)
    plan = gg.compile((left, right), devices=[a, b])
    assert any(plan(x=np.ones(4)) and overlap(a, b) for _ in range(5))


@pytest.mark.parametrize("shared_start", [False, True])
def test_long_work_on_the_host_is_put_where_it_overlaps_a_devices(shared_start):
    x = gg.input("x", (2048, 1024))
    with gg.on("reference"):
        x = -x if shared_start else x
        left = gg.exp(x)
        with gg.on("gpu"):
            right = gg.tanh(x)
        y = left + right
    plan = gg.compile(y, devices=[SimulatedDevice("gpu", speed=0.01), "reference"])
    assert ops_by_split(plan)[-3:] == [("gpu", ["tanh"]), ("reference", ["exp"]), ("reference", ["add"])]
    assert plan.makespan < 0.8 * plan.variant({}).estimate


def counter(devices):
    count, x = gg.state(()), gg.input("x", (1,))
    return count, gg.compile(count + x, gg.assign(count, count * 2 + x[0]), devices=devices)


@pytest.mark.parametrize("device", ["cpu", SimulatedDevice("gpu", delay=lambda: 0.002)], ids=str)
def test_submitted_and_plain_calls_take_effect_in_order_on_a_snapshot_of_their_inputs(device):
    (count, plan), x = counter([device]), np.zeros(1, np.float32)
    for bit in (1, 0, 1):
        x[0] = bit
        plan.submit({"x": x})
    assert plan(x=[1]) == 0b101 + 1
    plan.submit({"x": [0]})
    assert count.numpy() == 0b10110


def test_wrong_inputs_are_refused_at_submission():
    _, plan = counter(["reference"])
    with pytest.raises(gg.ShapeError, match="expected shape"):
        plan.submit({"x": [1, 2]})
    with pytest.raises(gg.ArgumentError, match="dict of arrays"):
        plan.submit(np.ones(1))


def test_a_waiting_call_can_be_cancelled_and_a_finished_one_can_call_the_plan():
    gate, done = threading.Event(), threading.Event()
    count, plan = counter([SimulatedDevice("gpu", delay=lambda: 0 * gate.wait(WAIT))])
    first, second = plan.submit({"x": [1]}), plan.submit({"x": [100]})
    first.add_done_callback(lambda _: (plan(x=[1]), done.set()))
    assert second.cancel()
    gate.set()
    assert done.wait(WAIT) and count.numpy() == 0b11


def relay(a, b):
    """Five jobs on `a` and two on `b`, with the host between them."""
    count, x = gg.state(()), gg.input("x", (4,))
    for device in (a, "reference", b, a):
        with gg.on(device):
            x = x + 1
    return count, gg.compile(x, gg.assign(count, count + 1), devices=[a, b, "reference"])


@pytest.mark.parametrize("submit", [False, True])
@pytest.mark.parametrize(("name", "after"), [*(("a", jobs) for jobs in range(6)), ("b", 0), ("b", 1)])
def test_a_device_that_fails_in_any_job_gives_a_clear_error_and_the_next_call_is_right(name, after, submit):
    devices = dict(zip("ab", slow_pair(0), strict=True))
    count, plan = relay(**devices)
    devices[name].fail(after)
    with pytest.raises(gg.DeviceError, match=f"^{name} failed"):
        plan.submit({"x": np.zeros(4)}).result(WAIT) if submit else plan(x=np.zeros(4))
    assert count.numpy() == 0
    assert plan(x=np.ones(4)).tolist() == [5] * 4 and count.numpy() == 1


def test_one_failure_among_calls_in_flight_spoils_only_its_own():
    a, b = slow_pair(0.001)
    count, plan = relay(a, b)
    b.fail(after=5)
    futures = [plan.submit({"x": np.full(4, number)}) for number in range(8)]
    good = {number: f.result()[0] for number, f in enumerate(futures) if not f.exception(WAIT)}
    assert len(good) == count.numpy() == 7 and all(value == number + 4 for number, value in good.items())


def test_a_bad_index_on_a_device_is_an_index_error():
    at = gg.input("at", (1,), "int32")
    plan = gg.compile(gg.take(np.arange(4, dtype="f"), at + 1, 0), devices=[SimulatedDevice("gpu")])
    with pytest.raises(IndexError, match="index 4"):
        plan(at=[3])
    assert plan(at=[2]) == 3


@needs_fork
def test_submitted_calls_finish_before_the_exit_and_work_after_a_fork(run_python):
    script = """
    import os
    from ggjit.testing import SimulatedDevice
    plan = gg.compile(gg.input("x", ()) + 1, devices=[SimulatedDevice("gpu", delay=lambda: 0.01)])
    plan.submit({"x": 0}).result(), plan(x=0)
    if not (child := os.fork()):
        os._exit(int(plan.submit({"x": 6}).result(20)))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    for x in range(3):
        plan.submit({"x": x}).add_done_callback(lambda future: print(int(future.result())))
    """
    assert sorted(run_python(script).split()) == ["1", "2", "3", "7"]
