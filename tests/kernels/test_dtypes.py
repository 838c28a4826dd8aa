"""Arithmetic on `cpu` in each dtype of the Array API, value by value against NumPy."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.op import OPS
from tests.kernels.isas import NATIVE, device_for
from tests.loops.interpreting import interpreted
from tests.platforms import not_on_windows

INTEGERS = ["int8", "uint8", "uint32", "int64", "uint64"]
INTEGERS += [pytest.param(dtype, marks=pytest.mark.full) for dtype in ("int16", "uint16", "int32")]


def compute(functions, *arrays, isa=NATIVE[0]):
    """Each function is an op's name, or takes tensors."""
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    tensors = [gg.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    outputs = [(OPS[each].build if isinstance(each, str) else each)(*tensors) for each in functions]
    return gg.compile(outputs, devices=[device_for(isa)], strict=True)(**inputs)


@pytest.fixture(autouse=True)
def quiet_arithmetic():
    with np.errstate(all="ignore"):
        yield


def special(dtype):
    info = np.finfo(dtype)
    sizes = np.array([0, 0.5, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([sizes, -sizes])


def floats(dtype, seed=0):
    """Of every size, and many near 0, near 1 and near the ends of `exp`."""
    random, edge = np.random.default_rng(seed), math.log(np.finfo(dtype).max)
    spread = random.normal(size=1500) * np.exp2(random.uniform(-30, 25, 1500))
    parts = [random.uniform(-limit, limit, 1000) for limit in (1, 6, 40, 1.06 * edge)]
    parts += [spread, 1 + spread / 2**25, edge + random.uniform(-1, 1, 200), np.arange(1, 500) * (math.pi / 2)]
    hardest_angle = 6381956970095103 * 2.0**797
    values = np.concatenate([*parts, [hardest_angle], np.frombuffer(random.bytes(8000), dtype)], dtype=dtype)
    return np.concatenate([random.permutation(values), special(dtype)])


def pairs(values, others, ends):
    grids = (grid.ravel() for grid in np.meshgrid(ends, ends))
    return [np.concatenate(parts) for parts in zip((values, others), grids, strict=True)]


def assert_within(ulps, got, exact, floor=0):
    want = exact.astype(got.dtype)
    is_usual = np.isfinite(want) & (want != 0)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    np.testing.assert_array_equal(got[np.isinf(want)], want[np.isinf(want)])
    np.testing.assert_allclose(got[want == 0], 0, atol=max(floor, np.finfo(got.dtype).smallest_subnormal))
    assert floor or np.array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    last_place = np.spacing(np.minimum(abs(want), np.finfo(got.dtype).max / 2))
    assert (abs(got - exact) / np.maximum(last_place, floor))[is_usual].max() <= ulps


TESTED_IN_FLOAT32 = {"exp", "log", "sin", "cos", "tanh", "erf", "pow", "remainder"}  # by test_functions.py


def variants(names, *delicate):
    """Those that rely on exact products also run on the last ISA, which has no fused one."""
    cases = [(name, "float64", NATIVE[0]) for name in names.split()]
    cases += [(name, "float32", NATIVE[0]) for name in names.split() if name not in TESTED_IN_FLOAT32]
    return [*cases, *((name, "float64", NATIVE[-1]) for name in delicate)]


def whole_vectors(x):
    """With no tail to compile."""
    return x[len(x) % 64 :]


UNARY = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh trunc erf"
BINARY = "pow atan2 hypot logaddexp remainder floor_divide copysign"


@pytest.mark.parametrize(("name", "dtype", "isa"), variants(UNARY, "exp", "sin"))
def test_a_function_is_within_a_few_ulps_and_keeps_its_special_values(name, dtype, isa):
    x = whole_vectors(floats(dtype))
    exact = np.vectorize(math.erf)(x) if name == "erf" else getattr(np, name)(x.astype(np.longdouble))
    assert_within(5, compute([name], x, isa=isa)[0], exact)


@pytest.mark.parametrize(("name", "dtype", "isa"), variants(BINARY, "pow", "remainder"))
def test_a_function_of_two_floats_is_too(name, dtype, isa):
    a, b = map(whole_vectors, pairs(floats(dtype), floats(dtype, 1), special(dtype)))
    if name == "pow":  # many results near the ends of the range
        b[:3000] = np.random.default_rng(2).uniform(-1, 1, 3000) * np.finfo(dtype).maxexp / np.log2(abs(a[:3000]))
    exact = getattr(np, name)(a.astype(np.longdouble), b.astype(np.longdouble))
    ulps = {"remainder": 0.501, "copysign": 0, "pow": 2}.get(name, 4)
    assert_within(ulps, compute([name], a, b, isa=isa)[0], exact, np.finfo(dtype).eps * (name == "logaddexp"))


@pytest.mark.parametrize(("dtype", "most"), [("float32", 10), ("float64", 22)])
def test_whole_powers_and_their_logarithms_are_exact(dtype, most):
    counts = np.arange(-most, most + 1).astype(dtype)
    tens = np.array([f"1e{count:.0f}" for count in counts], dtype)
    np.testing.assert_array_equal([*compute(["log10"], tens), *compute(["log2"], 2**counts)], [counts, counts])
    cases = [(base, n, base**n) for base in range(1, 200) for n in range(40) if base**n < 2 / np.finfo(dtype).eps]
    bases, exponents, powers = whole_vectors(np.array(cases, dtype)).T
    np.testing.assert_array_equal(compute(["pow"], bases, exponents)[0], powers)


def test_the_tail_of_gelu_keeps_its_digits_in_float64():
    x = np.linspace(-37, 9, 3001)
    np.testing.assert_allclose(compute(["gelu"], x)[0], x * np.vectorize(math.erfc)(-x * 0.5**0.5) / 2, rtol=4e-15)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_nextafter_takes_one_step_of_the_dtype(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = np.array([0, 1, 1.5, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2))
    np.testing.assert_array_equal(compute(["nextafter"], a, b)[0].astype(float), np.nextafter(a, b).astype(float))


def integers(dtype, seed=0):
    random, info = np.random.default_rng(seed), np.iinfo(dtype)
    return random.integers(info.min, info.max, 400, dtype) >> random.integers(0, info.bits, 400, dtype)


def integer_ends(dtype):
    info = np.iinfo(dtype)
    return np.array(
        [info.min, info.max, info.max // 2 + 1, 0, 1, 2, 7, info.bits - 1, info.bits, -bool(info.min)], dtype
    )


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_arithmetic_is_numpys(dtype):
    a, b = pairs(integers(dtype), integers(dtype, 1), integer_ends(dtype))
    names = "multiply floor_divide remainder maximum minimum less greater_equal bitwise_left_shift bitwise_right_shift"
    for name, got in zip(names.split(), compute(names.split(), a, b), strict=True):
        np.testing.assert_array_equal(got, getattr(np, name)(a, b), name, strict=True)
    names = "abs negative sign bitwise_invert ceil isfinite sum prod max min argmax argmin"
    for name, got in zip(names.split(), compute(names.split(), a), strict=True):
        np.testing.assert_array_equal(got, getattr(np, name)(a) if name != "ceil" else a, name, strict=True)
    np.testing.assert_array_equal(compute(["pow"], a, b & 127)[0], a ** (b & 127))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_conversions_of_integers_wrap_and_those_of_floats_saturate(dtype):
    a, info = np.concatenate([integers(dtype), integer_ends(dtype)]), np.iinfo(dtype)
    targets = ["bool", "int8", "uint16", "int64", "uint64", "float32", "float64"]
    for target, got in zip(targets, compute([lambda x, to=to: x.astype(to) for to in targets], a), strict=True):
        np.testing.assert_array_equal(got, a.astype(target), strict=True)
    for source in ("float32", "float64"):
        x = np.concatenate([a.astype(source), a.astype(source) * 1.7, special(source)])
        want = [0 if each != each else int(min(max(each, info.min), info.max)) for each in x.tolist()]
        assert compute([lambda x: x.astype(dtype)], x)[0].tolist() == want


def test_float64_is_rounded_once_to_float16():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(float)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), special("float64")])
    np.testing.assert_array_equal(compute([lambda x: x.astype("float16")], x)[0], x.astype("float16"))


def test_rows_and_images_keep_float64s_precision():
    x = np.random.default_rng(0).normal(size=(2, 3, 9, 38))
    functions = [
        gg.softmax,
        gg.layer_norm,
        lambda x: gg.rms_norm(x, np.ones(38, "f")),
        lambda x: gg.avg_pool2d(x, 3, padding=1),
        lambda x: gg.max_pool2d(x, 2),
        lambda x: gg.interpolate(x, (13, 20), mode="bilinear"),
        lambda x: gg.rope(x, np.arange(9)),
        lambda x: gg.sigmoid(x).astype("float16"),
    ]
    for function, got in zip(functions, compute(functions, x), strict=True):
        want = gg.compile(function(gg.input("x", x.shape, x.dtype)), devices=["reference"])(x=x)
        np.testing.assert_allclose(got, want, atol=1e-14, rtol=1e-14, strict=True)


def complexes(dtype, seed=0):
    """Of many sizes, and on both sides of each branch cut."""
    random = np.random.default_rng(seed)
    parts = random.normal(size=(2, 960)) * np.exp2(random.uniform(-9, 4, (2, 960)))
    grid = np.meshgrid(*[[0, -0.0, 0.5, -0.5, 2, -2, 1e30, -1e-30]] * 2)
    return np.concatenate([parts.T, np.reshape(grid, (2, -1)).T], dtype=np.finfo(dtype).dtype).ravel().view(dtype)


def assert_near(got, want):
    is_finite = np.isfinite(want.astype(got.dtype))
    info = np.finfo(got.dtype)
    np.testing.assert_allclose(got[is_finite], want[is_finite], rtol=12 * info.eps, atol=info.tiny)
    assert not np.isfinite(got[~is_finite]).any()


USUAL_COMPLEX = ["abs", "sqrt", "exp", "log", "sign"]
OTHER_COMPLEX = [
    "expm1",
    "log10",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
    "asinh",
    "acosh",
    "atanh",
    "round",
    "reciprocal",
]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "complex64") for name in USUAL_COMPLEX),
        *(pytest.param(name, "complex128", marks=pytest.mark.full) for name in USUAL_COMPLEX + OTHER_COMPLEX),
    ],
)
def test_a_complex_function_has_numpys_values_and_branch_cuts(name, dtype):
    z = complexes(dtype)
    assert_near(compute([name], z)[0], getattr(np, name)(z.astype(np.clongdouble)))


