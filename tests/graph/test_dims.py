import itertools
import operator

import numpy as np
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


single_dim_trees = st.recursive(
    st.just("T") | st.integers(-700, 700),
    lambda operand: (
        st.tuples(st.sampled_from(["+", "-", "max", "min"]), operand, operand)
        | st.tuples(st.sampled_from(["//", "*"]), operand, st.integers(1, 6))
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(single_dim_trees)
def test_the_bounds_in_one_dim_are_exact(tree):
    size = fold(tree, {"T": gg.Dim("T", min=3, max=1500)}, symbolic=True)
    values = [fold(tree, {"T": t}, symbolic=False) for t in range(3, 1501)]
    assert dims.bounds(size) == (min(values), max(values))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(trees)
def test_bounds_hold_where_there_are_too_many_sizes_to_try(tree):
    size = fold(tree, {"A": gg.Dim("A", max=10**6), "B": gg.Dim("B", min=2, max=10**6)}, symbolic=True)
    low, high = dims.bounds(size)
    for a, b in itertools.product([0, 1, 2, 5, 11, 4097, 10**6 - 1, 10**6], [2, 3, 7, 4096, 10**6]):
        assert low <= dims.evaluate(size, {"A": a, "B": b}) == fold(tree, {"A": a, "B": b}, symbolic=False) <= high


EQUAL_SIZES = [
    lambda n, m: (n // 2 // 2, n // 4),
    lambda n, m: (n // 1000 // 1000 * m, m * (n // 10**6)),
    lambda n, m: (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
    lambda n, m: (2 * n // 6, n // 3),
    lambda n, m: (-(-n // 7), (n + 6) // 7),
    lambda n, m: (n // 3 + (n + 1) // 3 + (n + 2) // 3, n),
    lambda n, m: ((n + m) // 2 + (n + m + 1) // 2, n + m),
    lambda n, m: (n % 6 % 3, n % 3),
    lambda n, m: (dims.minimum(n // 320 * 320, n), n - n % 320),
    lambda n, m: (dims.minimum(n // 10**6 * 10**6, n), n - n % 10**6),
    lambda n, m: (dims.minimum(n // (m + 1) * (m + 1), n), n - n % (m + 1)),
    lambda n, m: (dims.positive_part(dims.minimum(n, m)), dims.minimum(m, n)),
    lambda n, m: (dims.positive_part(n - 5) // 2 + dims.positive_part(n - 4) // 2, dims.positive_part(n - 5)),
]


@pytest.mark.parametrize("bound", [9, 4000, 10**7, 2**50])
@pytest.mark.parametrize("sizes", EQUAL_SIZES)
def test_equal_sizes_are_equal_at_any_bound(sizes, bound):
    a, b = sizes(gg.Dim("n", max=bound), gg.Dim("m", max=min(bound, 10**7)))
    assert a == b and dims.same(a, b) and not dims.same(a, b + 1)


def test_sizes_that_differ_at_one_value_are_not_the_same():
    n = gg.Dim("n", max=10**9)
    spike = dims.positive_part(1 - dims.maximum(n - 123_456, 123_456 - n))
    assert not dims.same(n // 2 + spike, n // 2)


def test_a_signal_is_cut_into_frames_at_a_large_bound():
    T = gg.Dim("T", max=1_000_000)
    x, signal = gg.input("x", (T,)), np.arange(1000, dtype=np.float32)
    plan = gg.compile([x[: T // 320 * 320].reshape((T // 320, 320)), x[::2][::2] + x[::4]])
    frames, quarter = plan(x=signal)
    assert frames.tolist() == signal[:960].reshape(3, 320).tolist() and quarter.tolist() == (2 * signal[::4]).tolist()


@pytest.mark.parametrize("step", [2, 3])
def test_repeated_shuffles_do_not_double_the_size_expression(step):
    y, want = gg.input("x", (gg.Dim("T", max=1000),)), (x := np.arange(777, dtype=np.float32))
    for _ in range(24):
        y, want = gg.concat([y[1::2], y[::step]]), np.concatenate([want[1::2], want[::step]])
    assert len(dims.key(y.shape[0])) < 1000
    assert gg.compile(y, devices=["reference"])(x=x).tolist() == want.tolist()


def test_a_concat_of_many_dims_has_few_copies_that_need_them_all():
    arrays = {f"x{n}": np.full((2, n % 5), n, np.float32) for n in range(80)}
    y = gg.concat([gg.input(name, (2, gg.Dim(name, max=9))) for name in arrays], axis=1)
    assert sum(len(node.inputs) * len(dims.dims_in(node.shape)) for node in gg.Graph(y).nodes) < 80 * 80 / 3
    plan = gg.compile(y, devices=["cpu"])
    assert sum(len(launch.dims) for step in plan.steps for launch in step.work) < 80 * 80 / 3
    assert plan(**arrays).tolist() == np.hstack([*arrays.values()]).tolist()
