import pytest

import ggjit as gg
from ggjit.graph.dtypes import FLOAT32, INT32
from ggjit.loops.expressions import Apply, Axis, apply
from ggjit.loops.ir import Given, Loop, MemRef, Store
from ggjit.loops.verify import verify

ROW, OTHER = Axis.of(4), Axis.of(4, 1)
OUT, X, COUNTS = (MemRef(number, dtype, (4,), (1,)) for number, dtype in enumerate((FLOAT32, FLOAT32, INT32)))


def loop(value):
    return Loop((Store(OUT(ROW), value, (ROW,)),))


@pytest.mark.parametrize(
    ("value", "fault"),
    [
        (X(OTHER), "an axis that it does not run over"),
        (COUNTS(ROW), "int32 is stored as float32"),
        (OUT(ROW) + 1, "reads a buffer that it writes"),
        (Apply(X(ROW).dtype, (X(ROW), COUNTS(ROW)), "add"), "add of"),
        (X(COUNTS(ROW)), "an index is made of"),
        (X(ROW, ROW), "has 2 indices"),
        (Apply(FLOAT32, [X(ROW)], "frobnicate"), "no op frobnicate"),
        (X(ROW).select(X(ROW), 0), "a choice of"),
        (Given.of(0, FLOAT32), "no given values"),
    ],
)
def test_a_malformed_loop_is_refused(value, fault):
    with pytest.raises(gg.GraphError, match=fault):
        verify(loop(value))


def test_a_function_is_refused_only_in_a_loop_that_should_be_legal():
    exp = loop(apply("exp", X(ROW)))
    assert verify(exp) is exp
    with pytest.raises(gg.GraphError, match="no op exp"):
        verify(exp, legal=True)
