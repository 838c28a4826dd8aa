"""Real models, on the device and split with the CPU."""

import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import ggjit as gg
from benchmarks.onnx_models import minilm
from ggjit.cli import main
from ggjit.models import load
from ggjit.testing.oracle import error
from tests.models.smollm2 import PASSAGE, save_as_gguf
from tests.models.test_smollm2 import mean_kl
from tests.models.tiny import TinyLlama

pytestmark = pytest.mark.full

QUANTIZE = os.environ.get("LLAMA_QUANTIZE", os.path.join(sys.prefix, "llama.cpp", "bin", "llama-quantize"))
CONTEXT, PROMPT, DECODED, LAYERS = 64, 12, 4, 30


def logits_of(model):
    model.reset()
    ids = model.tokenizer.encode(PASSAGE)[: PROMPT + DECODED]
    return np.concatenate([model.logits(ids[:PROMPT], all=True), *(model.logits([i], all=True) for i in ids[PROMPT:])])


def test_a_small_llama_matches_numpy_with_no_optional_feature(plain_gpu, tmp_path):
    llama, tokens = TinyLlama(), [1, 40, 77, 5, 200, 13, 99]
    model = load(llama.save_gguf(tmp_path), context=CONTEXT, devices=[plain_gpu])
    got = np.concatenate([model.logits(tokens[:3], all=True), *(model.logits([t], all=True) for t in tokens[3:])])
    assert error(got, llama.logits(tokens).astype(np.float32)) < 1e-5


@pytest.mark.long
def test_smollm2_in_q4_k_m_agrees_with_the_cpu_whole_and_split(gpu, tmp_path, monkeypatch, capsys):
    """One test, as the file and the plans cost more than the checks."""
    path = tmp_path / "q4_k_m.gguf"
    subprocess.run([QUANTIZE, save_as_gguf(tmp_path), path, "Q4_K_M"], check=True, capture_output=True)
    models = []
    monkeypatch.setattr(
        "ggjit.cli.options.load", lambda *a, **options: models.append(load(*a, **options)) or models[-1]
    )
    for devices in (["cpu"], ["webgpu:0"], ["webgpu:0,memory=48MiB", "cpu"]):
        options = ["--prompt", "The capital of France is", "--max-tokens=2", "--temperature=0", f"--context={CONTEXT}"]
        with pytest.raises(SystemExit):
            main(["run", str(path), *options, *(f"--device={name}" for name in devices)])
        assert capsys.readouterr().out == " Paris.\n"

    want, *others = map(logits_of, models)
    for got in others:  # each side rounds its activations to 8 bits, which takes it up to 5e-3 from float32 here
        assert mean_kl(want, got) < 1e-2 and (got.argmax(-1) == want.argmax(-1)).mean() > 0.8

    _, whole, shared = models
    (split,) = whole.plan.splits
    assert sorted(copy.tensor.name or "logits" for copy in split.copies) == ["logits", "positions", "rows", "tokens"]
    before = gpu.connection.counts.copy()
    whole.logits([1])
    counts = gpu.connection.counts - before
    assert counts.pop("dispatches") <= 12 * LAYERS
    assert counts == Counter(submissions=2, uploaded=12, downloaded=4 * whole.vocabulary + 16)

    splits = shared.plan.variant({"tokens": 1, "rows": 1}).splits
    layers = Counter(split.device.name for split in splits for node in split.nodes if node.op == "attention")
    assert min(layers["webgpu:0"], layers["cpu"]) >= 8 and len(splits) <= 3


def test_minilm_runs_wholly_on_the_device(gpu):
    graph = gg.load_onnx(minilm(), {"batch_size": 2, "sequence_length": 32})
    ids = np.random.default_rng(0).integers(1000, 30000, (2, 19))
    inputs = {"input_ids": ids, "attention_mask": np.arange(19) < [[19], [11]], "token_type_ids": ids % 2}
    got, want = (gg.compile(graph, devices=[device])(**inputs)["last_hidden_state"] for device in (gpu, "reference"))
    assert error(got, want) < 1e-10
