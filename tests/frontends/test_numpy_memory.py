"""Views, writes in place and shared memory under `jit`. The oracle is NumPy."""

import dataclasses
import random

import numpy as np
import pytest

import ggjit as gg
from tests.frontends.against_numpy import assert_acts_like_numpy, assert_same


def random_program(seed):
    """Statements on three arguments and on what is made from them. Each is tried in NumPy, and kept if it works."""
    rng, lines, names = random.Random(seed), [], ["a", "b", "c"]
    scope = {"np": np, **dict(zip(names, arguments(seed), strict=True))}

    def key(name):
        def item(size):
            start = rng.randrange(size or 1)
            return rng.choice([":", "::-1", f"{start}", f"{start}:", f":{start + 1}", "::2", "1:", ":-1"])

        return ", ".join(item(size) for size in scope[name].shape[: rng.randint(1, 3)]) or "..."

    while len(lines) < 14:
        x, y, new = rng.choice(names), rng.choice(names), f"x{len(lines)}"
        view = rng.choice(
            [f"{x}[{key(x)}]"] * 3 + [f"{x}.T", f"{x}.reshape(-1)", f"{x}.ravel()", f"{x}.reshape(2, -1)"]
        )
        value = rng.choice([f"{y}[{key(y)}]", f"{y}[{key(y)}] * 3", y, f"{y}.sum()", f"{y}.max(0)", "7"])
        line = rng.choice(
            [
                *[f"{new} = {view}"] * 3,
                *[f"{x}[{key(x)}] {rng.choice(['', '+', '-', '^'])}= {value}"] * 5,
                f"{x} += {value}",
                f"{new} = {x}.copy()",
                f"{new} = ({x} - {value}).copy()",
                f"{x}[{x} % 3 == 0] = 5",
                f"{x}[{x} > 9] //= 2",
                f"{x}[[0, -1]] += 1",
                f"{new} = {x}[{y}.argmax() % 2]",
                f"{new} = {x}[0].copy(); {x}[0] = {x}[-1]; {x}[-1] = {new}",
            ]
        )
        trial = {"np": np, **dict(zip("abc", arguments(seed), strict=True))}
        try:
            with np.errstate(all="raise"):
                exec("\n".join([*lines, line]), trial)
        except (ValueError, IndexError, TypeError, ArithmeticError):
            continue
        lines, scope, names = [*lines, line], trial, names + [new] * (new in trial)
    return "\n    ".join(["def function(a, b, c):", *lines, f"return {', '.join(names)}"])


