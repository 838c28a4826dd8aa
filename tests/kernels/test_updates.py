"""Writes to parts of tensors give NumPy's values, and happen in place wherever that is safe."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.ops.updates import put
from ggjit.runtime.compiler import CompileOptions, build_plan


def planned(program, *arrays, **options):
    """Checks a program, which takes a namespace and arrays, against NumPy."""
    inputs = {f"x{n}": array for n, array in enumerate(arrays)}
    tensors = [gg.input(name, array.shape, array.dtype) for name, array in inputs.items()]
    plan = build_plan(gg.Graph(program(gg, *tensors)), CompileOptions(devices=["cpu"], **options))
    for got, want in zip(plan(**inputs), program(np, *(array.copy() for array in arrays)), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return plan


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape)


def random_writes(seed, xp, a, b):
    random, arrays, seen = np.random.default_rng(seed), [a + 1, b], []

    def view(shape):
        steps = [
            random.choice([1, 1, -1, 2] if 2 * size <= whole else [1, -1])
            for size, whole in zip(shape, a.shape, strict=True)
        ]
        x = arrays[random.integers(2)][:: steps[0], :: steps[1]]
        row, column = (random.integers(whole - size + 1) for size, whole in zip(shape, x.shape, strict=True))
        return x[row : row + shape[0], column : column + shape[1]]

    for _ in range(6):
        shape = [(1, 70), (6, 1), (5, 68), (2, 9)][random.integers(4)]
        target, other, rows = view(shape), view(shape), random.integers(-6, 6, 3)
        seen.append(other * 2)
        match random.integers(5):
            case 0:
                target[...] = other + 0 if xp is np else other
            case 1:
                target[...] = target + other * view(shape)
            case 2:
                target[...] = target - xp.sum(target, axis=1, keepdims=True)
            case 3:
                arrays[0][rows] = arrays[0][rows[::-1]] + 1
            case 4:
                target[...] = seen[random.integers(len(seen))][0, 0]
    return [arrays[0] * 1, arrays[1], sum(xp.sum(each) for each in seen[::2])]


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(6, 24))])
def test_random_writes_through_views_that_overlap_give_numpys_values(seed):
    planned(
        lambda *arguments: random_writes(seed, *arguments), numbers(6, 70), numbers(6, 70)[::-1].copy(), fuse=seed != 5
    )


def recurrence(xp, a):
    a = a * 2
    for row in range(1, 40):
        a[row] = a[row] + a[row - 1]
    return [a * 3]


def swaps(xp, a):
    a = a * 2
    for row in range(39):
        first = a[row] + 0
        a[row] = a[row + 1]
        a[row + 1] = first
    return [a * 3]


def history(xp, a):
    a, totals = a * 2, xp.zeros(40, dtype=a.dtype)
    for row in range(40):
        totals[row] = xp.sum(a[:, 0] * 5)
        a[row] = a[row][::-1] + 1
    return [a * 3, totals]


def scatters(xp, a):
    a = a * 2
    for row in range(39):
        a[[row, row + 1]] = a[[row + 1, row]] + 1
    return [a * 3]


@pytest.mark.parametrize("program", [recurrence, swaps, history, scatters])
def test_a_loop_of_small_writes_works_in_one_block_of_memory_with_a_few_kernels(program):
    a = numbers(40, 256)
    plan = planned(program, a)
    assert plan.memory["host"] < 2.5 * a.nbytes  # the result, and one block
    assert len({launch.key(step.device.isa) for step in plan.steps for launch in step.work}) <= 8


def test_a_stencil_is_one_pass_even_if_it_reads_what_it_writes():
    def smooth(xp, a):
        a[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]
        return [a]

    assert [len(step.work) for step in planned(smooth, numbers(19, 131)).steps] == [1]


@pytest.mark.parametrize("mode", ["set", "add", "max"])
@pytest.mark.parametrize("kind", ["transposed", "broadcast", "computed"])
def test_repeated_indices_take_their_values_in_order_on_any_number_of_threads(mode, kind):
    random = np.random.default_rng(0)
    i, v = random.integers(-5, 5, (300, 300)), random.normal(size=(300, 300)).astype("f")

    def indices(xp, i):
        if kind == "computed":
            return xp.reshape(xp.arange(90_000) % 5, (300, 300))
        return i.T if kind == "transposed" else xp.broadcast_to(i[0], (300, 300))

    want = np.zeros(5, "f")
    if mode == "set":
        want[indices(np, i).ravel()] = v.ravel()
    else:
        {"add": np.add, "max": np.maximum}[mode].at(want, indices(np, i).ravel(), v.ravel())
    x = put(gg.zeros(5), indices(gg, given := gg.input("i", i.shape, i.dtype)), gg.input("v", v.shape), mode=mode)
    np.testing.assert_array_equal(gg.compile(gg.Graph(x, inputs=[given]), threads=4)(i=i, v=v), want)


def test_a_bad_index_is_an_error_and_the_next_call_is_right():
    plan = gg.compile(put(gg.input("x", (4,)) * 2, gg.input("i", (2,), "int64"), 7) + 1, devices=["cpu"])
    with pytest.raises(IndexError, match="put: index 4 is out of range"):
        plan(x=np.ones(4), i=[0, 4])
    assert plan(x=np.ones(4), i=[0, -1]).tolist() == [8, 3, 3, 8]
    with pytest.raises(IndexError, match="is empty"):
        put(gg.zeros(0), [0], 1)


INTERLEAVED = [
    lambda xp, a: [a[..., 0] * 3 + a[..., 2], a[:, ::-1, 1] + 0],
    lambda xp, a: [xp.stack([a[..., 2], a[..., 0] + a[..., 1]], axis=-1)],
    lambda xp, a: [a - xp.max(a, axis=-1, keepdims=True), xp.sum(a, axis=(0, 1))],
    lambda xp, a: [xp.reshape(a, (-1, 3, 3)) @ xp.reshape(a, (-1, 3, 3))[::-1]],
    lambda xp, a: [(lambda p: p[:-2, 2:] + p[2:, :-2])(xp.pad(a[..., 0], ((1, 1), (1, 1)), mode="edge"))],
]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("program", INTERLEAVED)
def test_short_axes_and_borders_give_numpys_values(program, dtype):
    planned(program, numbers(9, 83, 3).astype(dtype))


def test_small_writes_to_an_argument_of_jit_need_no_copy_of_it():
    def shift(a):
        for row in range(9):
            a[row] = a[row + 1] * 2

    got, want = numbers(10, 4096), numbers(10, 4096)
    (jitted := gg.jit(shift))(got)
    shift(want)
    np.testing.assert_array_equal(got, want)
    assert jitted.plan(got).memory["host"] <= got.nbytes  # which counts the result, although that is the argument
    assert all(step.overwrites for step in jitted.plan(got).steps)


def test_one_loop_overwrites_several_arguments_of_jit():
    def rotate(a, b, c):
        total = a + b + c
        a[...], b[...], c[...] = total - b, total - c, total * a

    got, want = ([numbers(512, 515) + n for n in range(3)] for _ in range(2))
    (jitted := gg.jit(rotate))(*got)
    rotate(*want)
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)
    plan = jitted.plan(*got)
    assert len(plan.steps) == 1
    assert all(output is given for output, given in zip(plan.run(got), got, strict=True))


def test_the_results_of_one_loop_do_not_take_the_same_operand():
    x = gg.input("x", (64, 64))
    y = x @ x
    shared = gg.tanh(y)
    a, b = shared + y, shared * y
    got = gg.compile(a @ b, devices=["cpu"])(x=(values := np.eye(64) + 0.01))
    square = values @ values
    np.testing.assert_allclose(got, (np.tanh(square) + square) @ (np.tanh(square) * square), rtol=1e-4)
