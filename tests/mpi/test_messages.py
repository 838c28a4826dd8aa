"""Any graph survives the trip between ranks, and no damaged message gets through as something else."""

import json
import pickle
import random

import numpy as np
import pytest

import ggjit as gg
from ggjit.backends.mpi import graphs, messages
from ggjit.graph.dims import key
from ggjit.graph.op import OPS
from ggjit.testing import conformance

T, B = gg.Dim("T", max=50), gg.Dim("B", min=1, max=4)


def message_of(task):
    return messages.encode([messages.RunTask(0, task, (), ())])[0]


def travelled(task):
    [run], _ = messages.decode(message_of(task))
    return graphs.read(run.task)


def facts(tensor):
    attrs = repr({name: key(value) for name, value in tensor.attrs.items() if tensor.op != "input"})
    return type(tensor), tensor.op, tensor.dtype, key(tensor.layout), attrs, tensor.number, key(tensor.node.types)


def assert_travels(graph):
    writer = graphs.Writer(graph.nodes)
    arrived = dict(zip(writer.numbers, travelled(writer.message), strict=True))
    for node in graph.nodes:
        assert facts(arrived[node]) == facts(node)
        assert all(a is arrived[b] for a, b in zip(arrived[node].inputs, node.inputs, strict=True))


def test_every_case_of_every_op_arrives_as_it_left():
    seen = set()
    for trial in conformance.trials():
        if trial.strided:
            assert_travels(graph := conformance._TrialGraph(trial).graph)
            seen.update(node.op for node in graph.nodes)
    assert seen >= {name for name, op in OPS.items() if op.cases and (op.evaluate or op.view)}


def test_sizes_keep_their_spelling_and_numbers_their_type():
    x = gg.input("x", (B, T, 6))
    sliced = x[:, 1:][:, ::3][:, -4:].reshape((B, -1, 2, 3))
    values = [gg.full((T // B,), value) for value in (-0.0, np.nan, -np.inf, True, 1, 1.0, -(2**63), T * B - 3)]
    assert_travels(gg.Graph([sliced.named("\udc80") + 1, *values]))


def test_a_node_travels_without_what_its_operands_were_made_from():
    weights = gg.quantize(np.ones((4096, 32)), "q4_0")
    cache = gg.set_rows(gg.state((9, 32)), [0], np.ones((1, 32)))
    writer = graphs.Writer([gg.linear(gg.exp(gg.input("x", (T, 32))), weights[::2]), cache + cache])
    assert [record["op"] for record in writer.records] == ["input", "constant", "slice", "linear", "state", "add"]
    assert len(message_of(writer.message)) < 1000


@pytest.mark.parametrize("value", [print, [1], np.ones(2)], ids=repr)
def test_an_attribute_that_is_not_plain_data_is_refused(value):
    with pytest.raises(gg.GraphError, match="not plain data"):
        graphs.write_params({"option": (1, value)})


def record(op, *inputs, shape=(2,), dtype="float32", results=1, **more):
    return {"op": op, "inputs": inputs, "results": [{"shape": shape, "dtype": dtype}] * results, **more}


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (record("os.system", 0), "not defined on this rank"),
        (record("exp", 1), "does not come before"),
        (record("exp", -1), "does not come before"),
        (record("exp", 0, shape=[-2]), "can be negative"),
        (record("exp", 0, dtype="object"), "unknown dtype"),
        (record("exp", 0, shape=[2.0]), "holds integers"),
        (record("exp", 0, results=0), "has no result"),
        (record("state", results=2), "have 2 and 1 arrays"),
        (record("assign", 0, 0), "no state to write to"),
        (record("constant", values=0), "with 7 bytes"),
        (record("constant", values=1), "malformed"),
        ([], "malformed"),
    ],
)
def test_a_bad_node_is_refused(node, message):
    nodes = json.dumps([record("input", number=0), node])
    with pytest.raises(gg.GraphError, match=message):
        travelled(messages.LoadGraph(nodes, [messages.Payload.of(np.ones(7, np.uint8))]))


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (b"ggjit 0\n\x90", "speaks version 0"),
        (pickle.dumps([]), "not ggjit's"),
        (messages.encode([])[0][:-1] + pickle.dumps([]), "malformed"),
        (messages.encode([messages.Describe()])[0], "malformed"),
    ],
)
def test_another_version_or_another_format_is_refused(message, error):
    with pytest.raises(gg.DeviceError, match=error):
        messages.decode(message)


def test_a_damaged_message_is_a_clear_error_or_well_formed():
    whole = message_of(graphs.Writer([gg.sum(gg.input("x", (T, 6))[1:], axis=1)]).message)
    rng, refused = random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(whole[: rng.choice([len(whole), rng.randrange(1, len(whole))])])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            [run], _ = messages.decode(bytes(damaged))
            assert all(isinstance(tensor, gg.Tensor) for tensor in graphs.read(run.task))
        except (gg.DeviceError, gg.GraphError):
            refused += 1
    assert refused > 1500


def test_a_large_payload_follows_its_message_with_no_copy():
    data = np.ones(100_000, np.uint8)
    message, [following] = messages.encode([messages.Answer(1, messages.Bytes(messages.Payload.of(data)))])
    [answer], [payload] = messages.decode(message)
    assert following is data and len(message) < 50 and payload is answer.value.data and payload.size == data.size
