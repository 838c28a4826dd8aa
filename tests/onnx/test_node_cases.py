"""Each of ONNX's own node cases passes or is clearly refused."""

import re

import pytest

from tests.onnx import node_cases

# These repeat the kernels of other cases in long graphs, and would take most of the time to compile.
COMPOSITE = re.compile(
    "attention|causal_conv|grouped|logcum|nonmax|unique|unpack|roialign|resize.*(cubic|alias|crop)|loss|sce|rotary|window|grid|(norm|softmax|cumsumexp).*expanded"
)


@pytest.mark.full
def test_no_case_is_wrong_and_hundreds_pass_on_the_cpu():
    passed = {"cpu": 0, "reference": 0}
    for number, case in enumerate(node_cases.collect()):  # neighbours are variants of one op
        device = "reference" if COMPOSITE.search(case.name) or number % 3 else "cpu"
        passed[device] += node_cases.refusal(case, device) is None
    assert passed["cpu"] >= 250
    assert sum(passed.values()) >= 1750
