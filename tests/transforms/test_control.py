"""`cond`, `while_loop` and `scan` against Python's own `if`, `while` and `for`, natively and driven by the host."""

from types import SimpleNamespace

import numpy as np
import pytest

import ggjit as gg
from ggjit.frontends import trees
from ggjit.graph.cases import Case, N, floats
from ggjit.graph.op import OPS
from ggjit.graph.ops.control import HOST_LOOPS
from ggjit.testing import SimulatedDevice
from tests.transforms.cases import Call, values
from tests.transforms.test_gradients import RANDOM, T, X, close, on_reference
from tests.transforms.test_rules import check_batching, check_gradient

SQUARE = RANDOM.normal(size=(3, 3)) / 2
LARGE = (RANDOM.normal(size=(320, 320)) / 18).astype(np.float32)


def python_while_loop(goes_on, turn, carry):
    while goes_on(carry):
        carry = turn(carry)
    return carry


def python_scan(f, carry, xs=None, length=None, reverse=False):
    ys = {}
    for n in range(length or len(next(trees.leaves(xs))))[:: -1 if reverse else 1]:
        carry, ys[n] = f(carry, trees.mapped(xs, lambda x, n=n: None if x is None else x[n]))
    return carry, None if ys[0] is None else np.stack([ys[n] for n in sorted(ys)])


PYTHON = SimpleNamespace(
    cond=lambda pred, a, b, *operands: (a if pred else b)(*operands), while_loop=python_while_loop, scan=python_scan
)


