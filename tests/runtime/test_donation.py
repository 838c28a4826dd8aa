"""A plan may leave an output in the array of a donated input, and earlier tensors in the array of an output."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.runtime.compiler import build_plan
from ggjit.scheduler.options import CompileOptions
from ggjit.testing import SimulatedDevice

SHAPE = 9, 40


def sweeps(xp, a, b):
    for _ in range(2):
        b[1:-1] = a[2:] - a[:-2]
        a[1:-1] = b[2:] + b[:-2]
    return a, b


def rows(xp, a, b):
    for row in range(1, 9):
        a[row] = a[row] + a[row - 1] * b[0]
    return (a,)


# Each gives the last value of `a`, and perhaps of `b`. Then comes whether each must lie in its input, or must not.
PROGRAMS = {
    "in step": (lambda xp, a, b: (a * 2 + b,), [True]),
    "never read": (lambda xp, a, b: (b + 1,), [True]),
    "reversed": (lambda xp, a, b: (a[::-1] + 1,), [False]),
    "swapped": (lambda xp, a, b: (b, a), [None, None]),
    "read later": (lambda xp, a, b: (c := a + 1, xp.cumsum(c, 1)[::-1] + a[:, ::-1]), [False, True]),
    "before a selection": (lambda xp, a, b: (a + 1, b + xp.sum(a[b > 0])), [False, None]),
    "sweeps": (sweeps, [True, True]),
    "rows": (rows, [True]),
}


def compiled(program, **options):
    inputs = [gg.input(name, SHAPE, "int64") for name in "ab"]
    graph = gg.Graph(program(gg, *inputs), inputs=inputs)
    return build_plan(graph, CompileOptions(donated=dict(enumerate("ab"[: len(graph.results)])), **options))


def check(plan, program, seed):
    """Calls the plan, and returns whether each output lies in the input of its position."""
    given = [each.copy() for each in np.random.default_rng(seed).integers(-9, 9, (2, *SHAPE))]
    want = program(np, *(each.copy() for each in given))
    got = plan.run(given)
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    return [any(ours is each for each in given) for ours in got]


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_output_takes_its_donated_input_only_when_that_is_finished_with(name):
    program, expected = PROGRAMS[name]
    plan = compiled(program, devices=["cpu"])
    for call in range(3):  # the later ones take the shortcut
        for found, wanted in zip(check(plan, program, call), expected, strict=True):
            assert wanted in (None, found)


@pytest.mark.parametrize("devices", [lambda: ["reference"], lambda: [SimulatedDevice("gpu")]])
def test_other_devices_give_the_same_values(devices):
    for program, _ in PROGRAMS.values():
        check(compiled(program, devices=devices()), program, 0)


def test_a_chain_of_updates_lies_in_the_array_of_its_output():
    a, b = (gg.input(name, SHAPE, "int64") for name in "ab")
    plan = gg.compile(rows(gg, a * 2, b), devices=["cpu"])
    assert plan.memory["host"] < 9 * np.prod(SHAPE) and "arena" not in plan.explain("json")
    assert check(plan, lambda xp, a, b: rows(xp, a * 2, b), 0) == [False]


def test_a_read_only_array_is_never_written():
    plan = compiled(PROGRAMS["in step"][0], devices=["cpu"])
    frozen = np.ones(SHAPE, np.int64)
    frozen.flags.writeable = False
    for _ in range(3):
        assert (plan.run([frozen, frozen.copy()])[0] == 3).all() and (frozen == 1).all()
