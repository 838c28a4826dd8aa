"""An op that a user defines by a lowering. The GPUs' tests run the same ops."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.lowering import apply, reduce
from tests.loops import custom_ops as ops

DEVICES = pytest.mark.parametrize("device", ["cpu", "reference"])
X = gg.input("x", (4,))


@ops.each_op
def test_it_runs_and_fuses(op):
    ops.check_between_other_nodes(op, "reference")
    steps = ops.check_between_other_nodes(op, "cpu")
    assert any(op.__name__ in [node.op for node in step.nodes] and len(step.nodes) > 1 for step in steps)


def test_an_elementwise_one_is_a_products_epilogue():
    ops.check_as_an_epilogue("cpu")


@DEVICES
def test_an_index_from_data_is_checked(device):
    ops.check_a_bad_index(device)


@DEVICES
def test_a_read_past_the_end_is_an_error(device):
    following = gg.custom_op(lambda x: x, lambda out, x: x(out.index[0] + 1), lowering=True)
    with pytest.raises(gg.BoundsError, match="index 4"):
        gg.compile(following(X), devices=[device])(x=np.ones(4))


def test_a_read_that_a_branch_guards_needs_no_check():
    [step] = gg.compile(ops.blur(gg.input("x", (2, ops.N)))).steps
    assert "check" not in step.code("loops")
    assert "check" in gg.compile(ops.entries(X, gg.input("at", (2,), "int32"))).steps[0].code("loops")


def test_an_edited_helper_is_seen():
    helpers = {}
    changed = gg.custom_op(lambda x: x, lambda out, x: helpers["change"](x(*out.index)), lowering=True)
    for helpers["change"] in (lambda x: x + 1, lambda x: x * 7):
        assert gg.compile(changed(X))(x=np.ones(4))[0] == helpers["change"](1)


@pytest.mark.parametrize(
    ("lowering", "message"),
    [
        (lambda out, x: x(), "only 0 indices"),
        (lambda out, x: x(0) * out.index[0], "index meets float32"),
        (lambda out, x: out.index[0] * 0.5, "0.5 meets index"),
        (lambda out, x: out.index[0] / 2, "no divide of index"),
        (lambda out, x: 4 // out.index[0], "only by a size"),
        (lambda out, x: x(x(0)), "is an integer"),
        (lambda out, x: x(0) & x(1), "no and of float32"),
        (lambda out, x: x(0).to("float16"), "computed as float32"),
        (lambda out, x: apply("exp", x(0), x(1)), r"exp\(x\)"),
        (lambda out, x: reduce("mean", 4, x), "one of sum"),
        (lambda out, x: x(0) if x(1) else x(2), "use `select`"),
        (lambda out, x: 0 if out.index[0] == 0 else x(0), "use `equals`"),
        (lambda out, x: 0 if x(0) != x(1) else x(0), "use `equals`"),
        (lambda out, x: x[0], "read by a call"),
        (lambda out, x: reduce("sum", out.index[0] + 1, x), "an integer or a Dim"),
        (lambda out, x: None, "must return an expression"),
    ],
)
def test_a_mistake_is_an_error_at_its_line_when_the_op_is_applied(lowering, message):
    with pytest.raises(gg.GraphError, match=f"test_custom.py:{lowering.__code__.co_firstlineno}: .*{message}"):
        gg.custom_op(lambda x: x, lowering, lowering=True)(X)


def test_it_has_one_output():
    with pytest.raises(gg.ShapeError, match="gives one output"):
        gg.custom_op(lambda x: [x, x], lambda out, x, y: 0, lowering=True)(X)
