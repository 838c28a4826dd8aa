"""Each op's gradient against finite differences in float64, and its batching against a loop, on its own cases."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.dims import resolve
from ggjit.graph.op import OPS
from ggjit.graph.transforms.gradients import has_gradient
from tests.transforms.cases import SIZES, calls, values

pytestmark = pytest.mark.filterwarnings("ignore:.*will not happen")

STEP = 1e-6
CALLS = calls()
WITHOUT_FINITE_DIFFERENCES = ("stop_gradient",)


def inner(a, b):
    return sum(np.sum(x * y).real for x, y in zip(a, b, strict=True))


def check_gradient(call, function, inputs, arrays):
    """Compares one random derivative. It returns the gradient as a function, with its inputs and their values."""
    moving = [n for n, x in enumerate(inputs) if has_gradient(x)]

    def random_like(tensors):
        shapes = [resolve(x.shape, SIZES) for x in tensors]
        parts = [call.random.normal(size=(2, *shape)) for shape in shapes]
        return [a + 1j * b if x.dtype.kind == "complex" else a for x, (a, b) in zip(tensors, parts, strict=True)]

    def smooth_results(given, *moved):
        given = dict(enumerate(given)) | dict(zip(moving, moved, strict=True))
        return [y for y in function(*given.values()) if has_gradient(y)]

    def gradient(*given):
        _, pull_back = gg.vjp(lambda *moved: smooth_results(given[: len(inputs)], *moved), *(given[n] for n in moving))
        return pull_back(list(given[len(inputs) :]))

    results = smooth_results(inputs, *(inputs[n] for n in moving))
    seeds = [gg.input(f"x{len(inputs) + n}", y.shape, y.dtype) for n, y in enumerate(results)]
    weights, direction = random_like(seeds), random_like([inputs[n] for n in moving])
    steps = dict(zip(moving, direction, strict=True))
    ahead, behind = (
        values(results, inputs, [x + sign * STEP * steps[n] if n in steps else x for n, x in enumerate(arrays)])
        for sign in (1, -1)
    )
    with np.errstate(invalid="ignore"):  # a result may be constant and infinite, as padding is
        want = inner(weights, [np.where(a == b, 0, a - b) / (2 * STEP) for a, b in zip(ahead, behind, strict=True)])
    found = gradient(*inputs, *seeds)
    assert [(g.shape, g.dtype) for g in found] == [(inputs[n].shape, inputs[n].dtype) for n in moving]
    got = values(found, [*inputs, *seeds], [*arrays, *weights])
    scale = np.sqrt(sum(np.sum(abs(g) ** 2) for g in got))
    assert abs(inner(got, direction) - want) <= 1e-6 * (1 + scale)
    return gradient, [*inputs, *seeds], [*arrays, *weights]


def is_differentiable(call):
    call.prepare()
    has_floats = any(map(has_gradient, call.inputs)) and any(map(has_gradient, call.function(*call.inputs)))
    return has_floats and call.name not in WITHOUT_FINITE_DIFFERENCES


@pytest.mark.parametrize("name", dict.fromkeys(call.name for call in CALLS))
def test_the_rules_of_an_op_hold_on_its_cases(name):
    for call in (call for call in CALLS if call.name == name):
        if is_differentiable(call):
            second = check_gradient(call, call.function, call.inputs, call.arrays)
            if name not in ("assign", "set_rows"):  # a state can be written once
                check_gradient(call, *second)
        if call.inputs and name not in ("assign", "set_rows"):
            check_batching(call)


def check_batching(call):
    """With all the inputs batched, and with each alone."""
    count = len(call.inputs)
    for chosen in {tuple(range(count)), *((n,) for n in range(count))}:
        examples = [[call.draw(call.data[n]) if n in chosen else x for n, x in enumerate(call.arrays)] for _ in "ab"]
        results = call.function(*call.inputs)
        wanted = [*map(np.stack, zip(*(values(results, call.inputs, each) for each in examples), strict=True))]
        inputs = [gg.input(x.name, (2, *x.shape), x.dtype) if n in chosen else x for n, x in enumerate(call.inputs)]
        arrays = [np.stack(pair) if n in chosen else pair[0] for n, pair in enumerate(zip(*examples, strict=True))]
        batched = gg.vmap(call.function, [0 if n in chosen else None for n in range(count)])(*inputs)
        for got, want in zip(values(batched, inputs, arrays), wanted, strict=True):
            tolerance = 1e-5 if want.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(
                got, want, rtol=tolerance, atol=tolerance, err_msg=f"{call} {chosen}", strict=True
            )


def test_every_rule_has_a_case_here():
    checked = {
        node.op for call in CALLS if is_differentiable(call) for node in gg.Graph(call.function(*call.inputs)).nodes
    }
    has_rule = {name for name, op in OPS.items() if op.gradient}
    assert has_rule - checked == {*WITHOUT_FINITE_DIFFERENCES}
