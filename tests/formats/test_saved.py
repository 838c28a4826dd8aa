"""Saved graphs: what comes back, what an old file means, and what a bad file gets."""

import contextlib
import json
import os
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

import ggjit as gg
from ggjit.formats.saved.vocabulary import ATTRIBUTES
from ggjit.graph.layout import Layout
from ggjit.graph.op import OPS
from ggjit.graph.records import Writer
from tests.formats import version_1
from tests.transforms.cases import MADE_BY_THE_COMPILER, calls, values
from tests.transforms.test_rules import is_differentiable

VERSION_1 = Path(version_1.__file__).with_suffix(".ggjit")
T = gg.Dim("T", min=1, max=9)
WEIGHTS = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)

pytestmark = pytest.mark.filterwarnings("ignore:.*will not happen")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.ggjit"


@pytest.fixture
def saved(path):
    gg.save(gg.softmax(gg.linear(gg.input("x", (T, 64)), gg.quantize(WEIGHTS, "q4_0").named("weight"))), path)
    return path


def reloaded(graph, path):
    gg.save(graph, path)
    return gg.load(path)


def test_every_op_keeps_the_name_and_the_attributes_that_files_have():
    """Add a new op to `ATTRIBUTES`. A changed one needs a migration, as vocabulary.py says."""
    assert OPS.keys() - {*MADE_BY_THE_COMPILER} == ATTRIBUTES.keys()
    writer = Writer()
    for node in gg.Graph(version_1.outputs()).nodes:
        if not node.number:
            record = writer.add(node)
            assert record.get("attrs", {}).keys() == ATTRIBUTES[record["op"]], record["op"]


def test_a_file_of_version_1_means_what_its_program_means():
    old, new = (gg.compile(x, devices=["reference"]) for x in (gg.load(VERSION_1), version_1.outputs()))
    got, want = old(**version_1.ARRAYS), new(**version_1.ARRAYS)
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
    assert got["state 0"] == 42
    product = old.graph.outputs["quantised 0"]
    assert (product.name, product.scope, product.pin) == ("product", ("layer.0",), "reference")


def test_each_case_of_each_op_and_its_gradient_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for number, call in enumerate(calls()):
        is_smooth = is_differentiable(call) and call.name not in ("assign", "set_rows")
        results = call.function(*call.inputs)
        if is_smooth and all(x.dtype.kind in ("float", "complex") for x in (*call.inputs, *results)):
            results += gg.vjp(call.function, *call.inputs)[1](results)
        graph = reloaded(gg.Graph(results, inputs=call.inputs), tmp_path / f"{number}.ggjit")
        got = values(graph.outputs, [graph.inputs[x.name] for x in call.inputs], call.arrays)
        for each, want in zip(got, values(results, call.inputs, call.arrays), strict=True):
            np.testing.assert_array_equal(each, want, err_msg=str(call), strict=True)


