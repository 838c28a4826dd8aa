import numpy as np
import pytest

import ggjit as gg
from ggjit.backends.reference import ReferenceBackend, ReferenceDevice
from ggjit.testing import SimulatedDevice, compare_devices
from tests.random_graphs import RandomGraph


class SloppyBackend(ReferenceBackend):
    def compute(self, node, inputs, outputs, sizes):
        super().compute(node, inputs, outputs, sizes)
        if node.op == "tanh":
            outputs[0] *= 1.01


class Sloppy(ReferenceDevice):
    name = "sloppy"

    def init_backend(self, **params):
        return SloppyBackend(self)


def test_the_first_node_that_differs_is_named():
    first = gg.tanh(gg.exp(gg.input("x", (3,)))).named("gate")
    y, inputs = gg.tanh(first * 2), {"x": [0, 1, 2]}
    difference = compare_devices(y, inputs, Sloppy())
    assert difference.node is first and "<tanh 'gate'" in str(difference)
    assert difference.error == pytest.approx(1e-4, rel=1e-3)
    np.testing.assert_allclose(difference.want, np.tanh(np.exp([0, 1, 2])), rtol=1e-6)
    assert compare_devices(y, inputs, Sloppy(), tolerance=1e-2) is None


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.full)])
@pytest.mark.parametrize("device", ["cpu", SimulatedDevice("gpu", ops={"add", "linear", "set_rows"})], ids=str)
def test_right_devices_agree_and_states_are_left_alone(device, seed):
    subject = RandomGraph(seed)
    for state in subject.states:
        state.set(0.5)
    assert compare_devices(subject.graph, subject.inputs(5), device) is None
    assert all(state.storage is None and (state.numpy() == 0.5).all() for state in subject.states)


def test_both_runs_start_from_the_states_values():
    state = gg.state((2,))
    state.set([0, 3])
    y = gg.tanh(gg.assign(state, state * 2))
    np.testing.assert_allclose(compare_devices(y, {}, Sloppy()).want, np.tanh([0, 6]), rtol=1e-6)