@pytest.mark.parametrize("name", ["abs", "sqrt", "exp", "log", "log1p", *OTHER_COMPLEX[2:-2]])
@not_on_windows("its C library, and so NumPy, follows an older edition of the standard")
def test_complex_infinities_and_nans_give_what_c99_says(name):
    """The standard leaves the signs of some results open, where an operand is not finite."""
    ends = [0, -0.0, 0.5, -2, 1, -1, np.inf, -np.inf, np.nan]
    z = np.array([complex(a, b) for a in ends for b in ends])
    graph = gg.Graph(getattr(gg, name)(gg.input("z", z.shape, z.dtype)))
    (got,), want = interpreted(graph, {"z": z}, {}, "legal for a CPU"), getattr(np, name)(z)
    for part in (np.real, np.imag):
        is_signed = np.isfinite(z) & ~np.isnan(part(want))
        np.testing.assert_allclose(abs(part(got)), abs(part(want)), rtol=1e-14)
        np.testing.assert_array_equal(np.signbit(part(got))[is_signed], np.signbit(part(want))[is_signed])


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_values_are_combined_moved_and_reduced(dtype):
    a, b = (complexes(dtype, seed)[:111].reshape(3, 37) for seed in (0, 1))
    programs = [
        lambda xp, a, b: xp.where(a == b[::-1], 1j, xp.conj(a) * b - a / b),
        lambda xp, a, b: xp.concat([a.T, xp.take(b, [2, 0, 2], axis=0).T ** 3]),
        lambda xp, a, b: xp.prod(a / abs(a), axis=1) + xp.mean(b) + xp.sum(xp.imag(b), axis=1),
        lambda xp, a, b: xp.cumsum(a, 0) + xp.cumsum(b, 1),
        lambda xp, a, b: xp.log1p(a[0]) * (a[1] / 16) ** (b[0] / 16),
        lambda xp, a, b: a.T @ b if dtype == "complex64" else a @ b[0],
        lambda xp, a, b: xp.any(a - a, axis=1) | xp.isnan(b[:, 0] / (a[:, 0] - a[:, 0])),
    ]
    results = compute([partial(program, gg) for program in programs], a, b)
    for program, got in zip(programs, results, strict=True):
        want = program(np, a, b)
        np.testing.assert_allclose(got, want, atol=30 * np.finfo(dtype).eps * abs(want).max(), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_constant_powers_keep_the_special_values_of_pow(dtype):
    x, exponents = whole_vectors(floats(dtype)), [0, 3, -1, -2, 0.5, -0.5, 1.5, -1.5, 12]
    for n, got in zip(exponents, compute([lambda x, n=n: x**n for n in exponents], x), strict=True):
        assert_within(8, got, np.power(x.astype(np.longdouble), np.full(x.shape, n)))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_integers_are_divided_and_raised_by_constants(dtype):
    a = np.concatenate([integers(dtype), integer_ends(dtype)])
    programs = [lambda x: x // 7, lambda x: x % 7, lambda x: x // 16, lambda x: x % 16, lambda x: x**5]
    np.testing.assert_array_equal(compute(programs, a), [program(a) for program in programs])
