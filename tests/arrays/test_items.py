"""Reads and writes by index give what NumPy's give."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.ops.items import with_items

T = gg.Dim("T", max=6)
START = np.random.default_rng(0).integers(-9, 9, (3, 4, 2))
UFUNCS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def random_key(rng, shape):
    """Any mix of NumPy's kinds of index. Its arrays may not broadcast."""
    key, axis, skips = [], 0, rng.random() < 0.3
    while axis < len(shape) and rng.random() < 0.85:
        size, kind = shape[axis], rng.choice(["int", "slice", "new", "array", "list", "mask", "flag", "skip"])
        if kind == "skip" and skips:
            key.append(...)
            axis, skips = axis + int(rng.integers(len(shape) - axis + 1)), False
        elif kind in ("new", "flag"):
            key.append(None if kind == "new" else bool(rng.random() < 0.8))
        elif kind == "mask":
            key.append(rng.random(shape[axis : (axis := axis + int(rng.integers(1, 3)))]) < 0.5)
        elif kind != "skip":
            indices = rng.integers(-size, size, [(), (2,), (1,), (3, 1), (3, 2)][rng.integers(5)])
            ends = [None if rng.random() < 0.4 else int(rng.integers(-5, 5)) for _ in range(2)]
            items = {"int": int(indices.flat[0]), "array": indices, "list": indices.tolist()}
            key.append(items.get(kind, slice(*ends, int(rng.choice([1, 1, 2, -1])))))
            axis += 1
    return tuple(key)


