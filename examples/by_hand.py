"""Computes a graph with no scheduler, as ggml is driven: a device, a backend, memory, and then the graph."""

import numpy as np

import ggjit as gg
from ggjit.testing import SimulatedDevice

weights = np.arange(6, dtype=np.float32).reshape(2, 3)
x = gg.input("x", (gg.Dim("rows", max=8), 3))
y = gg.relu(gg.linear(x, weights))
graph = gg.Graph(y)
values = np.array([[1, 0, 1], [1, 0, -1]], np.float32)
sizes = {"rows": len(values)}

# Once, on the CPU. Every node has memory of its own, so any of them can be read afterwards.
device = gg.device(type="cpu")
assert all(device.supports_op(node) for node in graph.nodes)
bindings = gg.alloc_tensors(graph, device.buffer_type)
bindings.set(x, values, sizes)
with device.init_backend(threads=2) as backend:
    backend.graph_compute(graph, bindings, sizes)
expected = bindings.get(y, sizes)
print(expected)
assert np.array_equal(expected, np.maximum(values @ weights.T, 0))

# Many times, on a device with its own memory: one stream copies, another computes, and events order them.
device = SimulatedDevice("gpu")
bindings = gg.alloc_tensors(graph, device.buffer_type)
result = np.empty((2, 2), np.float32)
with device.init_backend() as copier, device.init_backend() as computer:
    graph_plan = computer.graph_plan_create(graph, bindings)
    computer.graph_plan_update(graph_plan, sizes)
    for scale in (1, 2, 3):
        copier.set_tensor_async(x, bindings[x], (scale * values).reshape(-1).view(np.uint8))
        computer.event_wait(copier.event_record())
        computer.graph_plan_compute(graph_plan)
        copier.event_wait(computer.event_record())
        copier.get_tensor_async(y, bindings[y], result.reshape(-1).view(np.uint8))
        copier.synchronize()
        assert np.array_equal(result, scale * expected)
    computer.graph_plan_free(graph_plan)
