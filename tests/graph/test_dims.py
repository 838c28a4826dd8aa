import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ggjit as gg
from ggjit.graph import dims

A, B = gg.Dim("A", max=9), gg.Dim("B", min=2, max=6)
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (lambda a, b: a // (dims.positive_part(b) + 1), lambda a, b: a // (max(b, 0) + 1)),
    "max": (dims.maximum, max),
    "min": (dims.minimum, min),
}
trees = st.recursive(
    st.sampled_from("AB") | st.integers(-5, 9),
    lambda operand: st.tuples(st.sampled_from(list(OPERATIONS)), operand, operand),
    max_leaves=7,
)


def fold(tree, leaves, symbolic):
    if isinstance(tree, tuple):
        name, *operands = tree
        return OPERATIONS[name][not symbolic](*(fold(operand, leaves, symbolic) for operand in operands))
    return leaves.get(tree, tree)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(trees)
def test_expressions_evaluate_as_integers_do_and_stay_within_their_bounds(tree):
    size = fold(tree, {"A": A, "B": B}, symbolic=True)
    low, high = dims.bounds(size)
    for a, b in itertools.product(range(10), range(2, 7)):
        want = fold(tree, {"A": a, "B": b}, symbolic=False)
        assert low <= dims.evaluate(size, {"A": a, "B": b}) == want <= high


def test_equal_sizes_are_equal_however_they_are_written():
    assert (A + 1) * (B - 1) == A * B - A + B - 1
    assert (4 * A * B + 2 * B) // (2 * B) == 2 * A + 1
    assert gg.Dim("A", max=9) == A
    assert A + 3 - A == 3


def test_comparisons_are_decided_by_the_bounds():
    assert A < 10 and B >= 2 and A + B > A and B != 1


@pytest.mark.parametrize("compare", [lambda: A > 3, lambda: A == 1, lambda: A != B, lambda: bool(A), lambda: int(A)])
def test_a_comparison_that_the_bounds_cannot_decide_raises(compare):
    with pytest.raises(gg.ShapeError, match="A"):
        compare()


@pytest.mark.parametrize("bounds", [{"max": -1}, {"min": 3, "max": 2}, {"max": 2.5}, {"min": -1, "max": 2}])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(gg.ShapeError, match="min <= max"):
        gg.Dim("T", **bounds)


def test_one_name_with_two_bounds_is_refused():
    x, y = gg.input("x", (A,)), gg.input("y", (gg.Dim("A", max=5),))
    for build in (lambda: x + y, lambda: gg.Graph((x, y))):
        with pytest.raises(gg.ShapeError, match="'A' is declared twice"):
            build()
