import threading

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice

X = gg.input("x", (4,))
Y = X + 1
GRAPH = gg.Graph(Y)


def test_it_refuses_a_tensor_outside_its_buffers_and_the_host_cannot_compute_in_them():
    gpu, other, cpu = SimulatedDevice("gpu"), SimulatedDevice("other"), gg.device("cpu")
    for owner, user in [(cpu, gpu), (other, gpu), (gpu, cpu)]:
        with pytest.raises(gg.DeviceError, match=f"{user.name} cannot reach"):
            user.init_backend().graph_compute(GRAPH, gg.alloc_tensors(GRAPH, owner.buffer_type))


def test_it_computes_only_its_ops_and_views():
    gpu = SimulatedDevice("gpu", ops={"exp"})
    assert gpu.supports_op(gg.exp(X)) and gpu.supports_op(X[::2]) and not gpu.supports_op(Y)
    with pytest.raises(gg.DeviceError, match="add is not among its ops"):
        gpu.init_backend().graph_compute(GRAPH, gg.alloc_tensors(GRAPH, gpu.buffer_type))


def test_a_misspelt_op_draws_a_warning():
    with pytest.warns(gg.GgjitWarning, match="no op is named 'mul_mat'$"):
        SimulatedDevice("gpu", ops={"exp", "mul_mat"})


def test_its_memory_runs_out_and_comes_back():
    gpu = SimulatedDevice("gpu", memory=100)
    buffer = gpu.buffer_type.alloc_buffer(60)
    with pytest.raises(gg.OutOfMemoryError, match="40 bytes free"):
        gpu.buffer_type.alloc_buffer(41)
    del buffer
    assert (gpu.free_memory, gpu.peak_memory) == (100, 60)


@pytest.mark.parametrize("waits", [False, True])
def test_a_missing_wait_shows(waits):
    gate = threading.Event()
    slow, quick = SimulatedDevice("slow", delay=lambda: 0 * gate.wait(30)), SimulatedDevice("quick")
    theirs, ours = gg.alloc_tensors(GRAPH, slow.buffer_type), gg.alloc_tensors([Y], quick.buffer_type)
    with slow.init_backend() as producer, quick.init_backend() as consumer:
        producer.graph_compute(GRAPH, theirs)
        if waits:
            consumer.event_wait(producer.event_record())
        consumer.cpy_tensor_async(Y, theirs[Y], ours[Y], Y.max_bytes)
        if not waits:
            consumer.synchronize()
        gate.set()
    assert ours.get(Y).tolist() == [waits] * 4


def test_a_failure_skips_later_work_reaches_events_and_is_reported_once():
    gpu = SimulatedDevice("gpu")
    bindings, backend = gg.alloc_tensors(GRAPH, gpu.buffer_type), gpu.init_backend()
    gpu.fail()
    backend.set_tensor_async(X, bindings[X], np.ones(16, np.uint8))
    backend.graph_compute(GRAPH, bindings)
    for wait in (backend.event_record().synchronize, backend.synchronize):
        with pytest.raises(gg.DeviceError, match=r"gpu failed in a job \(upload\)"):
            wait()
    backend.synchronize()
    assert not gpu.timeline and not bindings.get(Y).any()


@pytest.mark.parametrize("wrong", [{"speed": 0}, {"bandwidth": -1}, {"latency": float("nan")}, {"memory": -1}])
def test_impossible_properties_are_refused(wrong):
    with pytest.raises(gg.ArgumentError, match=next(iter(wrong))):
        SimulatedDevice("gpu", **wrong)


def test_the_caller_does_the_work_when_no_thread_can_be_started(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    plan = gg.compile(gg.input("x", (2,)) + 1, devices=[SimulatedDevice("gpu")])
    monkeypatch.setattr("threading.Thread.start", refuse)
    assert plan(x=[1, 2]).tolist() == plan.submit({"x": [1, 2]}).result(20).tolist() == [2, 3]