def collatz(flow, n):
    def turn(carry):
        return flow.cond(carry[0] % 2 == 0, lambda n: n // 2, lambda n: 3 * n + 1, carry[0]), carry[1] + 1

    return flow.while_loop(lambda carry: carry[0] != 1, turn, (n, 0))


def recurrence(flow, xs, w):
    return flow.scan(lambda h, x: (h := np.tanh(h @ (w * 2) + x), h * h), xs[0] * 0, xs, reverse=True)


def swaps(flow, a, b):
    """Each new carry is an old one, a view of one, or the same as another."""
    return flow.scan(lambda c, _: ((c[1], c[0][::-1], c[2].T + c[2], c[1]), c[3]), (a, b, a.T @ b, a), length=5)


def nested(flow, xs):
    def row(total, x):
        halved = flow.while_loop(lambda x: np.abs(x).max() > 0.1, lambda x: x / 2, x)
        return flow.scan(lambda t, entry: (t * 0.5 + entry * x[0], t), total, halved)

    return flow.scan(row, 0.0, xs)


def writes_in_place(flow, x):
    def turn(carry):
        n, table = carry["n"], carry["table"]
        table[n] = table[n - 1] + table[n]
        return {"table": table, "n": n + 1}

    return flow.while_loop(lambda carry: carry["n"] < len(x), turn, {"n": 1, "table": x.copy()})["table"], x


def branches(flow, x):
    return [
        flow.cond(test, lambda y: (y @ SQUARE, 1.0), lambda y: (x, y.sum()), x + 1) for test in (x[0, 0] > 9, x.any())
    ]


def no_turn(flow, x):
    return flow.while_loop(lambda x: x.sum() > 99, lambda x: x - 1, x)


def large_turns(flow, xs):
    """Threads share each turn."""
    return flow.scan(lambda h, x: (h := np.tanh(h @ LARGE + x), h[::-1, 0]), xs[0], xs)


PROGRAMS = {
    collatz: [np.int64(6)],
    recurrence: [X.astype(np.float32), SQUARE.astype(np.float32)],
    swaps: [X, X * X],
    nested: [X],
    writes_in_place: [X],
    branches: [X],
    no_turn: [X],
    large_turns: [RANDOM.normal(size=(4, 16, 320)).astype(np.float32)],
}


def kernels(plan):
    return {step.kernel for step in plan.steps if step.nodes[0].op in HOST_LOOPS}


def without_control_flow():
    return SimulatedDevice("gpu", ops=OPS.keys() - HOST_LOOPS.keys())


@pytest.mark.parametrize(("device", "kernel"), [("reference", "numpy"), ("cpu", "native_loop"), (None, "host_loop")])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_python_gives(program, device, kernel):
    jitted = gg.jit(lambda *arrays: program(gg, *arrays), devices=[device or without_control_flow()])
    arrays = PROGRAMS[program]
    for _ in range(2):
        for got, want in zip(*map(trees.leaves, (jitted(*arrays), program(PYTHON, *arrays))), strict=True):
            assert got.dtype == np.asarray(want).dtype
            close(got, want, 1e-4 if got.dtype == np.float32 else 1e-9)
    assert kernels(jitted.plan(*arrays)) == {kernel}


def test_the_host_drives_a_body_that_needs_several_devices():
    def program(flow, xs):
        return flow.scan(lambda h, x: (np.fft.fft(np.tanh(h @ LARGE + x)).real / 20, h[0]), xs[0], xs)

    jitted, [xs] = gg.jit(lambda xs: program(gg, xs)), PROGRAMS[large_turns]
    for got, want in zip(jitted(xs), program(PYTHON, xs), strict=True):
        close(got, want, 1e-4)
    assert kernels(jitted.plan(xs)) == {"host_loop"}


@pytest.mark.parametrize("zero", [0.0, 0])
def test_they_may_be_called_on_arrays(zero):
    total, before = gg.scan(lambda total, x: (total + x, total), zero, np.arange(4, dtype=np.float32))
    assert (total.dtype, total, before.tolist()) == (np.float32, 6, [0, 0, 1, 3])


@pytest.mark.parametrize("device", ["cpu", "reference", None])
def test_a_scan_goes_over_a_dim_and_its_body_may_have_others(device):
    width = gg.Dim("width", max=8)
    x = gg.input("x", (T, width), "float64")
    plan = gg.compile(
        gg.scan(lambda h, row: (h + row * width, h.sum()), x.sum(0), x[::-1]),
        devices=[device or without_control_flow()],
    )
    for rows in (X, X[:1, :2], X[:0], X[:, :0], X.T):
        last, sums = plan(x=rows)
        totals = np.cumsum([rows.sum(0), *rows[::-1] * rows.shape[1]], 0)
        close(last, totals[-1])
        close(sums, totals[:-1].sum(1))


def test_the_code_of_a_scan_does_not_grow_with_its_length():
    def code(length):
        [step] = gg.compile(gg.scan(lambda a, _: (a * 3 + 1, None), gg.input("x", ()), length=length)[0]).steps
        return len(step.code().splitlines())

    assert code(1000) == code(10**9)


def test_a_loop_longer_than_one_launch_of_its_kernel_goes_on():
    assert gg.while_loop(lambda c: c[0] < 3_000_000, lambda c: (c[0] + 1, c[1] + c[0]), (0, 0))[1] == sum(
        range(3_000_000)
    )


@pytest.mark.parametrize(("size", "threads"), [(1, 1), (1 << 18, 2)])
def test_ctrl_c_stops_an_endless_loop_and_the_next_call_is_right(run_python, size, threads):
    script = f"""
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
x = gg.input("x", ({size},))
plan = gg.compile(gg.while_loop(lambda x: x[0] < 8, lambda x: x * 2, x), devices=["cpu"], threads={threads})
plan(x=np.ones({size}))
try:
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    plan(x=np.zeros({size}))
except KeyboardInterrupt:
    print(plan(x=np.ones({size})).min())
"""
    assert run_python(script) == "8.0\n"


def test_an_index_is_checked_only_on_the_turns_and_in_the_branches_that_run():
    def total(x, end):
        def turn(c):
            return c[0] + 1, c[1] + gg.cond(c[0] != 5, lambda: x[c[0]], lambda: 0.0)

        return gg.while_loop(lambda c: c[0] < end, turn, (0, 0.0))[1]

    jitted, x = gg.jit(total, devices=["cpu"]), np.arange(5.0)
    with pytest.raises(gg.BoundsError, match="6"):
        jitted(x, np.int64(10**15))
    assert jitted(x, np.int64(6)) == 10


def test_a_loop_reads_a_state_and_its_result_is_written_to_it():
    state = gg.state(2, "int32")
    state.set([1, 2])
    plan = gg.compile(gg.assign(state, gg.scan(lambda x, _: (x + state, None), state, length=3)[0]))
    assert [plan().tolist() for _ in "ab"] == [[4, 8], [16, 32]]


def test_a_pin_in_a_body_holds():
    gpu, x = SimulatedDevice("gpu"), gg.input("x", (3,), "float64")

    def turn(h, _):
        with gg.on(gpu):
            h = gg.sin(h)
        with gg.on("cpu"):
            return h + x, None

    plan = gg.compile(gg.scan(turn, x, length=2)[0])
    close(plan(x=X[0]), np.sin(np.sin(X[0]) + X[0]) + X[0])
    assert sum(job.kind == "compute" for job in gpu.timeline) == 2


def test_a_profile_has_the_loop_as_one_step():
    x = gg.input("x", (4, 16, 320))
    plan = gg.compile(gg.scan(lambda h, x: (gg.tanh(h @ LARGE + x), None), x[0], x)[0], devices=["cpu"])
    assert [step.op for step in plan.profile({"x": PROGRAMS[large_turns][0]}).steps if step.seconds > 0][-1] == "scan"
    assert "native_loop" in plan.explain()


def a_scan(h, xs, w):
    def turn(carry, x):
        h, count, unread = carry
        h = gg.cond(x[0] > 0, lambda: gg.tanh(h @ w), lambda: h * x) + count
        return (h, count + 1, unread * w[0]), (h * x, gg.argmax(x))

    (h, _, unread), (ys, _) = gg.scan(turn, (h, 0, h), xs, reverse=True)
    return h, ys, unread


def a_nested_scan(h, xs, w):
    return gg.scan(lambda h, x: gg.scan(lambda g, row: (gg.sin(g * row + x), g @ row), h, w), h, xs)


def a_cond(h, xs, w):
    return gg.cond(h[0] > 0, lambda a: (gg.exp(a) * w, h), lambda a: (w, gg.sum(xs, 0)), h)


def an_elementwise_cond(h, xs, w):
    return gg.cond(h[0] > 0, lambda: gg.sqrt(h[0]) * w, lambda: w * w)


def a_while_loop(h, xs, w):
    return gg.while_loop(lambda c: abs(c[0]).max() > 0.05, lambda c: (c[0] * 0.7, c[1] + xs.sum(), c[2] + 1), (h, w, 0))


def an_indexing_while_loop(h, xs, w):
    return gg.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + w[c[0]]), (gg.argmax(h) + 1, xs.sum(0)))


