"""The mean KL divergence of ggjit and of llama.cpp from transformers' float32 evaluation of the same file.

python -m benchmarks.accuracy [--sizes 135m] [--dtypes q8_0 q4_0]
"""

from pathlib import Path

import numpy as np

from benchmarks import models
from benchmarks.method import print_headings, print_row
from benchmarks.peer import Peer
from ggjit.models import load

TOKENS = 256
ALLOWED_RATIO, ALWAYS_ALLOWED = 1.25, 2e-4


def mean_kl(want: np.ndarray, got: np.ndarray) -> float:
    p, q = (x - np.logaddexp.reduce(x.astype(np.float64), axis=-1, keepdims=True) for x in (want, got))
    return float(np.mean(np.sum(np.exp(p) * (p - q), axis=-1)))


def in_float32(path: Path, ids: list[int]) -> np.ndarray:
    import torch
    from transformers import AutoModelForCausalLM

    oracle = AutoModelForCausalLM.from_pretrained(path.parent, gguf_file=path.name, dtype=torch.float32)
    with torch.no_grad():
        return oracle(torch.tensor([ids])).logits[0].numpy()


def main() -> None:
    arguments = models.argument_parser(__doc__).parse_args()
    print_headings("File", "ggjit", "llama.cpp", "Within the bound")
    for path in models.chosen(arguments):
        model = load(path, context=TOKENS, threads=arguments.threads)
        ids = model.tokenizer.encode(models.TEXT)[:TOKENS]
        want, engines = in_float32(path, ids), (model, Peer(path, 512, arguments.threads, all_logits=True))
        ours, peer = (mean_kl(want, engine.logits(ids, all=True)) for engine in engines)
        within = ours <= max(ALLOWED_RATIO * peer, ALWAYS_ALLOWED)
        print_row(models.label(path), f"{ours:.1e}", f"{peer:.1e}", "yes" if within else "NO")


if __name__ == "__main__":
    main()
