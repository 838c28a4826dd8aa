"""A user's op: a shape rule and a function that numba compiles."""

import ctypes
import math
import sys
import threading

import numba
import numpy as np
import pytest

import ggjit as gg

N = gg.Dim("n", max=50)
RANDOM = np.random.default_rng(0)
DEVICES = pytest.mark.parametrize("device", ["cpu", "reference"])


def like(x, *others):
    return x


@gg.custom_op(lambda x, bias: [(x.shape[:-1], "bool"), x, (x.shape[:-1], "int64")], rows=True)
def summarize(x, bias, positive, shifted, count, *, scale=1.0, offset=0):
    total = 0.0
    for i in range(len(x)):
        shifted[i] = math.exp(x[i]) * scale + bias[i]
        total += x[i]
    positive[0], count[0] = total > 0, len(x) + offset


@DEVICES
def test_several_outputs_follow_dims_strides_broadcasts_and_attributes(device):
    x, bias = gg.input("x", (N, 6, 3)), gg.input("bias", (N,))
    plan = gg.compile(summarize(x.T[:, ::-2], bias, scale=0.5, offset=2 * N), devices=[device])
    for size in (50, 0, 1, 7):
        array, row = RANDOM.standard_normal((size, 6, 3)), RANDOM.standard_normal(size)
        positive, shifted, count = plan(x=array, bias=row)
        seen = array.T[:, ::-2]
        np.testing.assert_allclose(shifted, np.exp(seen) * 0.5 + row, atol=1e-5)
        np.testing.assert_array_equal(positive, seen.sum(-1) > 0, strict=True)
        np.testing.assert_array_equal(count, np.full((3, 3), 3 * size), strict=True)


def test_several_outputs_cross_between_devices():
    x, other = gg.input("x", (N, 3)), gg.testing.SimulatedDevice("other", ops=["top_k", "negative"])
    with gg.on(other):
        values, indices = gg.top_k(x, 2)
    with gg.on("cpu"):
        count = summarize(values, indices.astype("float32"), offset=N)[2]
    with gg.on(other):
        outputs = -count, indices
    counts, best = gg.compile(outputs, devices=["cpu", other])(x=[[1, 3, 2], [6, 5, 4]])
    assert (counts.tolist(), best.tolist()) == ([-4, -4], [[1, 2], [0, 1]])


def test_narrow_and_quantised_tensors_arrive_as_float32():
    blocks = gg.quantize(RANDOM.standard_normal((2, 32)), "q8_0")
    array = RANDOM.standard_normal(32).astype("float16")
    shifted = gg.compile(summarize(gg.input("x", (32,), "float16"), blocks[0])[1])(x=array)
    assert shifted.dtype == "float16"
    np.testing.assert_allclose(shifted, np.exp(array.astype(float)) + blocks.numpy()[0], rtol=1e-3)


@gg.custom_op(lambda x, *, pads: ((x.shape[0] + sum(pads),), x.dtype))
def extend(x, out, *, pads, mode, fill=None, flip=False):
    out[:] = x[0] if mode == "edge" else 0
    if fill is not None:
        out[:] = fill
    for i in range(len(x)):
        out[pads[0] + i] = x[len(x) - 1 - i if flip else i]


@DEVICES
def test_attributes_may_be_tuples_strings_booleans_and_none(device):
    x = gg.input("x", (2,), "float64")
    outputs = extend(x, pads=[1, 2], mode="edge", flip=True), extend(x, pads=(np.int32(2), 0), mode="", fill=0.1)
    edged, filled = gg.compile(outputs, devices=[device])(x=[3, 4])
    assert (edged.tolist(), filled.tolist()) == ([3, 4, 3, 3, 3], [0.1, 0.1, 3, 4])


@DEVICES
def test_each_input_can_show_a_call_its_own_number_of_axes(device):
    @gg.custom_op(lambda x, w, s: ((*x.shape[:-1], w.shape[0]), "float32"), rows=(1, 2, 0))
    def scaled_product(x, w, s, out):
        for i in range(len(out)):
            out[i] = 0
            for j in range(len(x)):
                out[i] += x[j] * w[i, j] * s[0]

    x, w, s = (RANDOM.standard_normal(shape) for shape in [(4, 3), (4, 3), (4,)])
    got = gg.compile(scaled_product(gg.input("x", (4, 3)), w, s), devices=[device])(x=x)
    np.testing.assert_allclose(got, x @ w.T * s[:, None], atol=1e-5)


@pytest.mark.skipif(sys.platform == "win32", reason="asks pthreads which thread it is on")
def test_rows_are_shared_among_the_pools_threads_with_no_python_in_the_call():
    thread, sleep = ctypes.CDLL(None).pthread_self, ctypes.CDLL(None).usleep
    thread.restype, thread.argtypes, sleep.argtypes = ctypes.c_int64, [], [ctypes.c_int]

    @gg.custom_op(lambda x: (x.shape[:-1], "int64"), rows=True, flops=10**6)
    def who(x, out):
        sleep(500)
        out[0] = thread()

    plan, called = gg.compile(who(gg.input("x", (200, 1))), threads=2), set()
    sys.setprofile(lambda frame, event, _: called.add(frame.f_code.co_name))
    try:
        seen = set(plan(x=np.zeros((200, 1))).tolist())
    finally:
        sys.setprofile(None)
    assert seen == {threading.get_ident(), *(t.ident for t in threading.enumerate() if t.name == "ggjit-1")}
    assert "run" in called and "who" not in called


