"""What the conformance cases do not reach: int64 at its full width, functions element by element, and long rows."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing.oracle import error

pytestmark = pytest.mark.full

RANDOM = np.random.default_rng


def computed(device, function, *arrays):
    inputs = [gg.input(f"x{n}", array.shape, array.dtype) for n, array in enumerate(arrays)]
    return gg.compile(function(gg, *inputs), devices=[device])(**{f"x{n}": array for n, array in enumerate(arrays)})


def assert_as_numpy(device, function, *arrays):
    with np.errstate(all="ignore"):
        for got, want in zip(computed(device, function, *arrays), function(np, *arrays), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_int64_is_exact_at_every_width(gpu):
    a, b = RANDOM(0).integers(-(2**63), 2**63, (2, 64, 31)) >> np.arange(64)[:, None]
    a[0, :4], b[1] = [-(2**63), 2**63 - 1, 2**60 + 2**36 + 1, 2**32], a[1]

    def function(xp, a, b):
        arithmetic = a * b - abs(a) + -b, xp.maximum(a, b) ^ ~xp.minimum(a, b), (a < b) ^ (a == b), a + 2**40
        folds = xp.sum(a, 0), xp.prod(a | 1, 1), xp.max(a, 1), xp.argmin(b, 0)
        return *arithmetic, *folds, a.astype("float32"), (a.astype("float32") * 0.75).astype("int64")

    assert_as_numpy(gpu, function, a, b)


def test_division_is_pythons_at_every_scale(gpu):
    random = RANDOM(1)
    a, b = (random.standard_normal((2, 1001)) * 10.0 ** random.integers(-15, 15, (2, 1001))).astype(np.float32)
    i, j = random.integers(-(2**31), 2**31, (2, 1001), np.int32) >> random.integers(32, size=(2, 1001), dtype=np.int32)
    assert_as_numpy(gpu, lambda xp, a, b, i, j: (a % b, i % j, i // j), a, b, i, j)


def test_functions_are_within_a_few_units_in_the_last_place(gpu):
    random = RANDOM(2)
    x = random.uniform(-87, 88, 4001).astype(np.float32) * random.choice(np.float32([1, 0.1, 1e-4]), 4001)
    any_float = random.integers(1, 0x7F800000, 4001, np.int32).view(np.float32)

    def function(xp, x, y):
        return xp.exp(x), xp.tanh(x), xp.log(y), xp.sqrt(y), xp.sin(y), xp.cos(x), xp.pow(y, x / 128)

    for got, want in zip(
        computed(gpu, function, x, any_float), function(np, x.astype(float), any_float.astype(float)), strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=4e-9)


def test_long_rows_keep_the_bound(gpu):
    x = RANDOM(3).uniform(1, 2, (1, 2_000_003)).astype(np.float32)
    softmax, normal = computed(gpu, lambda xp, x: (gg.softmax(x), gg.layer_norm(x, eps=0)), x)
    wide = x.astype(float)
    assert error(softmax, (np.exp(wide) / np.exp(wide).sum()).astype(np.float32)) < 1e-12
    assert error(normal, ((wide - wide.mean()) / wide.std()).astype(np.float32)) < 1e-12


def test_a_large_pool_of_equal_pixels_keeps_the_bound(gpu):
    x = np.tile(RANDOM(6).uniform(0.1, 1, (1, 4, 1, 1)).astype(np.float32), (300, 300))
    assert error(computed(gpu, lambda xp, x: gg.avg_pool2d(x, 300), x), x[..., :1, :1]) < 1e-10


@pytest.mark.parametrize("family", ["nvidia", "amd"])
def test_light_kernels_hold_for_other_workgroup_sizes(gpu_with, family):
    x = RANDOM(4).integers(-9, 9, (3, 70, 1100)).astype(np.float32)

    def function(xp, x):
        return x.mT * 2 + x[0, :, 0], xp.sum(x * x, 2), xp.max(x, 1), xp.argmax(x, 0), xp.argmin(x)

    assert_as_numpy(gpu_with(family=family), function, x)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_goes_straight_into_a_cache(either_gpu, interleaved):
    inputs = {"x": RANDOM(5).standard_normal((3, 4, 20)), "at": [5, 0, 5, 2], "positions": [7, -3, 2**40, 100_000]}
    results = []
    for device in (either_gpu, "reference"):
        x, at, positions = (
            gg.input("x", (3, 4, 20)),
            gg.input("at", (4,), "int32"),
            gg.input("positions", (4,), "int64"),
        )
        rotated = gg.rope(x, positions, interleaved=interleaved, frequencies=2.0 ** -np.arange(8))
        plan = gg.compile(gg.set_rows(gg.state((3, 6, 20)), at, rotated), devices=[device])
        results.append(([node.op for node in plan.steps[0].nodes], plan(**inputs)))
    (ops, got), (_, want) = results
    assert ops == ["rope", "set_rows"] and error(got, want) < 1e-10


def test_constant_divisors_and_exponents_and_writes_to_parts(gpu):
    def function(xp, i, x):
        y, z = x * 1, x * 2
        y[1:, 1:-1], z[2, ::3] = y[:-1, 2:], z[3, ::3] + 1
        return i // 7, i % 7, i // 8, i % 8, i**3, x**3, (x * x) ** 0.5, y, z

    i = RANDOM(0).integers(-999, 999, (5, 37), np.int32)
    assert_as_numpy(gpu, function, i, (i // 8).astype(np.float32))
