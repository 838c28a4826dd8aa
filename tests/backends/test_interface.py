"""Each optional part of a device, written as a third party would, changes what the scheduler does."""

import dataclasses
from unittest.mock import Mock

import numpy as np
import pytest

import ggjit as gg
from ggjit.backends.reference import ReferenceBackend, ReferenceDevice
from ggjit.buffers.host import HostBuffer
from ggjit.testing import SimulatedDevice
from ggjit.testing.simulated_memory import SimulatedBuffer
from tests import plans

X = gg.input("x", (gg.Dim("n", max=64),))


def device_with(backend_type):
    class Custom(ReferenceDevice):
        name = "custom"

        def init_backend(self, **params):
            return backend_type(self)

    return Custom()


def test_a_graph_plan_is_made_once_updated_for_new_sizes_and_freed_with_the_plan():
    log = []

    class Logging(ReferenceBackend):
        def graph_plan_create(self, graph, bindings):
            log.append("create")
            return super().graph_plan_create(graph, bindings)

        def graph_plan_update(self, plan, sizes):
            log.append(sizes["n"])
            super().graph_plan_update(plan, sizes)

        def graph_plan_free(self, plan):
            log.append("free")

        def close(self):
            log.append("close")

    plan = gg.compile(X + 1, devices=[device_with(Logging)])
    assert [plan(x=np.ones(n)).sum() for n in (2, 2, 3)] == [4, 4, 6]
    del plan
    assert log == ["create", 2, 3, "free", "close"]


@pytest.mark.parametrize("keeps", [False, True])
def test_an_alloc_dep_keeps_a_tensor_past_its_last_use(keeps):
    seen = []

    class Peeking(ReferenceBackend):
        def graph_optimize(self, split):
            if keeps:
                split.add_alloc_dep(split.nodes[0], until=split.nodes[-1])

        def graph_compute(self, graph, bindings, sizes=None):
            super().graph_compute(graph, bindings, sizes)
            seen.extend(bindings.get(graph.nodes[0], sizes))

    gg.compile(X + 1 + 2 + 3 + 4, devices=[device_with(Peeking)])(x=[0])
    assert seen == [1 if keeps else 6]


def test_a_backends_own_exception_becomes_an_error_that_names_the_device():
    class Broken(ReferenceBackend):
        def graph_compute(self, graph, bindings, sizes=None):
            raise OSError("the link is down")

    plan = gg.compile(X + 1, devices=[device_with(Broken)])
    for call in (lambda: plan(x=[1]), lambda: plan.submit({"x": [1]}).result(30)):
        with pytest.raises(gg.DeviceError, match="custom failed: OSError: the link is down") as caught:
            call()
        assert isinstance(caught.value.__cause__, OSError)


def test_a_device_on_unified_memory_reads_weights_where_they_lie():
    class Unified(SimulatedDevice):
        def buffer_from_host(self, array):
            buffer = SimulatedBuffer(self.buffer_type, array.nbytes)
            buffer.hidden = HostBuffer(buffer.hidden.type, array)
            return buffer

    y = gg.linear(gg.input("x", (64,)), np.eye(64))
    devices = plain, unified = SimulatedDevice("plain"), Unified("unified")
    assert [gg.compile(y, devices=[device])(x=np.ones(64)).sum() for device in devices] == [64, 64]
    assert plain.peak_memory - unified.peak_memory == 64 * 64 * 4
    assert all(vars(unified.capabilities).values()) and not plain.capabilities.buffer_from_host


def test_the_hosts_side_of_a_copy_lies_in_the_devices_pinned_memory():
    plan = gg.compile(-gg.exp(-X), devices=[gpu := SimulatedDevice("gpu", ops={"exp"}), "cpu"])
    assert plan.memory["gpu pinned"] >= X.max_bytes
    assert plans.slot_of(plan, plan.steps[0].nodes[-1], plan.steps[0]).buffer.type is gpu.host_buffer_type
    np.testing.assert_allclose(plan(x=[0, 1]), -np.exp([0, -1]), rtol=1e-6)


def test_the_cpu_wraps_an_array_with_no_copy():
    array = np.zeros(4, np.uint8)
    gg.device("cpu").buffer_from_host(array).clear(7)
    assert array.tolist() == [7] * 4


def test_a_devices_own_estimate_decides_placement():
    class GoodAtExp(ReferenceDevice):
        name, speed = "special", 1

        def estimate(self, node, sizes):
            return 0 if node.op == "exp" else 1

    plan = gg.compile(gg.tanh(gg.exp(X)), devices=[GoodAtExp(), "cpu"])
    assert [split.device.name for split in plan.splits] == ["special", "cpu"]
    assert not any(split.copies for split in plan.splits)


def test_pinned_memory_can_be_written_with_public_names_alone():
    arrays = []

    class Pinned(gg.BufferType):
        name, is_host = "pinned", True

        def alloc_buffer(self, size):
            arrays.append(np.zeros(size, np.uint8))
            return gg.device("cpu").buffer_from_host(arrays[-1])

    gpu = SimulatedDevice("gpu", ops={"exp"})
    gpu.host_buffer_type = Pinned()
    np.testing.assert_allclose(gg.compile(-gg.exp(-X), devices=[gpu, "cpu"])(x=[0, 1]), -np.exp([0, -1]), rtol=1e-6)
    assert any(array.any() for array in arrays)


def test_a_backend_can_fuse_steps_with_public_names_alone():
    class Fusing(gg.Backend):
        def graph_optimize(self, split):
            first, last = split.steps
            split.steps = [dataclasses.replace(last, nodes=split.nodes, inputs=first.inputs, kernel="exp_tanh")]

        def graph_compute(self, graph, bindings, sizes=None):
            [step] = graph.steps
            assert step.nodes[0] not in bindings
            bindings.set(*step.outputs, np.tanh(np.exp(bindings.array(*step.inputs, sizes))), sizes)

    plan = gg.compile(gg.tanh(gg.exp(X)), devices=[device_with(Fusing)])
    np.testing.assert_allclose(plan(x=[0, 1]), np.tanh(np.exp([0, 1])), rtol=1e-6)
    assert [step.kernel for step in plan.steps] == ["exp_tanh"]


def test_a_compile_that_cannot_get_its_memory_closes_its_backends():
    class Taken(SimulatedDevice):
        free_memory = 1 << 30  # as if another program took it after the plan had asked

        def init_backend(self, **params):
            self.backend = Mock(wraps=super().init_backend())
            return self.backend

    with pytest.raises(gg.OutOfMemoryError, match="cannot give"):
        gg.compile(gg.state((99,)) + 1, devices=[device := Taken("gpu", memory=0)])
    device.backend.close.assert_called_once()


def test_a_device_that_lacks_a_name_is_refused():
    nameless = type("Nameless", (gg.Device,), {"supports_op": None, "init_backend": None, "memory": 1})()
    with pytest.raises(gg.DeviceError, match="this Nameless has no name, type"):
        gg.compile(X + 1, devices=[nameless])