def test_dims_names_scopes_pins_and_unused_inputs_come_back(path):
    x, unused = gg.input("x", (T, 2)), gg.input("unused", (), "int8")
    with gg.scope("outer"), gg.scope('in"ner'), gg.on("reference"):
        y = gg.exp(x[T // 2 :]).named("é <y>")
    graph = reloaded(gg.Graph({"y": y, "x": x}, inputs=[unused, x]), path)
    loaded = graph.outputs["y"]
    assert (loaded.name, loaded.scope, loaded.shape) == (y.name, y.scope, y.shape)
    assert [(dim.name, dim.min, dim.max) for dim in graph.dims] == [("T", 1, 9)]
    assert list(graph.inputs) == ["unused", "x"]
    plan = gg.compile(graph)
    assert [step.device.name for step in plan.steps if step.nodes[-1].name == y.name] == ["reference"]
    assert plan(x=np.zeros((3, 2)), unused=0)["y"].tolist() == [[1, 1]] * 2


def test_a_state_goes_on_from_its_saved_value_and_leaves_the_file_alone(path):
    count = gg.state((), "int32").named("count")
    graph = gg.Graph(count * 2, updates=gg.assign(count, count + 1))
    count.set(5)
    plan = gg.compile(reloaded(graph, path), devices=["reference"])
    assert [plan(), plan(), count.numpy()] == [10, 12, 5]
    assert [node.numpy() for node in gg.load(path).nodes if node.name == "count"] == [5]


def test_weights_stay_quantised_and_are_not_copied(path):
    original = gg.quantize(np.tile(WEIGHTS, (64, 64)), "q4_0")
    gg.save(original, path)
    tracemalloc.start()
    weight = gg.load(path).outputs
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < original.max_bytes / 8
    assert weight.dtype == "q4_0"
    assert np.array_equal(weight.numpy(), original.numpy())


def test_tied_weights_are_stored_once_and_safetensors_reads_them(path):
    from safetensors.numpy import load_file

    weight, x = gg.constant(WEIGHTS).named("weight"), gg.input("x", (64,))
    gg.save([gg.linear(x, weight), weight[0] + gg.constant(np.int8([1])).named("weight")], path)
    first, second = sorted(load_file(path).values(), key=np.size)
    assert np.array_equal(second, WEIGHTS)
    assert first.tolist() == [1]


def test_a_loaded_graph_may_be_saved_over_its_own_file(saved):
    graph, x = gg.load(saved), np.ones((1, 64))
    with pytest.raises(gg.Error, match="still reads") if os.name == "nt" else contextlib.nullcontext():
        gg.save(graph, saved)
    again = gg.load(saved)
    assert np.array_equal(*(gg.compile(each, devices=["reference"])(x=x) for each in (graph, again)))


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(gg.Error, match=r"cannot write .*No space left"):
        gg.save(gg.input("x", ()), saved)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_any_cut_and_any_changed_byte_is_an_error_or_harmless(saved):
    whole, x = saved.read_bytes(), np.ones((1, 64))
    want = gg.compile(gg.load(saved), devices=["reference"])(x=x)
    for position in range(0, len(whole), 13):
        (cut := saved.with_name(f"cut {position}")).write_bytes(whole[:position])
        with pytest.raises(gg.FormatError):
            gg.load(cut)
        changed = whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]
        (damaged := saved.with_name(f"damaged {position}")).write_bytes(changed)
        try:
            graph = gg.load(damaged)
        except gg.FormatError:
            continue
        assert np.array_equal(gg.compile(graph, devices=["reference"])(x=x), want)


def rewrite(path, edit=lambda document: None, **metadata):
    whole = path.read_bytes()
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    edit(document := json.loads(header["__metadata__"]["graph"]))
    text = json.dumps(document)
    header["__metadata__"] |= {"graph": text, "crc32": str(zlib.crc32(text.encode())), **metadata}
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + whole[end:])


def test_a_newer_file_says_to_upgrade(saved):
    rewrite(saved, version="2")
    with pytest.raises(gg.FormatError, match="format version 2, and this ggjit reads up to 1; upgrade"):
        gg.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "teleport"}, "node 3, teleport: this ggjit has no such op"),
        ({"op": "system", "module": "os"}, "the custom op 'system' of module 'os' is not defined"),
        ({"inputs": [3]}, "a tensor that does not come before it"),
        ({"attrs": {"axis": 7}}, "axis 7"),
        ({"results": [{"shape": [1 << 20], "dtype": "float32"}]}, "recorded and made differ"),
        ({"results": 5}, "malformed"),
    ],
)
def test_a_wrong_node_is_named(saved, change, message):
    rewrite(saved, lambda document: document["nodes"][-1].update(change))
    with pytest.raises(gg.FormatError, match=message):
        gg.load(saved)


def written(x):
    y = x * 2
    y[::2] = 1
    return y


N = gg.Dim("N", max=9)
VIEWS = {
    "past the end": ("slice", lambda x: x[1:], {"ranges": ((2, N, 1),)}),
    "before the start": ("slice", lambda x: x[::-1], {"ranges": ((N - 1, N + 1, -1),)}),
    "long steps": ("slice", lambda x: x[::-1], {"ranges": ((0, N + 1, 2),)}),
    "late window": ("update", written, {"window": Layout((N,), (1,), N)}),
    "backward window": ("update", written, {"window": Layout((2,), (1 - N,), 1)}),
    "negative window": ("update", written, {"window": Layout(((N - 3) * (N - 5),), (0,), 0)}),
}


