"""A program goes on working when a release adds an op or a backend under a name that the program uses."""

from types import SimpleNamespace

import numpy as np
import pytest

import ggjit as gg
from ggjit import discovery
from ggjit.backends import registry
from ggjit.backends.reference import ReferenceDevice
from ggjit.graph.op import OPS
from ggjit.kernels import registry as kernels
from ggjit.testing import SimulatedDevice

X = gg.input("x", (3,))
VALUES = np.array([-1, 0, 1], "float32")


@pytest.fixture
def own_tanh():
    @gg.custom_op(lambda x: x)
    def tanh(x, out):
        for i in range(len(x)):
            out[i] = x[i] + 100

    yield tanh
    del OPS["custom.tanh"]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_users_op_and_a_built_in_one_of_its_name_each_keep_their_meaning(own_tanh, device):
    plan = gg.compile((own_tanh(X * 2) + 1, gg.tanh(X * 2) + 1), devices=[device])
    np.testing.assert_allclose(plan(x=VALUES), [VALUES * 2 + 101, np.tanh(VALUES * 2) + 1], rtol=1e-5)
    assert (own_tanh(X).op, gg.tanh(X).op) == ("custom.tanh", "tanh")


def test_the_user_names_their_own_op_and_a_plug_in_the_built_in_one(own_tanh):
    device, handles = SimulatedDevice("npu", ops={"tanh"}), []
    assert device.supports_op(own_tanh(X)) and not device.supports_op(gg.tanh(X))

    def register():
        handles.append(gg.register_kernel("tanh", np.tanh, backend="npu"))

    plugin = SimpleNamespace(GGJIT_INTERFACE=1, register=register)
    assert discovery._start(SimpleNamespace(value="vendor.plugin", load=lambda: plugin)) is None
    with handles[0], gg.register_kernel("tanh", np.add, backend="npu"):
        assert [kernel.function for kernel in gg.find_kernels(own_tanh(X), device)] == [np.add]
        assert [kernel.function for kernel in gg.find_kernels(gg.tanh(X), device)] == [np.tanh]


def test_a_later_built_in_backend_gives_way_to_a_users_of_its_name():
    built_in, own = (type("Metal", (ReferenceDevice,), {"name": "metal:0"})() for _ in range(2))

    def list_built_in():
        return [built_in]

    list_built_in.__module__ = "ggjit.backends.metal"
    with registry.register_backend("metal", list_built_in):
        for name in ("metal", "apple"):
            with gg.register_backend(name, lambda: [own]):
                assert gg.device("metal:0") is own
            assert gg.device("metal:0") is built_in
    with pytest.raises(gg.ArgumentError, match="already a backend named 'cpu'"):
        gg.register_backend("cpu", list)


def test_a_users_backend_and_a_built_in_one_of_its_name_share_no_kernels():
    discovery.load_package("ggjit.kernels.gpu.ops")
    before = dict(kernels._kernels)
    with gg.register_kernel("tanh", np.tanh, backend="webgpu"):
        assert [kernel.function for kernel in gg.find_kernels(gg.tanh(X), SimulatedDevice("webgpu:9"))] == [np.tanh]
        assert kernels._kernels["webgpu", "tanh"] == before["webgpu", "tanh"]


def test_a_users_kernel_outranks_every_built_in_one_by_default():
    for family in ("cpu", "gpu", "cuda"):
        discovery.load_package(f"ggjit.kernels.{family}.ops")
    assert max(each.priority for entry in kernels._kernels.values() for each in entry if each.is_builtin) < 1000
