"""Compares a prompt of 512 tokens with the engines that use matrix units, in tokens a second.

    python -m benchmarks.prompts MODEL...

A GGUF file is compared with OpenVINO GenAI, and a checkpoint's folder with eager PyTorch in bfloat16. It needs the
`oracles` extra and the `openvino-genai` package.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.method import compare, print_headings, print_row
from ggjit.models import load

PROMPT = 512
NextToken = Callable[[list[int]], int]


def openvino(path: Path, threads: int) -> NextToken:
    sys.modules["openvino_telemetry"] = None  # so that it reports nothing to its makers
    import openvino as ov
    import openvino_genai

    pipeline = openvino_genai.LLMPipeline(path, "CPU", INFERENCE_NUM_THREADS=threads)

    def next_token(ids: list[int]) -> int:
        result = pipeline.generate(ov.Tensor(np.array([ids])), max_new_tokens=1, ignore_eos=True, do_sample=False)
        return result.tokens[0][0]

    return next_token


def pytorch(path: Path, threads: int) -> NextToken:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.bfloat16)

    @torch.inference_mode()
    def next_token(ids: list[int]) -> int:
        return int(model(torch.tensor([ids]), logits_to_keep=1).logits.argmax())

    return next_token


def side(engine: Callable[[list[int]], object], ids: list[int], answers: list) -> Callable[[], float]:
    """Each turn has another prompt, so that no engine can reuse its cache."""
    starts = itertools.count(0, 7)

    def turn() -> float:
        prompt, began = ids[next(starts) :][:PROMPT], time.perf_counter()
        answers.append(engine(prompt))
        return time.perf_counter() - began

    return turn


def report(path: Path, threads: int, pairs: int) -> None:
    model = load(path, context=PROMPT, threads=threads)
    name, peer = ("PyTorch", pytorch) if path.is_dir() else ("OpenVINO GenAI", openvino)
    ids, logits, tokens = model.tokenizer.encode(" ".join(topics["execmodel"].split())), [], []

    def ours(prompt: list[int]) -> np.ndarray:
        model.reset()
        return model.logits(prompt)

    result = compare(side(ours, ids, logits), side(peer(path, threads), ids, tokens), pairs)
    if (gap := np.median([row.max() - row[token] for row, token in zip(logits, tokens, strict=True)])) > 0.5:
        raise SystemExit(f"{path.name}: the engines disagree: the peer's token is {gap:.3g} below our best logit")
    print_row(path.name, name, result, *(f"{PROMPT / seconds:,.0f}" for seconds in (result.ours, result.peer)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=5, help="timed turns of each engine")
    arguments = parser.parse_args()
    print_headings("Model", "Peer", "Ratio (range)", "ggjit", "The peer")
    for path in arguments.models:
        report(path, arguments.threads, arguments.pairs)


if __name__ == "__main__":
    main()
