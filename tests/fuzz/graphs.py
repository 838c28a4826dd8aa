"""The graph fuzzer: a random program is built, compiled and called, and gives NumPy's results or a clear error."""

import math

import numpy as np

import ggjit as gg
from ggjit.graph.dims import resolve, upper
from ggjit.graph.evaluation import evaluate, strided
from ggjit.testing.oracle import expected
from tests.fuzz.programs import DIMS, Program, data

MOST_ELEMENTS = 1 << 19  # a graph with a larger node is compiled, but not called
MOST_FLOPS = 1 << 26
PRODUCTS = ("matmul", "linear", "conv1d", "conv2d")
FLUSHED = 1e-36  # see docs/limits.md
ROUNDING = {"float64": 2**-48, "float32": 2**-21, "float16": 2**-10, "bfloat16": 2**-7}


def fuzz(trial, device):
    program = Program(trial)
    for _ in range(program.random.randint(1, 7)):
        program.step()
    if not program.results:
        return "refused when built"
    outputs = [*program.random.sample(program.results, program.random.randrange(2)), program.results[-1]]
    devices = ["reference"] if program.random.random() < 0.3 else [device, "reference"]
    sizes_input = gg.input("sizes", tuple(DIMS.values()))
    trial.note(f"plan = gg.compile({outputs}, devices={devices}, precision='exact')")
    try:
        graph = gg.Graph([program.names[name] for name in outputs], inputs=[sizes_input])
        plan = gg.compile(graph, devices=devices, precision="exact", threads=program.random.choice([1, 3]))
    except gg.Error as error:
        trial.note(f"# {error!r}")
        return "refused when compiled"
    plan.explain()
    bounds = {name: dim.max for name, dim in DIMS.items()}
    if any(_elements(node) > MOST_ELEMENTS or resolve(node.flops, bounds) > MOST_FLOPS for node in graph.nodes):
        return "too large to call"
    endings = [
        _call(program, plan, {name: pick(dim.min, dim.max) for name, dim in DIMS.items()})
        for pick in (max, min, program.random.randint)
    ]
    return "computed" if any(endings) else "refused when called"


def _elements(node):
    """NumPy works along the other axes of an empty tensor too."""
    return math.prod(upper(size) or 1 for size in node.shape)


def _call(program, plan, sizes):
    """Whether the call gave results. It may refuse only sizes that a guard refuses, and indices that NumPy does."""
    graph, leaves = plan.graph, {}
    program.trial.note(f"# a call at {sizes}")
    for name, kind in program.leaves.items():
        if (leaf := program.names[name]).op != "constant":
            shape, seed = resolve(leaf.shape, sizes), program.random.randrange(99)
            with np.errstate(over="ignore"):
                leaves[leaf] = data(seed, shape, kind.dtype, kind.low, kind.high, kind.special).astype(leaf.dtype)
            if leaf.op == "state":
                leaf.set(leaves[leaf])
    leaves[graph.inputs["sizes"]] = np.zeros(tuple(sizes.values()), np.float32)
    try:
        got = plan(**{name: leaves[leaf] for name, leaf in graph.inputs.items()})
    except gg.Error as error:
        program.trial.note(f"# {error!r}")
        if "at the sizes" not in str(error):
            _require_refusal(graph, leaves, sizes)
        return False
    try:
        want = expected(graph, leaves, sizes)
    except gg.BoundsError:
        assert not all(node.max_bytes and 0 not in resolve(node.shape, sizes) for node in graph.nodes)
        return False  # an index that nothing is read from need not be checked
    for position, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        wrong = _differs(ours, theirs, 0)
        if wrong.any():
            wrong = _differs(ours, theirs, _uncertainty(graph, leaves, sizes, position, theirs))
        assert not wrong.any(), (
            f"output {position}: {wrong.sum()} of {wrong.size} values are wrong, first at {np.argwhere(wrong)[0]}: "
            f"{ours[wrong][:4]} for {theirs[wrong][:4]}"
        )
    return True


def _require_refusal(graph, leaves, sizes):
    try:
        expected(graph, leaves, sizes)
    except gg.BoundsError:
        return
    raise AssertionError("the call was refused, though NumPy computes it")


def _differs(got, want, slack):
    with np.errstate(all="ignore"):
        if want.dtype.name not in ROUNDING:
            return (got != want) & (np.abs(got.astype(float) - want) > slack - 0.5)
        rounding, got, want = ROUNDING[want.dtype.name], got.astype(float), want.astype(float)
        close = np.abs(got - want) <= slack + 2 * rounding * np.abs(np.where(np.isfinite(want), want, 0)) + 1e-30
        return ~(close | (got == want) | (np.isnan(got) & np.isnan(want)) | (slack == np.inf))


def _is_past_precision(node, magnitudes):
    """Whether a term of a product may overflow float32, or an angle is too large for float64 to place."""
    if node.op == "rope":
        return (magnitudes[1][..., None] * np.abs(node.attrs["frequencies"]) > 2**32).any()
    return node.op in PRODUCTS and any(((each > 1e37) & (each < np.inf)).any() for each in magnitudes)


def _uncertainty(graph, leaves, sizes, position, want):
    """How far rounding can move each value: some multiple of how far noise in every node's operands does.

    This excuses what follows from `floor` at a whole number, or from a sum that cancels, and little else.
    """
    random, spread = np.random.default_rng(0), np.zeros(want.shape)

    def noisy(operand, values):
        if operand.dtype.kind not in ("float", "quantized"):
            return values
        rounding = ROUNDING["float32" if operand.is_leaf else values.dtype.name]
        if operand.base.op in ("sigmoid", "silu", "gelu", "softmax") and random.random() < 0.5:
            values = np.where(np.abs(values.astype(float)) < FLUSHED, 0, values)
        return values.astype(float) * (1 + random.uniform(-rounding, rounding, values.shape))

    for _ in range(8):
        values = {}
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                if node.is_view:
                    values[node] = strided(values[node.base].reshape(-1), node.layout, sizes)
                elif node.is_leaf:
                    values[node] = np.array(node.decoded() if node.op == "constant" else leaves[node], order="C")
                elif _is_past_precision(node, [np.abs(values[x].astype(float)) for x in node.inputs]):
                    return np.inf
                else:
                    try:
                        values[node] = evaluate(node, [noisy(x, values[x]) for x in node.inputs], sizes)
                    except gg.BoundsError:
                        return np.inf
            moved = values[graph.results[position]].astype(float)
            is_same = (moved == want) | (np.isnan(moved) & np.isnan(want.astype(float)))
            spread = np.maximum(
                spread, np.where(is_same, 0, np.nan_to_num(np.abs(moved - want), nan=np.inf, posinf=np.inf))
            )
    return 8 * spread
