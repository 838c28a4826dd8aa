"""Compares a prompt of 512 tokens with the fastest other engines, in tokens a second.

    python -m benchmarks.prompts MODEL... [--ik-bench PROGRAM]

A GGUF file is compared with llama.cpp and OpenVINO GenAI, and with ik_llama.cpp if you give its `llama-bench`.
A checkpoint's folder is compared with eager PyTorch in bfloat16. It needs the `oracles` and `peers` extras.
"""

import argparse
import itertools
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks.method import compare_all, print_headings, print_row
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


def llama_cpp(path: Path, threads: int) -> NextToken:
    from benchmarks.peer import Peer

    peer = Peer(path, PROMPT, threads)

    def next_token(ids: list[int]) -> int:
        peer.reset()
        return int(peer.logits(ids).argmax())

    return next_token


def bench_program(program: Path, path: Path, threads: int) -> Callable[[], float]:
    """It times itself, on tokens of its own, after repacking the weights. So its output is not compared."""

    def turn() -> float:
        options = f"-p {PROMPT} -n 0 -t {threads} -r 1 -fa 1 -rtr 1 -o json".split()
        printed = subprocess.run([program, "-m", path, *options], capture_output=True, text=True, check=True).stdout
        return json.loads(printed[printed.index("[") :])[0]["avg_ns"] / 1e9

    return turn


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


def report(path: Path, threads: int, pairs: int, ik_bench: Path | None) -> None:
    model = load(path, context=PROMPT, threads=threads)
    engines = {"PyTorch": pytorch} if path.is_dir() else {"llama.cpp": llama_cpp, "OpenVINO GenAI": openvino}
    ids, logits = model.tokenizer.encode(" ".join(topics["execmodel"].split())), []
    answers = {name: [] for name in engines}
    peers = {name: side(engine(path, threads), ids, answers[name]) for name, engine in engines.items()}
    if ik_bench and not path.is_dir():
        peers["ik_llama.cpp"] = bench_program(ik_bench, path, threads)

    def ours(prompt: list[int]) -> np.ndarray:
        model.reset()
        return model.logits(prompt)

    results = compare_all(side(ours, ids, logits), [*peers.values()], pairs)
    for name, tokens in answers.items():
        if (gap := np.median([row.max() - row[token] for row, token in zip(logits, tokens, strict=True)])) > 0.5:
            raise SystemExit(f"{path.name}: the engines disagree: {name}'s token is {gap:.3g} below our best logit")
    for name, result in zip(peers, results, strict=True):
        print_row(path.name, name, result, *(f"{PROMPT / seconds:,.0f}" for seconds in (result.ours, result.peer)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=5, help="timed turns of each engine")
    parser.add_argument("--ik-bench", type=Path, metavar="PROGRAM", help="ik_llama.cpp's llama-bench")
    arguments = parser.parse_args()
    print_headings("Model", "Peer", "Ratio (range)", "ggjit", "The peer")
    for path in arguments.models:
        report(path, arguments.threads, arguments.pairs, arguments.ik_bench)


if __name__ == "__main__":
    main()
