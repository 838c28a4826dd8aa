"""The product of a mixture of experts: its blocks, its checks and its cost."""

import numpy as np
import pytest

import ggjit as gg
from ggjit.testing import SimulatedDevice
from ggjit.testing.oracle import error

TOKENS = gg.Dim("tokens", max=400)


@pytest.fixture(scope="module")
def gate():
    random = np.random.default_rng(0)
    both, bias = gg.quantize(random.normal(size=(5, 2 * 70, 96)), "q8_0"), random.normal(size=(5, 70))
    x, chosen = gg.input("x", (TOKENS, 96))[:, None], gg.input("chosen", (TOKENS, 2), "int32")
    y = gg.relu(gg.expert_linear(x, both[:, :70], chosen, bias)) * gg.expert_linear(x, both[:, 70:], chosen)
    return gg.compile(y, devices=["cpu"]), both.numpy(), bias


@pytest.mark.parametrize("tokens", [0, 1, 7, 8, 61, 400])
@pytest.mark.parametrize("experts", [[3], [0, 0, 0, 0, 4], range(-5, 5)], ids=["one", "uneven", "all"])
def test_any_division_of_the_rows_among_experts_gives_numpys_values(gate, tokens, experts):
    (plan, both, bias), random = gate, np.random.default_rng(1)
    x, chosen = random.normal(size=(tokens, 96)), random.choice(experts, (tokens, 2))
    x[::5, 7] = 300  # an outlier, which is listed with its row's record
    sums = np.einsum("ti,tkoi->tko", x, both[chosen])
    want = np.maximum(sums[..., :70] + bias[chosen], 0) * sums[..., 70:]
    assert error(plan(x=x, chosen=chosen), want.astype("f")) < 2e-4


def test_both_products_of_a_gate_are_one_step_and_a_wrong_index_is_an_error(gate):
    plan = gate[0]
    assert [step.kernel for step in plan.steps].count("packed_experts") == 1
    with pytest.raises(gg.BoundsError, match="index 5 is out of range"):
        plan(x=np.ones((1, 96)), chosen=[[0, 5]])


def test_a_token_costs_only_the_experts_that_it_chooses():
    def makespan(count):
        x, chosen = gg.input("x", (1, 1024)), gg.input("chosen", (2,), "int32")
        y = gg.expert_linear(x, gg.placeholder((count, 1024, 1024), "q4_0"), chosen)
        return gg.schedule(y, devices=[SimulatedDevice("gpu")]).makespan

    assert makespan(64) == pytest.approx(makespan(2))


def test_a_small_gpu_gets_the_dense_layers_and_the_experts_stay_on_the_host():
    h = gg.input("h", (1, 8192))
    for _ in range(4):
        h = h + gg.linear(gg.rms_norm(h), gg.placeholder((8192, 8192), "q8_0"))
        chosen = gg.top_k(gg.linear(h, gg.placeholder((32, 8192))), 2)[1]
        h = h + gg.expert_linear(h[:, None], gg.placeholder((32, 8192, 8192), "q4_0"), chosen).sum(1)
    steps = gg.schedule(h, devices=[SimulatedDevice("gpu", memory=1 << 30), "cpu"]).steps
    places = [(node.op, step.device.name) for step in steps for node in step.nodes if node.shape[-1] == 8192]
    assert places.count(("linear", "gpu")) == 4 and places.count(("expert_linear", "cpu")) >= 3