def call_of(function):
    return Call(function.__name__, function, Case(floats(3), floats(N, 3), floats(3, 3))).prepare()


@pytest.mark.parametrize("function", [a_scan, a_nested_scan, a_cond, an_elementwise_cond])
def test_gradients_agree_with_finite_differences(function):
    call = call_of(function)
    for sign in (1, -1):
        arrays = [sign * x for x in call.arrays]
        check_gradient(call, *check_gradient(call, call.function, call.inputs, arrays))


@pytest.mark.parametrize(
    "function", [a_scan, a_nested_scan, a_cond, an_elementwise_cond, a_while_loop, an_indexing_while_loop]
)
def test_batching_agrees_with_a_loop(function):
    call = call_of(function)
    for _ in range(3):  # with other examples each time
        check_batching(call)


def test_the_gradient_of_a_scan_runs_natively_and_goes_forward_once():
    call = call_of(a_scan)
    value, found = gg.value_and_grad(lambda *xs: sum(y.sum() for y in a_scan(*xs)), (0, 1, 2))(*call.inputs)
    plan = gg.compile([value, *found], devices=["cpu"])
    assert [step.kernel for step in plan.steps if step.nodes[0].op == "scan"] == ["native_loop"] * 2
    got = plan(**{x.name: array for x, array in zip(call.inputs, call.arrays, strict=True)})
    for each, want in zip(got, values([value, *found], call.inputs, call.arrays), strict=True):
        close(each, want)


def test_the_branch_that_an_example_does_not_take_gives_it_no_nan():
    def root(x):
        return gg.cond(x > 0, np.sqrt, np.negative, x)

    close(on_reference(gg.grad(lambda x: gg.vmap(root)(x).sum()))(np.array([4.0, -1.0])), [0.25, -1])


