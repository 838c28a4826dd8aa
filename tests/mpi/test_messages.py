"""Any graph survives the trip between ranks, and no damaged message gets through as something else."""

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


def message_of(nodes):
    return messages.encode([messages.RunTask(0, messages.LoadGraph(nodes), (), ())])[0]


def travelled(nodes):
    [run], _ = messages.decode(message_of(nodes))
    return graphs.read(run.task.nodes)


def facts(tensor):
    attrs = repr({name: key(value) for name, value in tensor.attrs.items() if tensor.op != "input"})
    return type(tensor), tensor.op, tensor.dtype, key(tensor.layout), attrs, tensor.number, key(tensor.node.types)


def assert_travels(graph):
    writer = graphs.Writer(graph.nodes)
    arrived = dict(zip(writer.numbers, travelled(writer.nodes), strict=True))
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
    nodes = graphs.Writer([gg.linear(gg.exp(gg.input("x", (T, 32))), weights[::2]), cache + cache]).nodes
    assert [node.op for node in nodes] == ["input", "constant", "slice", "linear", "state", "add"]
    assert len(message_of(nodes)) < 1000


@pytest.mark.parametrize("value", [print, [1], 2**64, "\udc80", np.ones(2)], ids=repr)
def test_an_attribute_that_is_not_plain_data_is_refused(value):
    with pytest.raises(gg.GraphError, match="not plain data"):
        graphs.write_attribute((1, value))


FLOATS = [messages.TensorForm([2], "float32")]
INPUT = messages.Node("input", FLOATS, None)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (messages.Node("os.system", FLOATS, None, (0,)), "not defined on this rank"),
        (messages.Node("exp", FLOATS, None, (1,)), "does not come before"),
        (messages.Node("exp", FLOATS, None, (-1,)), "malformed"),
        (messages.Node("exp", [messages.TensorForm([-2], "float32")], None, (0,)), "not a shape"),
        (messages.Node("exp", [messages.TensorForm([2], "object")], None, (0,)), "unknown dtype"),
        (messages.Node("exp", [messages.TensorForm([2.0], "float32")], None, (0,)), "malformed"),
        (messages.Node("exp", [], None, (0,)), "has no result"),
        (messages.Node("state", FLOATS * 2, None), "cannot have 2 results"),
        (messages.Node("assign", FLOATS, None, (0, 0)), "no state to write to"),
        (messages.Node("constant", FLOATS, None, values=messages.Payload.of(np.ones(7, np.uint8))), "with 7 bytes"),
    ],
)
def test_a_bad_node_is_refused(node, message):
    with pytest.raises(gg.Error, match=message):
        travelled([INPUT, node])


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
    whole = message_of(graphs.Writer([gg.sum(gg.input("x", (T, 6))[1:], axis=1)]).nodes)
    rng, refused = random.Random(0), 0
    for _ in range(2000):
        damaged = bytearray(whole[: rng.choice([len(whole), rng.randrange(1, len(whole))])])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        try:
            [run], _ = messages.decode(bytes(damaged))
            assert all(isinstance(node, messages.Node) for node in run.task.nodes)
        except gg.DeviceError:
            refused += 1
    assert refused > 1500


def test_a_large_payload_follows_its_message_with_no_copy():
    data = np.ones(100_000, np.uint8)
    message, [following] = messages.encode([messages.Answer(1, messages.Bytes(messages.Payload.of(data)))])
    [answer], [payload] = messages.decode(message)
    assert following is data and len(message) < 50 and payload is answer.value.data and payload.size == data.size
