"""An op is known by its definition, so several ops may have one name."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import ggjit as gg
from ggjit.backends.reference import ReferenceDevice
from ggjit.graph.op import OPS
from ggjit.testing import SimulatedDevice

X = gg.input("x", (3,))
VALUES = np.array([-1, 0, 1], "float32")


def plus_hundred(x, out):
    for i in range(len(x)):
        out[i] = x[i] + 100


def own(name, module=__name__):
    def function(x, out):
        for i in range(len(x)):
            out[i] = x[i] + 100

    function.__module__ = module
    return gg.custom_op(lambda x: x, function, name=name)


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_an_op_may_have_the_name_of_any_built_in_one(device):
    names = sorted(OPS)
    nodes = [gg.custom_op(lambda x: x, plus_hundred, name=name)(X * 2) for name in names]
    assert [str(node.op) for node in nodes] == names
    plan = gg.compile((gg.tanh(X * 2), *(node * 3 for node in nodes)), devices=[device])
    built_in, *results = plan(x=VALUES)
    np.testing.assert_allclose(built_in, np.tanh(VALUES * 2), rtol=1e-5)
    np.testing.assert_array_equal(results, [(VALUES * 2 + 100) * 3] * len(names))
    assert "custom." not in plan.explain()


def test_a_backend_that_looks_ops_up_by_name_does_not_mistake_a_users():
    class Tabled(ReferenceDevice):
        def supports_op(self, node):
            return node.op in {"tanh": np.tanh, "mine": plus_hundred}

    assert [Tabled().supports_op(op(X)) for op in (gg.tanh, own("tanh"), own("mine"))] == [True, False, True]


def test_a_function_picks_one_of_the_ops_that_share_a_name():
    ops = gg.tanh, own("tanh"), own("tanh", "a_library")
    device = SimulatedDevice("npu")
    for op in ops:
        chosen = [each is op for each in ops]
        assert [bool(SimulatedDevice("npu", ops=[op]).supports_op(each(X))) for each in ops] == chosen
        with gg.register_kernel(op, np.tanh, backend="npu"):
            assert [bool(gg.find_kernels(each(X), device)) for each in ops] == chosen
        with gg.register_kernel((op, "relu"), np.tanh, backend="npu"):
            chains = [gg.relu(each(X)) for each in ops]
            assert [bool(gg.find_kernels(node, device, within=gg.Graph(node))) for node in chains] == chosen


@pytest.mark.parametrize(("name", "modules"), [("tanh", ["mine"]), ("cube", ["mine", "theirs"])])
def test_a_name_is_ambiguous_while_two_ops_have_it(name, modules):
    ops = [own(name, module) for module in modules]
    with pytest.raises(gg.ArgumentError, match=f"'{name}' is ambiguous.*mine"):
        gg.register_kernel(name, plus_hundred)
    with pytest.raises(gg.ArgumentError, match=f"'{name}' is ambiguous.*mine"):
        SimulatedDevice("npu", ops=[name])
    ops.pop()
    assert SimulatedDevice("npu", ops=[name]).supports_op((ops[0] if ops else gg.tanh)(X))


def test_a_name_that_one_module_defines_again_means_the_later_op():
    earlier, later = own("cube"), own("cube")
    with gg.register_kernel("cube", plus_hundred):
        assert [gg.find_kernels(op(X), "cpu")[0].name for op in (earlier, later)] == ["numba", "plus_hundred"]


def test_an_op_that_is_dropped_is_freed():
    op = own("cube")
    with gg.register_kernel(op, plus_hundred):
        gg.compile(op(X))(x=VALUES)
    assert pickle.loads(pickle.dumps(op(X).op)) == "cube"
    reference = weakref.ref(op)
    del op
    gc.collect()
    assert reference() is None


def test_a_backend_cannot_take_a_built_in_ones_name_or_its_kernels():
    with pytest.raises(gg.ArgumentError, match="already a backend named 'cpu'"):
        gg.register_backend("cpu", list)
    assert gg.find_kernels(gg.tanh(X), "cpu") and not gg.find_kernels(gg.tanh(X), SimulatedDevice("cpu:9"))
