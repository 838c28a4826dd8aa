"""SmolLM2-135M from the hub, a float16 GGUF file made from it, and texts to try."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from tests.models.conversion import convert

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGE = (
    "Rivers flow from high ground to the sea, and on the way they shape the land around them. In the "
    "mountains the water runs fast and cuts narrow valleys. Lower down it slows, spreads out, and drops the "
    "sand and mud that it has carried. The Nile, about 6,650 km long, flooded every summer until 1970, and "
    "farmers planted wheat in the black soil that it left behind. Many of the oldest cities stand on rivers, "
    "because boats could carry grain, timber and stone more cheaply than carts."
)
TEXTS = [
    PASSAGE,
    "",
    "  two  spaces\tand\r\nlines\n\n\n",
    "I'm sure they'LL pay $1234.50, or   42½",
    "naïve 日本語 🦙‍🔥 Привет",
    "<|im_start|>user\nHi<|im_end|>\n",
    "def f(x):\n    return x ** 2  # square",
]


def save_as_gguf(folder):
    config, tokenizer = (
        json.loads(Path(hf_hub_download(REPOSITORY, name)).read_bytes()) for name in ("config.json", "tokenizer.json")
    )
    weights = {
        name: array.astype(np.float16 if array.ndim == 2 else np.float32)
        for name, array in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items()
    }
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    vocabulary = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if token in special else 1 for token in tokens],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
    }
    return convert(folder / "smollm2.gguf", config | {"head_dim": 64}, weights, vocabulary)