@pytest.mark.parametrize("in_a_body", [False, True])
@pytest.mark.parametrize("case", VIEWS)
def test_a_file_cannot_make_a_plan_leave_a_tensor_whose_size_is_a_dim(path, case, in_a_body):
    op, function, attrs = VIEWS[case]
    x = gg.input("x", (N + 1,))
    gg.save(gg.scan(lambda carry, _: (carry, function(x)), None, length=1)[1] if in_a_body else function(x), path)

    def edit(document):
        nodes = document["nodes"][-1]["attrs"]["body"]["body"] if in_a_body else document["nodes"]
        [node] = [node for node in nodes if node["op"] == op]
        node["attrs"] = {name: Writer().value(value) for name, value in attrs.items()}

    rewrite(path, edit)
    with pytest.raises(gg.Error, match=r"out of range|does not lie within|cannot be written"):
        gg.compile(gg.load(path), devices=["reference"])(x=np.zeros(5))


def test_a_size_that_is_negative_between_the_bounds_is_an_error_of_the_call(path):
    graph = reloaded(gg.ones((N - 3) * (N - 5)) * gg.input("x", (N,)).sum(), path)
    with pytest.raises(gg.ShapeError, match=r"is negative, at the sizes \{'N': 4\}"):
        gg.compile(graph, devices=["reference"])(x=np.zeros(4))


@pytest.mark.parametrize(
    ("build", "change", "message"),
    [
        (lambda x: x[1:], {"attrs": {"ranges": [[2, 2, 1]]}}, "the indices 2 to 3 are out of range"),
        (lambda x: x[1:], {"attrs": {"ranges": [[0.5, 2, 1]]}}, "holds integers"),
        (lambda x: gg.arange(3, dtype="int8"), {"attrs": {"start": 0, "step": 99, "count": 3}}, "fit in int8"),
        (lambda x: gg.interpolate(x[None, None, None], 2), {"inputs": [0]}, "it needs images"),
        (gg.exp, {"results": [{"shape": [{"sum": [[1, {"quotient": [2**70, 3]}]]}], "dtype": "bool"}]}, "fit in int64"),
    ],
)
def test_an_op_that_is_not_built_by_its_function_is_checked_too(path, build, change, message):
    gg.save(build(gg.input("x", (3,))), path)
    rewrite(path, lambda document: document["nodes"][-1].update(change))
    with pytest.raises(gg.FormatError, match=message):
        gg.load(path)


def test_loading_computes_nothing(path):
    gg.save(gg.arange(3) + gg.while_loop(lambda n: n > 0, lambda n: n, gg.constant(1)), path)

    def edit(document):
        results = [result for node in document["nodes"] for result in node["results"]]
        endless = max(number for number, result in enumerate(results) if not result["shape"])
        results[-1]["shape"] = [{"sum": [[1, {"count": endless, "most": 3}]]}]

    rewrite(path, edit)
    with pytest.raises(gg.FormatError, match="one number that each call computes"):
        gg.load(path)


def test_a_custom_op_must_be_defined_by_the_program_that_loads_it(path, run_python):
    definition = """
@gg.custom_op(lambda x: x)
def saved_shift(x, out, *, by=0):
    out[:] = x + by
"""
    run_python(f"{definition}gg.save(saved_shift(gg.input('x', (2,)), by=3), {str(path)!r})")
    with pytest.raises(gg.FormatError, match="the custom op 'saved_shift' of module '__main__' is not defined"):
        gg.load(path)

    @gg.custom_op(lambda x: x)
    def saved_shift(x, out, *, by=0):
        out[:] = x + by

    assert gg.compile(gg.load(path), devices=["reference"])(x=[1, 2]).tolist() == [4, 5]


def test_other_files_are_told_apart(path):
    from safetensors.numpy import save_file

    with pytest.raises(gg.NotFoundError):
        gg.load(path)
    with pytest.raises(gg.Error, match="cannot write"):
        gg.save(gg.input("x", ()), path.parent)
    save_file({"weight": WEIGHTS}, path)
    with pytest.raises(gg.FormatError, match="holds no graph; load_weights opens"):
        gg.load(path)
