"""`argsort`, `top_k` and `cumsum` mean what Python's `sorted` and PyTorch say."""

import itertools
import math

import numpy as np
import pytest

import ggjit as gg
from ggjit.kernels.cpu.ops import sorting

RANDOM = np.random.default_rng(0)
N = gg.Dim("n", max=70)
DEVICES = pytest.mark.parametrize("device", ["cpu", "reference"])


def tied(*shape):
    return RANDOM.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, 2, -3], shape).astype("float32")


def python_order(row, descending):
    keys = [(1, 0) if math.isnan(value) else (0, value) for value in row]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)


@DEVICES
@pytest.mark.parametrize("descending", [False, True])
def test_ties_keep_their_order_and_nan_is_largest_at_every_length(device, descending):
    x = gg.input("x", (2, N))
    outputs = gg.argsort(x, descending=descending), *gg.top_k(x, N // 3, largest=descending)
    plan = gg.compile(outputs, devices=[device])
    for size in range(N.max + 1):
        rows = tied(2, size)
        order, values, indices = plan(x=rows)
        assert order.tolist() == [python_order(row, descending) for row in rows]
        assert indices.tolist() == order[:, : size // 3].tolist()
        np.testing.assert_array_equal(values, np.take_along_axis(rows, indices, -1), strict=True)


@pytest.mark.parametrize("descending", [False, True])
def test_a_long_row_is_sorted_in_pieces_to_the_same_order(monkeypatch, descending):
    monkeypatch.setattr(sorting, "PIECE", 6)
    x = gg.input("x", (2, N + 3))
    ks = [0, 3, N // 3, N + 3]
    outputs = gg.argsort(x, descending=descending), *(each for k in ks for each in gg.top_k(x, k, largest=descending))
    plan = gg.compile(outputs, devices=["cpu"])
    assert sum(step.kernel == "merge_pieces" for step in plan.steps) == 5
    for size in range(3, N.max + 4):
        rows = tied(2, size)
        order, *tops = plan(x=rows)
        assert order.tolist() == [python_order(row, descending) for row in rows]
        for values, indices in zip(tops[::2], tops[1::2], strict=True):
            assert indices.tolist() == order[:, : indices.shape[1]].tolist()
            np.testing.assert_array_equal(values, np.take_along_axis(rows, indices, -1), strict=True)


@DEVICES
def test_cumsum_widens_integers_and_keeps_its_axis(device):
    rows = np.full((3, 2), 2**31 - 1, "int32")
    got = gg.compile(gg.cumsum(gg.input("x", (3, 2), "int32"), 0), devices=[device])(x=rows)
    assert got.dtype == "int64"
    assert got[:, 1].tolist() == list(itertools.accumulate([2**31 - 1] * 3))


def test_constants_are_folded():
    values, indices = gg.top_k([3, 9, 5], 2)
    assert (values.numpy().tolist(), indices.numpy().tolist()) == ([9, 5], [1, 2])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: gg.top_k(x, 4), "k is 4, but the axis has only 3"),
        (lambda x: gg.top_k(x, -1), "never negative, not -1"),
        (lambda x: gg.top_k(x, 1.5), "never negative, not 1.5"),
        (lambda x: gg.argsort(x, axis=2), "argsort: axis 2 is out of range"),
        (lambda x: gg.argsort(x[0, 0]), "argsort: axis -1 is out of range"),
        (gg.cumsum, "say which"),
    ],
)
def test_bad_arguments_are_refused_where_the_op_is_built(build, message):
    with pytest.raises(gg.ShapeError, match=message):
        build(gg.input("x", (2, 3)))


def test_k_past_a_live_size_is_refused_before_any_kernel_runs():
    plan = gg.compile(gg.top_k(gg.input("x", (N,)), 3))
    with pytest.raises(gg.ShapeError, match=r"k is 3.*'n': 2"):
        plan(x=[1, 2])
    assert plan(x=[1, 3, 2])[1].tolist() == [1, 2, 0]


def test_a_warm_start_does_not_import_numba_even_for_new_shapes(run_python):
    x = gg.input("x", (2, 9))
    gg.compile((gg.argsort(x), *gg.top_k(x, 2), gg.cumsum(x, 1)))
    script = """
    import sys
    x = gg.input("x", (3,))
    results = gg.compile((gg.argsort(x), *gg.top_k(x, 1), gg.cumsum(x)))(x=[2, 5, 1])
    print([result.tolist() for result in results], "numba" in sys.modules)
    """
    assert run_python(script) == "[[2, 0, 1], [5.0], [1], [2.0, 7.0, 8.0]] False\n"


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float64", "float16", "int64", "bool"])
def test_results_match_pytorch(dtype):
    import torch

    array = (RANDOM.permutation(210).reshape(5, 7, 6) - 100).astype(dtype)
    x, t = gg.input("x", array.shape, dtype), torch.tensor(array)
    ranked = t.long() if dtype == "bool" else t
    outputs = gg.argsort(x, axis=0, descending=True), gg.top_k(x, 3, axis=1)[0], gg.cumsum(x, 1)
    wanted = (ranked.argsort(dim=0, descending=True, stable=True), ranked.topk(3, 1)[0].to(t.dtype), t.cumsum(1))
    for got, want in zip(gg.compile(outputs)(x=array), wanted, strict=True):
        np.testing.assert_array_equal(got, want.numpy(), strict=True)
