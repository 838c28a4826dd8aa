import threading

import numpy as np
import pytest
import threadpoolctl

import ggjit as gg
from ggjit.backends.blas import BlasDevice
from ggjit.testing import SimulatedDevice

random = np.random.default_rng(0)


def blas_at(speed):
    device = BlasDevice()
    device.speed = speed
    return device


def product(rows):
    return gg.input("x", (rows, 512)) @ gg.constant(np.ones((512, 512)), "float32")


def devices_of(plan):
    return [split.device.name for split in plan.splits]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("a", "b", "function"),
    [
        ((601, 129), (129, 211), lambda xp, a, b: a @ b),
        ((129, 211), (601, 258), lambda xp, a, b: a.T[::-1] @ b[:, ::2].T),
        ((2, 1, 300, 67), (3, 67, 101), lambda xp, a, b: a @ b),
        ((3, 70, 200), (301, 200), lambda xp, a, b: a @ b.T if xp is np else gg.linear(a, b)),
        ((3000,), (3000, 3000), lambda xp, a, b: a @ b.T if xp is np else gg.linear(a, b)),
    ],
)
def test_products_match_numpy_whatever_the_threads(a, b, function, dtype):
    arrays = {"a": random.random(a, dtype), "b": random.random(b, dtype)}
    y = function(gg, gg.input("a", a, dtype), gg.input("b", b, dtype))
    one, three = (gg.compile(y, devices=["blas"], threads=threads)(**arrays) for threads in (1, 3))
    want = function(
        np, *(array.astype(np.longdouble) if len(a) > 1 else array.astype(float) for array in arrays.values())
    )
    np.testing.assert_allclose(one, want.astype(float), rtol=1e-5 if dtype == "float32" else 1e-12)
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        (product(4), "too small"),
        (product(512) + 1, "only products"),
        (gg.linear(gg.input("x", (512, 512)), gg.constant(np.ones((512, 512)), "float16")), "both be float32"),
    ],
)
def test_it_supports_only_large_float_products(node, reason):
    assert reason in gg.device("blas").supports_op(node).reason


def test_it_is_chosen_only_where_it_is_estimated_to_win():
    y = gg.tanh(product(gg.Dim("rows", max=2048)))
    assert devices_of(gg.compile(y, devices=["cpu", blas_at(0.8)])) == ["cpu"]
    plan = gg.compile(y, devices=["cpu", blas_at(3)])
    assert devices_of(plan) == ["blas", "cpu"] and not any(split.copies for split in plan.splits)
    assert devices_of(plan.variant({"rows": 4})) == ["cpu"]
    for rows in (0, 4, 2048):
        np.testing.assert_allclose(plan(x=np.full((rows, 512), 1 / 512)), np.full((rows, 512), np.tanh(1)), rtol=1e-5)


def test_a_small_gain_does_not_break_a_fusion():
    nominal = SimulatedDevice("idle", ops=())  # beside it, the prices are the same on every machine
    bare, devices = product(8192), ["cpu", blas_at(1.04), nominal]
    assert devices_of(gg.compile(bare, devices=devices)) == ["blas"]
    [step] = gg.compile(gg.tanh(bare), devices=devices).steps
    assert step.device.name == "cpu" and len(step.nodes) == 2


def test_by_default_it_takes_large_complex_products_and_leaves_real_ones_to_cpu():
    x, z = gg.input("x", (256, 256), "float64"), gg.input("z", (256, 256), "complex128")
    assert devices_of(gg.compile(x @ x, strict=True)) == ["cpu"]
    plan, values = gg.compile(z @ z, strict=True), np.random.default_rng(0).normal(size=(256, 512)).view(complex)
    assert devices_of(plan) == ["blas"]
    np.testing.assert_allclose(plan(z=values), np.einsum("ij,jk", values, values), atol=1e-11)


def test_the_librarys_threads_are_held_back_during_a_product_and_none_of_ours_outlast_it(monkeypatch):
    def counts():
        return [pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]

    plan, during, matmul = gg.compile(product(512), devices=["blas"], threads=2), [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *args, **out: during.append(counts()) or matmul(*args, **out))
    with threadpoolctl.threadpool_limits(2, "blas"):
        before, threads = counts(), set(threading.enumerate())
        assert plan(x=np.ones((512, 512))).min() == 512
        assert counts() == before and set(threading.enumerate()) <= threads
    assert during and all(seen == [1] * len(before) for seen in during)