def arguments(seed):
    """In C order, in Fortran order or with gaps, and sometimes overlapping."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(0, 20, (4, 6)), rng.integers(0, 20, (6, 4), np.int32), rng.integers(0, 20, 12)
    return [(a, b, c), (a, b.T, c[::-2]), (a[:, 1:5], b, a[1]), (a, a.T, c.reshape(2, 3, 2)), (a, b, a)][seed % 5]


@pytest.mark.parametrize(("device", "seeds"), [("reference", range(50)), ("cpu", range(100, 105))])
def test_random_programs_of_views_and_writes_do_what_numpy_does(device, seeds):
    refused = 0
    for seed in seeds:
        exec(source := random_program(seed), scope := {"np": np})
        ours, theirs = arguments(seed), arguments(seed)
        want = scope["function"](*theirs)
        try:
            got = gg.jit(scope["function"], devices=[device])(*ours)
        except gg.GraphError as error:
            assert "may share memory" in str(error), source
            refused += 1
            continue
        assert_same((got, ours), (want, theirs), f"seed {seed}\n{source}")
    assert refused <= len(seeds) // 10


def test_the_rows_of_an_argument_are_views_of_it():
    def double(x):
        for row in x:
            row *= 2

    assert_acts_like_numpy(double, np.arange(6.0).reshape(2, 3))


def test_one_function_serves_calls_whose_arguments_overlap_and_calls_whose_do_not():
    def shift(out, x):
        out[0] = 100
        out += x

    jitted = gg.jit(shift)
    for pick in [
        lambda m: (m[:3], m[3:]),
        lambda m: (m[1:4], m[:3]),
        lambda m: (m[:3], m[:3]),
        lambda m: (m[:3], m[3:]),
    ]:
        ours, theirs = np.arange(6), np.arange(6)
        jitted(*pick(ours)), shift(*pick(theirs))
        assert ours.tolist() == theirs.tolist()
    with pytest.raises(gg.ArgumentError, match="share memory but not their dtype"):
        jitted(ours.view(float), ours)


def test_many_slices_of_one_buffer_are_compared_only_where_their_ranges_meet(monkeypatch):
    def shift(parts):
        for part in parts:
            part += 1

    def slices(flat):
        return [flat[start : start + 3] for start in range(0, 60, 3)] + [flat[1:8]]

    got, want, compared, meet = np.zeros(60), np.zeros(60), [], np.shares_memory
    jitted = gg.jit(shift, devices=["reference"])
    jitted(slices(got))
    monkeypatch.setattr(np, "shares_memory", lambda *pair, **options: compared.append(1) or meet(*pair, **options))
    jitted(slices(got))
    shift(slices(want) * 2)
    assert got.tolist() == want.tolist() and 0 < len(compared) < 20


def test_results_share_memory_as_numpys_do():
    x = np.arange(12.0).reshape(3, 4)
    same, column, fresh, row, first, second = gg.jit(lambda x: (x, x[::-1, 1], y := x + 1, y[1], y.copy(), y.copy()))(x)
    column[0], row[0], first[0, 0] = -1, -2, -3
    assert same is x and x[2, 1] == -1 and fresh[1, 0] == -2 and second[0, 0] == fresh[0, 0] == 1


def test_a_scalar_is_a_copy_and_an_array_of_no_axes_is_a_view():
    def function(x):
        scalar, view = x[0], x[1, ...]
        old = scalar
        scalar += 1
        view += 1
        x[0] = 9
        return old, scalar, view

    assert_acts_like_numpy(function, np.arange(3))


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    rate: float


def test_changes_to_the_containers_of_arguments_reach_the_caller():
    def step(params, model, log):
        params["w"] -= 1
        params["b"] = params["b"] * 2
        model.weights, model.rate = model.weights + params.pop("once", 0), model.rate / 2
        log["last"] = model.weights.sum() * model.rate
        return params

    ours, theirs = ([{"w": np.ones(2), "b": np.ones(2), "once": np.ones(2)}, Model(np.ones(2), 1.0), {}] for _ in "ab")
    jitted, w = gg.jit(step, devices=["reference"]), ours[0]["w"]
    for _ in range(5):
        assert jitted(*ours) is ours[0] and ours[0]["w"] is w
        step(*theirs)
        assert_same([ours[0], vars(ours[1]), ours[2]], [theirs[0], vars(theirs[1]), theirs[2]])


def test_a_real_array_that_nothing_else_holds_can_accumulate_traced_values():
    def blur(x):
        total = np.zeros(3, np.float32)
        for shift in range(3):
            total += x[shift : shift + 3]
        return total

    assert_acts_like_numpy(blur, np.arange(5.0))


def test_a_real_array_is_read_as_it_is_at_each_step():
    def function(x):
        weights = np.ones(100)
        for step in range(3):
            x = x * weights
            weights[step] = 2
        return x

    assert_acts_like_numpy(function, np.ones(100), devices=["reference"])


def test_a_list_that_is_used_as_a_list_stays_one():
    assert_acts_like_numpy(
        lambda x, shape, k: x.reshape(shape) * k[0] + sum(k + k), np.ones(6, "f"), [2, 3], [0.5, 2.0]
    )


def test_a_loop_of_thousands_of_equal_steps_needs_no_more_kernels_than_a_short_one():
    def smooth(u, steps):
        for step in range(steps):
            u[1:-1] = 0.5 * (u[:-2] + u[2:])
            u[step % 8] += 1

    jitted = gg.jit(smooth, devices=["cpu"])
    assert_acts_like_numpy(smooth, np.arange(40.0), 1000, jitted=jitted)
    isa = gg.device("cpu").isa
    assert len({launch.key(isa) for step in jitted.plan(np.arange(40.0), 1000).steps for launch in step.work}) < 12
