"""`ggjit bench` measures a model's prompt and decode speed."""

import statistics
import time
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from typer import Option

from ggjit.cli.options import Devices, ModelName, Quantize, Threads, load_model
from ggjit.cli.terminal import note, print_table
from ggjit.models.batch import MAX_TOKENS
from ggjit.models.model import Model


def bench(
    name: ModelName,
    prompt_tokens: Annotated[int, Option(min=1, help="The length of the prompt.")] = 512,
    decode_tokens: Annotated[int, Option(min=1, help="Tokens to decode, from an empty cache.")] = 128,
    repeats: Annotated[int, Option(min=1, help="Timed runs of each, after one to warm up.")] = 5,
    quantize: Quantize = None,
    devices: Devices = None,
    threads: Threads = None,
) -> None:
    """Measure prompt and decode speed in tokens/s, on random tokens, and the CPU's limits."""
    from ggjit.backends.cpu.limits import Gauge, Limits  # loads LLVM, which --help has no need of

    context = max(prompt_tokens, decode_tokens)
    model = load_model(name, context, quantize, devices, threads)
    tokens = np.random.default_rng(0).integers(model.vocabulary, size=context).tolist()
    phases = {"prompt": [tokens[:prompt_tokens]], "decode": [[token] for token in tokens[:decode_tokens]]}
    gauge = Gauge(threads)
    note(str(gauge.read()))
    rows = []
    for phase, calls in phases.items():
        count = sum(map(len, calls))
        _, *runs = ((count / _seconds(model, calls), gauge.read()) for _ in range(1 + repeats))
        speeds, readings = zip(*runs, strict=True)
        spread = f"{min(speeds):,.1f} to {max(speeds):,.1f}"
        speed, piece = statistics.median(speeds), min(len(calls[0]), MAX_TOKENS)
        share = Limits.median(readings).share(model.plan.steps, {"tokens": piece, "rows": 1}, piece / speed)
        rows.append((phase, str(count), f"{speed:,.1f}", spread, share))
    print_table(("phase", "tokens", "tokens/s", "range", "share of the CPU's limit"), rows)


def _seconds(model: Model, calls: Sequence[list[int]]) -> float:
    model.reset()
    start = time.perf_counter()
    for tokens in calls:
        model.logits(tokens)
    return time.perf_counter() - start
