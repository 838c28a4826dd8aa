"""Kernels reach memory that lies more than 2³² bytes, or elements, from its start. Nearly all of it stays untouched."""

import itertools
import math

import numpy as np
import pytest

import ggjit as gg
from ggjit.buffers.mapped import MappedFile
from ggjit.graph.cases import Data, N
from ggjit.graph.dims import resolve
from ggjit.graph.layout import Layout
from ggjit.graph.leaves import from_source
from ggjit.graph.op import OPS
from ggjit.testing.oracle import error, expected
from tests.fuzz.programs import data

FAR = 2**32 + 99


class SpreadOut:
    """Makes a case's inputs views of sparse files, with `FAR` elements between the two ends of the first axis.

    With no folder, they are plain constants of the same values.
    """

    def __init__(self, folder):
        self.folder, self.arrays = folder, {}
        self.seeds = itertools.count()

    def graph(self, name, case):
        arguments = [*map(self.operand, case.args)]
        return gg.Graph(OPS[name].build(*arguments, **{key: self.operand(x) for key, x in case.kwargs.items()}))

    def operand(self, value):
        if isinstance(value, list):
            return list(map(self.operand, value))
        if isinstance(value, Layout):
            return value.at({N.name: 7})
        if not isinstance(value, Data):
            return resolve(value, {N.name: 7})
        shape = resolve(value.shape, {N.name: 7})
        values = data(next(self.seeds), shape, value.dtype, value.low, value.high)
        if value.leaf == "state":
            return gg.state(shape, value.dtype)
        if value.leaf == "constant" or self.folder is None or not shape or not 2 <= shape[0] < 70:
            return gg.constant(values, value.dtype)
        rows, rest, name = shape[0], math.prod(shape[1:]), f"x{len(self.arrays)}"
        whole = gg.input(name, (rows, FAR // (rows - 1)), value.dtype)
        self.arrays[whole] = np.memmap(self.folder / name, whole.dtype, "w+", shape=whole.shape)
        self.arrays[whole][:, :rest] = values.reshape(rows, rest)
        return whole[:, :rest].reshape(shape)


def cases():
    """The first of each op that reads tensors. One generator walks the strides for all the elementwise ops."""
    for name, op in OPS.items():
        if op.cases and not op.view and (not op.elementwise or name == "add") and name != "arange":
            yield pytest.param(name, op.cases[0], id=name)


@pytest.mark.full
@pytest.mark.parametrize(("name", "case"), list(cases()))
def test_each_op_reads_operands_that_are_spread_far_apart(tmp_path, name, case):
    near = SpreadOut(None).graph(name, case)
    want = expected(near, {x: x.numpy() for x in near.nodes if x.op == "state"}, {})
    far = SpreadOut(tmp_path)
    got = gg.compile(far.graph(name, case), devices=["cpu"])(**{x.name: array for x, array in far.arrays.items()})
    assert all(error(*pair) <= 1e-6 for pair in zip(got if isinstance(got, tuple) else [got], want, strict=True))


@pytest.mark.full
def test_a_cache_is_written_and_attended_to_past_four_gibibytes():
    rows, at = 2**25 + 64, gg.input("at", (5,), "int32")
    x = gg.input("x", (1, 5, 64))
    cache = gg.set_rows(gg.state((1, rows, 64), "float16"), at, x)
    plan = gg.compile(gg.attention(x, cache, cache, positions=at, window=5), devices=["cpu"])
    values = data(0, x.shape, "float32")
    near = plan(x=values, at=np.arange(10, 15))
    for start in (2**24 - 2, 2**25 - 2, rows - 5):  # across 2³¹ and 2³² bytes, and at the end
        np.testing.assert_allclose(plan(x=values, at=start + np.arange(5)), near, atol=1e-5)


def test_rows_of_a_quantised_table_are_taken_past_four_gibibytes(tmp_path):
    rows, picks = 2**27, [0, 2**31 // 34, 2**32 // 34, 2**27 - 1]
    blocks = gg.quantize(data(0, (4, 32), "float32"), "q8_0")
    np.memmap(tmp_path / "table", np.uint8, "w+", shape=(rows, 34))[picks] = blocks.source.memory.reshape(4, 34)
    table = from_source(MappedFile(tmp_path / "table").region(0, 34 * rows), "q8_0", (rows, 32))
    plan = gg.compile(gg.take(table, gg.input("at", (4,), "int32"), 0), devices=["cpu"])
    np.testing.assert_array_equal(plan(at=picks), blocks.numpy())


@pytest.mark.full
def test_tensors_lie_past_four_gibibytes_in_an_arena():
    x = gg.input("x", (gg.Dim("n", max=2**27 + 2**10), 4))
    parts = [gg.softmax(x * scale) for scale in (1, 2, 3)]
    plan = gg.compile(gg.concat([part[:2] for part in parts]), devices=["cpu"])
    assert plan.memory["host"] > 3 * 2**31
    values = data(0, (2, 4), "float32")
    want = np.exp(np.concatenate([values * scale for scale in (1, 2, 3)]))
    np.testing.assert_allclose(plan(x=values), want / want.sum(-1, keepdims=True), rtol=1e-5)