def random_cases(seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        x = rng.integers(-9, 9, rng.integers(1, 5, rng.integers(0, 5)))
        yield rng, x, random_key(rng, x.shape)


def random_value(rng, shape):
    shape = [size if rng.random() < 0.7 else 1 for size in shape][rng.integers(len(shape) + 1) :]
    return rng.integers(-9, 9, shape)


def is_valid(x, key):
    try:
        x[key]
    except IndexError:
        with pytest.raises(gg.BoundsError):
            gg.asarray(x)[key]
        return False
    return True


def test_any_index_reads_what_numpys_reads():
    for _, x, key in random_cases(0, 800):
        if is_valid(x, key):
            np.testing.assert_array_equal(gg.asarray(x)[key].numpy(), x[key], repr(key), strict=True)


@pytest.mark.parametrize("mode", ["set", *UFUNCS])
def test_any_index_writes_what_numpys_writes(mode):
    for rng, x, key in random_cases(1, 600 if mode == "set" else 150):
        if is_valid(x, key):
            value, want = random_value(rng, x[key].shape), np.array(x)
            positions = np.arange(x.size).reshape(x.shape)[key]
            values = np.broadcast_to(value, positions.shape).ravel()
            if mode == "set":
                want.reshape(-1)[positions.ravel()] = values
            else:
                UFUNCS[mode].at(want.reshape(-1), positions.ravel(), values)
            np.testing.assert_array_equal(with_items(x, key, value, mode).numpy(), want, repr(key), strict=True)


def random_writes(seed, start):
    """Pairs of an array and a tensor, after the same random views, copies and writes."""
    rng, pairs = np.random.default_rng(seed), [(START.copy(), start)]
    for _ in range(16):
        array, tensor = pairs[rng.integers(len(pairs))]
        key, kind = random_key(rng, array.shape), rng.integers(6)
        if kind == 0:
            pairs += [(array.T, tensor.T), (np.array(array + 1), tensor + 1)]
        elif is_valid(array, key) and array[key].size and array[key].ndim:
            if kind < 3:
                pairs.append((array[key], tensor[key]))
            elif kind == 3:
                array[key] = tensor[key] = int(rng.integers(99))
            else:
                array[key], tensor[key] = array[key][::-1] * 2, tensor[key][::-1] * 2
    return pairs


def test_a_write_reaches_every_view_of_its_memory_and_no_earlier_result():
    for seed in range(40):
        for array, tensor in random_writes(seed, gg.asarray(START)):
            np.testing.assert_array_equal(tensor, array, f"seed {seed}")


@pytest.mark.parametrize("seed", range(4))
def test_a_plan_of_writes_gives_the_same_and_leaves_its_input_alone(seed):
    x, given = gg.input("x", START.shape, START.dtype), START.copy()
    arrays, tensors = zip(*random_writes(seed, x), strict=True)
    for got, want in zip(gg.compile(gg.Graph(tensors, inputs=[x]))(x=given), arrays, strict=True):
        np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(given, START)


def test_a_plan_computes_each_tensor_as_it_was_when_it_was_read():
    x = gg.input("x", (4,))
    y = x + 1
    squares, graph = y**2, gg.Graph(y)
    y[1:] += x[:-1]
    x[0] = 9
    got = gg.compile([squares, y, x, gg.relu(y)])(x=[1, 2, 3, 4])
    assert [each.tolist() for each in got] == [[4, 9, 16, 25], [2, 4, 6, 8], [9, 2, 3, 4], [2, 4, 6, 8]]
    assert gg.compile(graph)(x=[1, 2, 3, 4]).tolist() == [2, 3, 4, 5]


def test_an_augmented_assignment_to_a_name_writes_nothing():
    x = y = gg.ones(2)
    y += 1
    assert (x.tolist(), y.tolist()) == ([1, 1], [2, 2])


def test_indices_and_masks_may_be_inputs():
    x, rows, columns = gg.input("x", (T, 3)), gg.input("rows", (2,), "int32"), gg.input("columns", (2,), "uint8")
    y = gg.copy(x)
    y[rows, columns] += 10
    y[y < 3] = -1
    y[y > 12] *= 2
    plan = gg.compile([x[rows, columns], x[x[:, 0] > 0, 1:], y])
    array = np.arange(12.0).reshape(4, 3)
    want = array.copy()
    want[[-1, 0], [2, 1]] += 10
    want[want < 3] = -1
    want[want > 12] *= 2
    got = plan(x=array, rows=[-1, 0], columns=[2, 1])
    assert [each.tolist() for each in got] == [[11, 1], array[1:, 1:].tolist(), want.tolist()]
    with pytest.raises(gg.BoundsError, match="index 3 is out of range"):  # although (0, 3) lies within the memory
        plan(x=array, rows=[0, 0], columns=[3, 0])


def test_each_call_checks_that_a_mask_picks_as_many_elements_as_there_are_values():
    y = gg.input("x", (4,))
    y[y > 0] = [7, 8]
    plan = gg.compile(y)
    assert plan(x=[0, 1, -1, 2]).tolist() == [0, 7, -1, 8]
    for x in ([0, 0, 0, 1], [1, 1, 1, 0]):
        with pytest.raises(gg.ShapeError, match="number of values differs"):
            plan(x=x)


@pytest.mark.parametrize("write", [lambda y: y.__setitem__(3, 1), lambda y: y[3].__setitem__(0, 1)])
def test_a_write_past_a_changing_size_is_refused_by_the_call(write):
    write(y := gg.input("x", (T, 2)) * 2)
    plan = gg.compile(y)
    assert plan(x=np.zeros((4, 2)))[:, 0].tolist() == [0, 0, 0, 1]
    with pytest.raises(gg.BoundsError, match="index 3 is out of range"):
        plan(x=np.zeros((3, 2)))


@pytest.mark.parametrize(
    ("x", "key", "value", "error", "message"),
    [
        (gg.state((3,))[1:], 0, 1, gg.GraphError, "set_rows and assign"),
        (gg.quantize(np.ones(32), "q8_0"), 0, 1, gg.DTypeError, "quantised"),
        (gg.broadcast_to(gg.ones(2), (3, 2)), np.s_[:, 0], 1, gg.ArgumentError, "broadcast view"),
        (gg.ones(3), np.s_[1:], [1, 2, 3], gg.ShapeError, r"\(3,\) cannot be broadcast to \(2,\)"),
        (gg.ones(3), [3], 1, gg.BoundsError, "index 3 is out of range"),
        (gg.ones(3), [True, False], 1, gg.BoundsError, "mask of shape"),
        (gg.ones(3), [0.5], 1, gg.DTypeError, "must be integers"),
        (gg.ones(3), slice(gg.input("n", (), "int32")), 1, gg.ShapeError, "not known yet"),
        (gg.ones(3, dtype="uint8"), 0, 256, gg.DTypeError, "256 does not fit"),
        (gg.ones(3), 0, 1j, gg.DTypeError, "real part"),
    ],
)
def test_a_bad_write_is_a_clear_error(x, key, value, error, message):
    with pytest.raises(error, match=message):
        x[key] = value


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gathers_and_scatters_along_an_axis(axis):
    rng = np.random.default_rng(axis + 1)
    x, indices, values = rng.integers(-9, 9, (3, 4, 5)), rng.integers(-3, 3, (3, 4, 5)), rng.integers(9, size=(4, 5))
    np.testing.assert_array_equal(gg.take_along_axis(x, indices, axis=axis), np.take_along_axis(x, indices, axis))
    want = x.copy()
    np.put_along_axis(want, indices, values, axis)
    np.testing.assert_array_equal(gg.scatter(x, indices, values, axis), want)
    key = list(np.indices(x.shape))
    key[axis] = indices
    for mode, ufunc in UFUNCS.items():
        ufunc.at(want := x.copy(), tuple(key), np.broadcast_to(values, x.shape))
        np.testing.assert_array_equal(gg.scatter(x, indices, values, axis, mode), want)


def test_a_vector_of_indices_scatters_whole_rows():
    sums = gg.scatter_add(gg.zeros((3, 2)), gg.input("groups", (T,), "int32"), gg.input("rows", (T, 2)))
    assert gg.compile(sums)(groups=[2, 0, 2], rows=[[1, 2], [3, 4], [5, 6]]).tolist() == [[3, 4], [0, 0], [6, 8]]
