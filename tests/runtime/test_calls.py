import numpy as np
import pytest

import ggjit as gg

T = gg.Dim("T", max=8)
on_both_devices = pytest.mark.parametrize("device", ["cpu", "reference"])
CLEAN = np.arange(12, dtype=np.float32).reshape(3, 4)


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


AWKWARD = {
    "float64": CLEAN.astype(float),
    "list": CLEAN.tolist(),
    "integers": CLEAN.astype(np.uint8),
    "fortran": np.asfortranarray(CLEAN),
    "negative strides": CLEAN[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": np.frombuffer(CLEAN.tobytes(), np.float32).reshape(3, 4),
    "unaligned": unaligned(CLEAN),
    "big-endian": CLEAN.astype(">f4"),
    "dlpack": DLPackOnly(CLEAN),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_arrays_give_the_same_result_as_clean_ones(kind):
    plan = gg.compile(gg.input("x", (T, 4)) * 2 + 1)
    np.testing.assert_array_equal(plan(x=AWKWARD[kind]), CLEAN * 2 + 1, strict=True)
    np.testing.assert_array_equal(gg.constant(AWKWARD[kind], "float32").numpy(), CLEAN, strict=True)


@pytest.mark.parametrize(
    ("changes", "builtin", "message"),
    [
        ({"at": None}, ValueError, "input 'at' is missing"),
        ({"y": 1}, ValueError, "there is no input 'y'"),
        ({"x": CLEAN[:, :3]}, ValueError, r"'x': expected shape \(T, 4\), got \(3, 3\)"),
        ({"x": CLEAN[0]}, ValueError, r"got \(4,\)"),
        ({"x": np.ones((9, 4)), "at": [0] * 9}, ValueError, r"'T' is 9, outside its bounds \(0, 8\)"),
        ({"at": [0, 1]}, ValueError, "T is 3 in input 'x'"),
        ({"at": [0.0, 1.0, 2.0]}, TypeError, "expected int32 values, got float64"),
        ({"at": [0, 1, 2**31]}, ValueError, "2147483648 does not fit in int32"),
        ({"at": [0, 1, 3]}, IndexError, "take: index 3 is out of range"),
        ({"at": [0, -4, 1]}, IndexError, "take: index -4 is out of range"),
        ({"x": CLEAN[:0], "at": []}, IndexError, "slice: index T - 1 is out of range"),
        ({"x": "text"}, TypeError, "expected numbers"),
    ],
)
def test_a_bad_call_is_a_clear_error_and_the_plan_still_works(changes, builtin, message):
    x = gg.input("x", (T, 4))
    plan = gg.compile(gg.take(x, gg.input("at", (T,), "int32"), 0) + x[-1])
    good = {"x": CLEAN, "at": np.array([2, -3, 1])}
    with pytest.raises(builtin, match=message) as caught:
        plan(**{name: value for name, value in (good | changes).items() if value is not None})
    assert isinstance(caught.value, gg.Error)
    np.testing.assert_array_equal(plan(**good), CLEAN[[2, 0, 1]] + CLEAN[-1])


@on_both_devices
@pytest.mark.parametrize(
    "use",
    [
        lambda at: gg.take(np.ones((4, 3), "f"), at, 0),
        lambda at: gg.take(np.ones(4, "f"), at),
        lambda at: gg.set_rows(gg.state((4, 3)), at, 1),
        lambda at: gg.attention(gg.ones((1, 5, 2)), np.ones((1, 4, 2)), np.ones((1, 4, 2)), positions=at),
    ],
    ids=["take rows", "take elements", "set_rows", "attention"],
)
def test_a_computed_index_out_of_range_is_an_index_error(device, use):
    plan = gg.compile(use(gg.input("at", (5,), "int64") * 2), devices=[device])
    for bad in (2, -3, 2**40):
        with pytest.raises(gg.BoundsError, match=f"index {2 * bad} is out of range.* below 4"):
            plan(at=[0, 1, bad, 0, 1])
    assert np.isfinite(plan(at=[0, 1, 1, 0, 1])).all()


@on_both_devices
def test_results_belong_to_the_caller_whatever_the_outputs_are(device):
    x, table = gg.input("x", (T, 4)), gg.constant(CLEAN)
    y = x + 1
    plan = gg.compile(
        {"in": x, "view": x.T, "y": y, "again": y, "flat": y.reshape(-1), "table": table, "later": y * 2},
        devices=[device],
    )
    given = CLEAN.copy()
    first = plan(x=given)
    plan(x=-given)
    want = [CLEAN, CLEAN.T, CLEAN + 1, CLEAN + 1, CLEAN.ravel() + 1, CLEAN, 2 * CLEAN + 2]
    for got, expected in zip(first.values(), want, strict=True):
        np.testing.assert_array_equal(got, expected)
        got[...] = np.nan  # which no other result, input or constant may notice
    np.testing.assert_array_equal(given, CLEAN)
    np.testing.assert_array_equal(plan(x=given)["table"], CLEAN)


def test_plans_that_share_tensors_do_not_disturb_each_other():
    shared = gg.exp(gg.input("x", (T, 4)) * 0)
    a, b = gg.compile(shared + 1), gg.compile(gg.sum(shared))
    assert [plan(x=CLEAN).sum() for plan in (a, b, a)] == [24, 12, 24]


def test_declared_inputs_are_accepted_though_unused_and_may_give_a_size():
    ids = gg.input("ids", (2 * T + 1,), "int32")
    assert gg.compile(gg.Graph(gg.arange(T), inputs=[ids]))(ids=[7] * 7).tolist() == [0, 1, 2]
    with pytest.raises(gg.GraphError, match="no input has Dim 'T'"):
        gg.compile(gg.arange(T))


def test_a_maximum_over_an_axis_that_turns_out_empty_is_an_error():
    with pytest.raises(gg.ShapeError, match="no elements"):
        gg.compile(gg.max(gg.input("x", (T,))))(x=[])


def test_a_plan_larger_than_memory_is_refused_with_the_bytes_needed():
    x = gg.input("x", (gg.Dim("n", max=2**22), 1))
    with pytest.raises(MemoryError, match=r"70,368,7\d\d,\d\d\d,\d\d\d bytes") as caught:
        gg.compile(gg.sum((y := gg.softmax(x + x.T)) * y.T))
    assert isinstance(caught.value, gg.Error)


@pytest.mark.parametrize("options", [{"precision": "fast"}, {"devices": []}, {"devices": ["tpu"]}])
def test_bad_options_are_refused(options):
    with pytest.raises(gg.Error, match=r"precision|device"):
        gg.compile(gg.input("x", (3,)) + 1, **options)
