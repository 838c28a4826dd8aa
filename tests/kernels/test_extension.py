"""Users' kernels: which wins, what they are given, and how they are found and undone."""

import numpy as np
import pytest

import ggjit as gg
from examples.plugin.ggjit_toy import ToyDevice
from ggjit import discovery
from ggjit.kernels import registry

X = gg.input("x", (2, 3))
VALUES = np.array([[-1, 0, 1], [2, 3, 4]], "float32")


def plus_hundred(x, out):
    for i in range(len(x)):
        out[i] = x[i] + 100


def difference(a, b, out):
    for i in range(len(out)):
        out[i] = a[i] - b[i]


def kernels(output):
    return [step.kernel for step in gg.compile(output, devices=["cpu"]).steps]


def test_a_users_kernel_outranks_every_built_in_one_by_default():
    discovery.load_package("ggjit.kernels.cpu.ops")
    assert max(each.priority for entry in registry._kernels.values() for each in entry if each.is_builtin) < 1000


def test_a_decorated_kernel_serves_plans_compiled_until_it_is_undone():
    kernel = gg.register_kernel("relu", rows=True)(plus_hundred)
    try:
        plan = gg.compile(gg.relu(X))
    finally:
        kernel.undo()
    kernel.undo()
    assert plan(x=VALUES).tolist() == (VALUES + 100).tolist()
    assert kernels(gg.relu(X)) == ["elementwise"]
    kernel([1], out := [0])
    assert out == [101]


def test_one_handle_undoes_stacked_decorators():
    with gg.register_kernel("relu", rows=True)(gg.register_kernel("tanh", rows=True)(plus_hundred)):
        assert kernels(gg.relu(gg.tanh(X))) == ["plus_hundred"] * 2
    assert kernels(gg.relu(gg.tanh(X))) == ["elementwise"]


def test_the_highest_priority_that_applies_wins_and_each_loser_has_a_reason():
    def register(name, priority, **conditions):
        return gg.register_kernel("relu", plus_hundred, name=name, priority=priority, rows=True, **conditions)

    with (
        register("low", -1),
        register("first", 5, requires=lambda cpu: cpu.features is gg.device("cpu").features),
        register("second", 5),
        register("quantum", 9, requires=lambda cpu: "qubits" in cpu.features),
        register("probe", 8, requires=lambda cpu: open("/no/such/driver").close()),
        register("vectors", 7, supports=lambda node: node.ndim == 1),
    ):
        [step] = gg.compile(gg.relu(X)).steps
        found = gg.find_kernels(gg.relu(X), "cpu", rejected=True)
        assert [kernel.name for kernel in gg.find_kernels(gg.relu(X))] == ["first", "second", "elementwise", "low"]
    assert [(kernel.name, bool(kernel)) for kernel in found[:4]] == [
        ("quantum", False),
        ("probe", False),
        ("vectors", False),
        ("first", True),
    ]
    assert (step.kernel, found[3].function) == ("first", plus_hundred)
    for clause in ("quantum (requires said no)", "probe (requires raised FileNotFound", "second (registered later)"):
        assert f"; not {clause}" in step.reason
    assert "; not elementwise (priority 0 is lower)" in step.reason


@pytest.mark.parametrize(
    ("op", "build"),
    [
        ("relu", lambda: gg.relu(X * 2) + 1),
        ("relu", lambda: gg.relu(gg.linear(X, np.eye(3))) + 1),
        ("relu", lambda: gg.sum(gg.relu(X), -1)),
        ("relu", lambda: X + gg.relu(np.ones(3, "f"))),
        ("rms_norm", lambda: gg.linear(gg.rms_norm(X), np.eye(3))),
        ("rms_norm", lambda: gg.rms_norm(X) * np.ones(3)),
    ],
)
def test_no_fusion_or_rewrite_takes_a_node_from_a_users_kernel(op, build):
    assert len(before := kernels(build())) == 1
    with gg.register_kernel(op, plus_hundred, rows=True, attrs=["eps"], priority=1):
        after = kernels(build())
    assert "plus_hundred" in after and set(before) <= {*after, "norm"}


def test_a_chain_wins_over_built_in_fusion_and_gets_broadcast_operands():
    with gg.register_kernel(("add", "relu"), difference, rows=True):
        plan = gg.compile(gg.relu(X * 2 + 1) * 3)
    assert [step.kernel for step in plan.steps] == ["elementwise", "difference", "elementwise"]
    assert plan(x=VALUES).tolist() == ((VALUES * 2 - 1) * 3).tolist()


def test_a_norm_that_a_chain_reads_is_not_folded_into_a_neighbouring_product():
    def first_input(x, w, out):
        for i in range(len(out)):
            out[i] = x[i]

    norm = gg.rms_norm(X, eps=0)
    with gg.register_kernel(("linear", "relu"), first_input, rows=(1, 2)):
        plan = gg.compile((gg.relu(gg.linear(norm, np.eye(3))), gg.linear(norm, 2 * np.eye(3))))
    want = VALUES / np.sqrt(np.mean(VALUES**2, -1, keepdims=True))
    np.testing.assert_allclose(plan(x=VALUES), [want, 2 * want], rtol=1e-6)