def halved(x):
    return gg.while_loop(lambda x: x > 1, lambda x: x / 2, x)


def root_in_another_carry(x):
    return gg.scan(lambda c, _: ((c[0] * x, np.sqrt(c[0] * 0)), None), (x, 0.0), length=2)[0][0]


def loop_in_another_carry(x):
    def turn(c, _):
        return (c[0] * x + 0 * c[1], halved(c[1]) + gg.stop_gradient(c[0])), None

    return gg.scan(turn, (x, 1.0), length=2)[0][0]


def root_that_a_branch_only_tests(x):
    root = np.sqrt(x * 0)
    return gg.cond(x > 0, lambda: x**3 * (root < 1), lambda: x)


@pytest.mark.parametrize("cube", [root_in_another_carry, loop_in_another_carry, root_that_a_branch_only_tests])
def test_what_no_gradient_flows_through_is_not_differentiated(cube):
    assert on_reference(gg.grad(cube))(np.float64(2)) == 12


def test_the_turns_of_a_scan_add_up_a_half_precision_gradient_in_single_precision():
    def total(x):
        return gg.scan(lambda _, weight: (None, x * weight), None, gg.constant([2048, 1, 1, 2048, 1, 1], x.dtype))[
            1
        ].sum()

    assert on_reference(gg.grad(total))(np.float16(1)) == 4100


def write_outside(x):
    return gg.cond(x[0, 0] > 0, lambda: x.__iadd__(1), lambda: x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gg.cond(X > 0, np.sin, np.cos, X), gg.ShapeError, r"must be one value, not of shape \(5, 3\)"),
        (lambda: gg.cond(True, np.sin, np.sum, X), gg.ShapeError, r"differ in array 0, as \(5, 3\) float64 and \(\)"),
        (lambda: gg.cond(True, np.sin, lambda x: (x, x), X), gg.ArgumentError, "one has an array for a tuple of 2"),
        (lambda: gg.while_loop(np.any, lambda x: x[1:], X), gg.ShapeError, "the carry and the new carry differ"),
        (lambda: gg.while_loop(np.any, np.sin, np.arange(3)), gg.DTypeError, "int64 and .* float64"),
        (lambda: gg.while_loop(lambda x: None, np.sin, X), gg.ArgumentError, "not a NoneType"),
        (lambda: gg.scan(lambda c, x: c, 0.0, X), gg.ArgumentError, "must return a pair"),
        (lambda: gg.scan(lambda c, x: (c, x), 0.0), gg.ShapeError, "or a length"),
        (lambda: gg.scan(lambda c, x: (c, x), 0.0, (X, X.T)), gg.ShapeError, r"length 5, unlike shape \(3, 5\)"),
        (
            lambda: gg.scan(lambda c, x: (c, np.sort(x[x > 0]).sum()), 0.0, X),
            gg.GraphError,
            "a size that depends on data",
        ),
        (lambda: gg.scan(lambda c, x: (c, gg.assign(gg.state(3), x)), 0.0, X), gg.GraphError, "the function writes to"),
        (lambda: gg.jit(write_outside)(X.copy()), gg.GraphError, "writes to an array from outside"),
        (lambda: gg.grad(halved)(8.0), gg.GraphError, "while_loop has no gradient"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_picture_shows_each_body_as_a_box_and_its_names_stay_text(tmp_path):
    def turn(h, x):
        return gg.cond(x > 0, lambda: gg.sin(h).named('<b>"&'), lambda: h + 1), h

    outputs = gg.scan(turn, gg.input("h", (3,)), gg.input("xs", (T,)))
    for drawn in (gg.Graph(outputs), gg.compile(outputs, devices=["reference"])):
        gg.draw(drawn, tmp_path / "graph.dot")
        text = (tmp_path / "graph.dot").read_text()
        boxes = text.split("subgraph")[1:]
        for label in ("scan 1: body", "cond 1: if_true", "cond 1: if_false"):
            assert any(label in box for box in boxes)
        assert "&lt;b&gt;" in text
        assert '<b>"&' not in text
