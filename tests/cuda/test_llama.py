"""A small quantised Llama on a GPU or the double, whole and split with the CPU."""

import gguf
import numpy as np
import pytest

import ggjit as gg
from ggjit.testing.oracle import error
from tests.models.test_devices import layers_on
from tests.models.tiny import TinyLlama

pytestmark = pytest.mark.full

TOKENS = [1, 40, 77, 5, 200, 13, 99, 8, 150, 31, 64, 2, 90]
PROMPT = 10  # more than are streamed, so both forms of each kernel run


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its file, and NumPy's logits for the weights that the file has."""
    tiny, kind = TinyLlama(num_hidden_layers=4), gguf.GGMLQuantizationType.Q4_0
    path = tiny.save_gguf(tmp_path_factory.mktemp("tiny"), dtype="q4_0")
    for name, array in tiny.weights.items():
        if array.ndim == 2:
            tiny.weights[name] = gguf.dequantize(gguf.quantize(array, kind), kind)
    return path, tiny.logits(TOKENS).astype(np.float32)


def check(model, want):
    steps = [TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT:])]
    got = np.concatenate([model.logits(step, all=True) for step in steps])
    assert error(got, want) < 1e-3  # 29 products, each within 1e-4


def test_a_llama_runs_wholly_on_the_gpu_and_a_token_is_one_launch(gpu, calls, llama):
    model = gg.models.load(llama[0], context=256, devices=[gpu])
    check(model, llama[1])
    model.logits([7])
    calls.clear()
    model.logits([9])
    assert (calls["cuGraphLaunch"], calls["cuLaunchKernel"], calls["cuMemAlloc"]) == (1, 0, 0)


def test_a_llama_runs_on_cudas_own_kernels(gpu, double, llama):
    model = gg.models.load(llama[0], context=256, devices=[gpu])
    model.logits(TOKENS[:PROMPT], all=True)
    model.logits([7])
    own = ("matvec_dp4a", "matmul_mma_int8", "attend_mma", "merge_partials")
    assert {f"ggjit_{name}" for name in own} <= set(double.driver.launched)
    double.driver.launched.clear()
    model.logits([9])
    assert double.driver.launched["ggjit_matvec_dp4a"] == 4 * 4 + 1  # Q, K and V share one, and so does the gate


def test_a_llama_that_does_not_fit_is_split_with_the_cpu(gpu, llama):
    whole = gg.models.load(llama[0], context=256, devices=[gpu]).plan.memory[gpu.name]
    model = gg.models.load(llama[0], context=256, devices=[f"cuda:0,memory={whole * 4 // 5}", "cpu"])
    assert layers_on(model.plan, "cuda:0") and layers_on(model.plan, "cpu")
    check(model, llama[1])