@gg.custom_op(lambda x, at: at.astype("float32"), rows=(1, 0))
def pick(x, at, out):
    if at[0] == -1:
        raise ValueError("minus one is reserved")
    if at[0] == -2:
        raise AssertionError
    out[0] = x[at[0]]


@DEVICES
def test_an_exception_becomes_our_error_and_the_plan_still_works(device):
    plan = gg.compile(pick(gg.input("x", (3,)), gg.input("at", (2,), "int32")), devices=[device])
    failures = {3: (gg.BoundsError, "IndexError"), -1: (gg.ArgumentError, "ValueError: minus one is reserved")}
    for index, (error, message) in (failures | {-2: (gg.DeviceError, "AssertionError")}).items():
        with pytest.raises(error, match=f"pick: the function pick raised {message}"):
            plan(x=[5, 6, 7], at=[0, index])
        assert plan(x=[5, 6, 7], at=[2, 0]).tolist() == [7, 5]


def test_an_exception_with_run_time_values_keeps_its_type_and_place():
    @gg.custom_op(like)
    def complain(x, out):
        raise ValueError("bad value", x[0])

    with pytest.raises(gg.ArgumentError, match=r"bad value.*….*test_custom_ops.py:\d+"):
        gg.compile(complain(gg.input("x", (1,))))(x=[1])


def unknown_name(x, out):
    out[0] = nowhere  # noqa: F821


def writes_its_input(x, out):
    x[0] = 1


def returns(x, out):
    return x[0]


def prints(x, out):
    print(x[0])


def leaves_for_python(x, out):
    with numba.objmode(y="float64"):
        y = math.fsum(x)
    out[0] = y


@numba.njit(parallel=True)
def parallel(x, out):
    for i in numba.prange(len(x)):
        out[i] = x[i]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unknown_name, "nowhere"),
        (writes_its_input, "readonly"),
        (returns, "must write into its output"),
        (prints, "calls into Python"),
        (leaves_for_python, "calls into Python"),
        (parallel, "parallel=True"),
    ],
)
def test_a_function_that_cannot_be_a_kernel_is_a_clear_error(function, message):
    with pytest.raises(gg.GraphError, match=rf"(?s)\(x: 1-d float32, out: 1-d float32\) cannot be .*{message}"):
        gg.compile(gg.custom_op(like, function)(gg.input("x", (2,))))


@pytest.mark.parametrize(("function", "message"), [(writes_its_input, "read-only"), (returns, "must write")])
def test_reference_refuses_the_same_functions(function, message):
    with pytest.raises(gg.Error, match=message):
        gg.compile(gg.custom_op(like, function)(gg.input("x", (2,))), devices=["reference"])(x=[1, 2])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: gg.custom_op(returns)(x), "needs a shape rule before the function"),
        (lambda x: gg.custom_op(like, np.exp), "expected a Python function"),
        (lambda x: gg.custom_op(like, lambda *arrays: None), "must name each array"),
        (lambda x: gg.custom_op(like, lambda x, out, k=1: None), "goes after a `*`"),
        (lambda x: gg.custom_op(like, returns, rows=1), "rows must be"),
        (lambda x: gg.custom_op(None), "shape rule must be a function"),
        (lambda x: gg.custom_op(lambda x: x.shape, returns)(x), "shape rule gave"),
        (lambda x: gg.custom_op(lambda x: (x.shape, "q4_0"), returns)(x), "only constants"),
        (lambda x: gg.custom_op(lambda x: x.T, returns, rows=True)(x), r"have \(2,\) rows"),
        (lambda x: gg.custom_op(like, returns)(x, x), "2 inputs and 1 outputs"),
        (lambda x: summarize(x), "1 inputs do not fit"),
        (lambda x: summarize(x, x.T), "2 and 3 differ"),
        (lambda x: extend(x, pads=(1, 1), style=""), "no attribute 'style', and attribute 'mode' is missing"),
        (lambda x: summarize(x, x, scale=np.ones(2)), "pass an array as an input"),
    ],
)
def test_mistakes_are_refused_where_the_op_is_defined_or_applied(mistake, message):
    with pytest.raises(gg.Error, match=message):
        mistake(gg.input("x", (2, 3)))


def filler(value):
    @gg.custom_op(like)
    def fill(x, out):
        out[0] = value

    return fill


def test_two_ops_of_one_name_keep_their_own_meanings():
    x = gg.input("x", (1,))
    assert [y.item() for y in gg.compile((filler(1)(x), filler(2)(x)))(x=[0])] == [1, 2]


def test_an_op_on_constants_is_compiled_and_not_interpreted_by_folding():
    assert [step.kernel for step in gg.compile(filler(1)([0.0])).steps] == ["numba"]
