"""A plug-in: a device whose support and kernels come from the registry."""

import numpy as np

import ggjit as gg

GGJIT_INTERFACE = 1


class ToyBackend(gg.Backend):
    def graph_compute(self, graph, bindings, sizes=None):
        for node in graph.nodes:
            if not (node.is_leaf or node.is_view):
                kernel = gg.find_kernels(node, self.device)[0]
                *inputs, out = (bindings.array(tensor, sizes or {}) for tensor in (*node.inputs, node))
                with np.errstate(all="ignore"):
                    kernel.function(*inputs, out=out)


class ToyDevice(gg.Device):
    name = "toy:0"
    type = "accelerator"
    description = "NumPy's ufuncs"
    memory = 2**30
    priority = -1
    speed = 0.2

    def supports_op(self, node):
        return gg.find_kernels(node, self)

    def init_backend(self, **params):
        return ToyBackend(self)


def register():
    gg.register_backend("toy", lambda: [ToyDevice()])
    for op, ufunc in {gg.add: np.add, gg.multiply: np.multiply, gg.tanh: np.tanh}.items():
        gg.register_kernel(op, ufunc, backend="toy", supports=lambda node: node.dtype == "float32")