def test_a_chain_matches_only_through_a_first_operand_that_nothing_else_reads():
    y = gg.tanh(X)
    with gg.register_kernel(("tanh", "subtract"), difference, rows=True):
        assert kernels(y - X) == ["difference"]
        for outputs in (X - y, y - y, (y - X, y)):
            assert "difference" not in kernels(outputs)
        node = y - X
        assert gg.find_kernels(node)[0].name == "elementwise"
        assert [each.op for each in gg.find_kernels(node, within=gg.Graph(node))[0].nodes] == ["tanh", "subtract"]
        with gg.register_kernel("tanh", plus_hundred, rows=True):
            assert kernels(y - X) == ["plus_hundred", "elementwise"]


def test_a_keyword_only_parameter_gets_the_attribute():
    def shifted(x, out, *, eps):
        for i in range(len(x)):
            out[i] = x[i] + eps

    with gg.register_kernel("rms_norm", shifted, rows=True):
        assert gg.compile(gg.rms_norm(X, eps=0.5))(x=VALUES).tolist() == (VALUES + 0.5).tolist()


@pytest.mark.parametrize(
    ("node", "attrs", "reason"),
    [
        (gg.gelu(X), [], ""),
        (gg.gelu(X, "tanh"), [], "does not understand approximate='tanh'"),
        (gg.gelu(X, "tanh"), ["approximate"], ""),
        (gg.softmax(X), [], ""),
        (gg.rms_norm(X), [], ""),
        (gg.rms_norm(X, eps=0.1), [], "does not declare the attribute eps"),
        (gg.sum(X, 1), [], "does not declare the attribute axis"),
        (gg.pad(X, (1, 1)), [], "does not declare the attribute widths"),
        (gg.softmax(X, 0), [], "does not declare the attribute axis"),
        (gg.rms_norm(X, np.ones(3)), ["eps"], "2 inputs and 1 outputs"),
        (gg.relu(X.astype("float16")), [], "numba has no float16"),
    ],
)
def test_a_kernel_is_passed_over_for_a_node_that_it_would_misread(node, attrs, reason):
    with gg.register_kernel(node.op, plus_hundred, attrs=attrs):
        found = gg.find_kernels(node, "cpu", rejected=True)[0]
    assert (found.name, bool(found)) == ("plus_hundred", not reason)
    assert reason in found.reason


def test_a_kernel_that_fits_no_node_draws_a_warning_unless_it_declines_them():
    weighted = gg.rms_norm(X, np.ones(3))
    with gg.register_kernel("rms_norm", plus_hundred, rows=True):
        with pytest.warns(gg.GgjitWarning, match="plus_hundred is not used for <rms_norm.*2 inputs and 1 outputs"):
            assert kernels(weighted) == ["norm"]
        assert kernels(gg.rms_norm(weighted)) == ["norm", "plus_hundred"]
    with gg.register_kernel("rms_norm", plus_hundred, rows=True, supports=lambda node: len(node.inputs) == 1):
        assert kernels(weighted) == ["norm"]


def test_a_step_on_a_users_backend_is_named_after_its_kernel():
    npu = type("Npu", (ToyDevice,), {"name": "npu:1"})()
    with gg.register_kernel("tanh", np.tanh, name="hyperbolic", backend="npu"):
        plan = gg.compile(gg.tanh(X), devices=[npu])
        np.testing.assert_allclose(plan(x=VALUES), np.tanh(VALUES))
    assert [step.kernel for step in plan.steps] == ["hyperbolic"]


def test_another_backends_kernels_do_not_touch_the_cpu():
    with gg.register_kernel("relu", np.abs, backend="npu"):
        assert [kernel.name for kernel in gg.find_kernels(gg.relu(X))] == ["elementwise"]
        assert kernels(X + gg.relu(np.ones(3, "f"))) == ["elementwise"]


@pytest.mark.parametrize(
    ("ops", "options", "message"),
    [
        ("rleu", {}, "did you mean relu"),
        ((), {}, "expected an op's name"),
        (np.tanh, {}, "expected an op's name"),
        ("relu", {"backend": "webgpu"}, "only cpu runs users' kernels"),
        ("reshape", {}, "no kernel computes"),
        ("set_rows", {}, "writes to a state"),
        ("relu", {"priority": "high"}, "priority must be an integer"),
        ("relu", {"requires": True}, "requires must be a function"),
        ("relu", {"backend": "npu", "rows": True}, "rows is for cpu"),
    ],
)
def test_a_bad_registration_is_refused(ops, options, message):
    with pytest.raises(gg.ArgumentError, match=message):
        gg.register_kernel(ops, plus_hundred, **options)
