import numpy as np
import pytest

import ggjit.models
from ggjit.testing import SimulatedDevice
from ggjit.testing.oracle import error
from tests import plans
from tests.models.smollm2 import REPOSITORY
from tests.models.tiny import TinyLlama

TOKENS = [1, 40, 77, 5, 200, 13, 99]


def layers_on(plan, name):
    return {node.scope for split in plan.splits if split.device.name == name for node in split.nodes if node.scope}


def stepwise_logits(model):
    return np.concatenate([model.logits(TOKENS[:5], all=True), *(model.logits([t], all=True) for t in TOKENS[5:])])


def arena_overhead(plan):
    """The arenas over the peak of the bytes that some later step reads, counted from the steps alone."""
    in_arena = {tensor for arena in plans.memory_plan(plan).arenas.values() for tensor in arena.block_of}
    live, peak = set(), 0
    for step in reversed(plan.steps):
        written, read = ({x.home for x in tensors} & in_arena for tensors in (step.outputs, step.inputs))
        overwritten = {x for x in read - live if any(x is y for y in step.overwrites)}
        shared = step.nodes[-1].max_bytes if overwritten else 0
        peak = max(peak, sum(x.max_bytes for x in live | written | read) - shared)
        live = (live - written) | read
    return sum(arena.size for arena in plans.memory_plan(plan).arenas.values()) / peak


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    llama = TinyLlama(num_hidden_layers=6)
    return llama, llama.save_gguf(tmp_path_factory.mktemp("tiny"))


@pytest.mark.full
def test_a_llama_is_split_between_whole_layers(tiny):
    llama, path = tiny
    gpu = SimulatedDevice("gpu", memory=sum(array.nbytes for array in llama.weights.values()) * 0.6)
    model = ggjit.models.load(path, context=64, devices=[gpu, "cpu"])
    on_gpu, on_cpu = layers_on(model.plan, "gpu"), layers_on(model.plan, "cpu")
    assert len(model.plan.splits) <= 3 and len(on_gpu) >= 2 and on_cpu and not on_gpu & on_cpu
    assert error(stepwise_logits(model), llama.logits(TOKENS).astype(np.float32)) < 1e-5


def test_a_llama_is_balanced_and_only_activations_and_inputs_cross(tiny):
    llama, path = tiny
    model = ggjit.models.load(path, devices=[SimulatedDevice("a"), SimulatedDevice("b")], balance=True)
    assert [len(layers_on(model.plan, name)) for name in "ab"] == [3, 3]
    crossing = [copy.tensor.name or copy.tensor.op for copy in model.plan.splits[1].copies]
    assert sorted(crossing) == ["add", "linear", "positions", "rows"]
    assert error(stepwise_logits(model), llama.logits(TOKENS).astype(np.float32)) < 1e-5


def test_by_default_a_llama_is_one_split_on_the_cpu_with_a_tight_arena(tiny):
    plan = ggjit.models.load(tiny[1]).plan
    assert [split.device.name for split in plan.splits] == ["cpu"]
    assert 1 <= arena_overhead(plan) <= 1.1


@pytest.fixture(scope="module")
def whole():
    return ggjit.models.load(REPOSITORY, context=512)


@pytest.mark.full
def test_smollm2s_arena_is_within_a_tenth_of_its_live_bytes(whole):
    assert 1 <= arena_overhead(whole.plan) <= 1.1


@pytest.mark.full
def test_smollm2_split_with_a_device_that_holds_half_of_it_gives_the_same_logits(whole):
    gpu = SimulatedDevice("gpu", memory=135_000_000)  # at two bytes a weight
    split = ggjit.models.load(REPOSITORY, context=512, devices=[gpu, "cpu"])
    assert len(split.plan.splits) <= 3 and 15 <= len(layers_on(split.plan, "gpu")) < 30
    got, want = stepwise_logits(split), stepwise_logits(whole)
    assert error(got, want) < 1e-6 and (got.argmax(-1) == want.argmax(-1)).all()
    assert gpu.peak_memory <= split.plan.memory["gpu"] <= gpu.memory
