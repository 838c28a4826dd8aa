"""`check_device` and `ggjit check` pass a right device and catch a wrong one."""

import pytest

import ggjit as gg
from ggjit.backends.reference import ReferenceBackend, ReferenceDevice
from ggjit.cli import main
from ggjit.testing import check_device


class Faulty(ReferenceDevice):
    """Computes some ops as `reference` does, and then lets `fault` loose on the last node."""

    name = "faulty"

    def __init__(self, fault=lambda *_: None, ops=("add", "tanh")):
        super().__init__()
        self.fault, self.ops = fault, ops

    def supports_op(self, node):
        return node.op in self.ops

    def init_backend(self, **params):
        class Backend(ReferenceBackend):
            def graph_compute(self, graph, bindings, sizes=None):
                super().graph_compute(graph, bindings, sizes)
                self.device.fault(graph.nodes[-1], bindings, sizes)

        return Backend(self)


def slightly_wrong(node, bindings, sizes):
    bindings.array(node, sizes)[...] *= 1.01


def writes_past_the_end(node, bindings, sizes):
    slot = bindings[node]
    slot.buffer.memory[slot.offset + bindings.array(node, sizes).nbytes] = 0


def changes_its_input(node, bindings, sizes):
    bindings.array(node.inputs[0], sizes)[...] = 0


def crashes(node, bindings, sizes):
    raise OSError("the device\x1b[2J is lost")


def test_a_right_device_passes_and_its_gaps_are_listed():
    report = check_device(Faulty(), ops=["tanh", "exp"])
    assert report and not report.failed
    assert {case.op for case in report.passed} == {"tanh"}
    assert all(case.op == "exp" and "exp: refused" in case.reason for case in report.unsupported)
    counts = len(report.passed), len(report.unsupported)
    assert str(report).splitlines() == [
        "faulty: ok ({} passed, {} unsupported, 0 failed)".format(*counts),
        f"  passed: tanh {counts[0]}",
        f"  unsupported: exp {counts[1]}",
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (slightly_wrong, "the error is"),
        (writes_past_the_end, "bytes outside"),
        (changes_its_input, "was changed"),
        (crashes, "OSError: the device\\x1b[2J is lost"),
    ],
)
def test_a_wrong_device_fails_with_the_case_and_the_cause(fault, message):
    report = check_device(Faulty(fault), ops=["tanh"])
    assert not report and not report.passed
    assert message in str(report) and report.failed[0].case in str(report)


def test_the_last_of_several_results_is_checked_too():
    def wrong_indices(node, bindings, sizes):
        bindings.array(node, sizes)[...] = 0

    assert check_device(Faulty(ops=["top_k"]), ops=["top_k"])
    assert not check_device(Faulty(wrong_indices, ["top_k"]), ops=["top_k"]).passed


def test_an_asynchronous_device_with_memory_of_its_own_is_checked():
    device = gg.testing.SimulatedDevice("slow", delay=lambda: 0.001)
    assert check_device(device, ops=["top_k", "set_rows"])
    device.fail(after=1)
    report = check_device(device, ops=["top_k"])
    assert len(report.failed) == 1 and report.passed


def test_a_device_that_ran_no_case_does_not_pass():
    report = check_device(Faulty(ops=()))
    assert not report and report.unsupported and not report.failed
    assert "ran no case" in str(report)


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--device", "reference", "--op", "tanh"], 0, "reference: ok"),
        (["--device", "faulty", "--device", "reference", "--op", "tanh"], 1, "faulty: FAILED"),
        (["--device", "nothing"], 1, "error: there is no device 'nothing'"),
        (["--op", "tahn"], 1, "error: there are no cases for tahn;"),
    ],
)
def test_the_command_fails_when_a_device_does(arguments, status, text, capsys):
    with gg.register_backend("faulty", lambda: [Faulty(slightly_wrong)]), pytest.raises(SystemExit) as caught:
        main(["check", *arguments])
    assert (caught.value.code or 0) == status
    assert text in "".join(capsys.readouterr())
