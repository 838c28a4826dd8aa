"""`ggjit bench` measures a model's prompt and decode speed, or the time that an ONNX model takes for a call."""

import statistics
import time
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from typer import Argument, Option

from ggjit.calibration import calibrate
from ggjit.cli.measuring import Dims, MeasuredCall, graph_call, is_graph_file
from ggjit.cli.options import DevicesOption, Quantize, Revision, Threads, load_model
from ggjit.cli.terminal import note, print_table
from ggjit.models.batch import MAX_TOKENS
from ggjit.models.model import Model

_SHORTEST_RUN = 0.1  # seconds


def bench(
    name: Annotated[
        str | None, Argument(metavar="[MODEL]", help="As for explain. With none, it only calibrates the estimates.")
    ] = None,
    prompt_tokens: Annotated[int | None, Option(min=1, help="The length of the prompt; 512 by default.")] = None,
    decode_tokens: Annotated[
        int | None, Option(min=1, help="Tokens to decode from an empty cache; 128 by default.")
    ] = None,
    repeats: Annotated[int, Option(min=1, help="Timed runs of each, after one to warm up.")] = 5,
    dims: Dims = None,
    quantize: Quantize = None,
    devices: DevicesOption = None,
    threads: Threads = None,
    revision: Revision = None,
) -> None:
    """Measure this machine, or a model's speed. That is tokens/s, or an ONNX model's time for a call."""
    from ggjit.backends.cpu.limits import Gauge, PeakRates  # loads LLVM, which --help has no need of

    if name is None:
        rates = calibrate()
        print_table(("rate", "value"), [(kind.replace("_", " "), f"{rate:.3g}") for kind, rate in rates.items()])
        note("later plans on this machine estimate their times from these rates")
        return
    if is_graph_file(
        name, dims, prompt_tokens=prompt_tokens, decode_tokens=decode_tokens, quantize=quantize, revision=revision
    ):
        _time_calls(graph_call(name, dims, devices, threads), repeats)
        return
    prompt_tokens, decode_tokens = prompt_tokens or 512, decode_tokens or 128
    context = max(prompt_tokens, decode_tokens)
    model = load_model(name, context, quantize, devices, threads, revision)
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
        share = PeakRates.median(readings).share(model.plan.steps, {"tokens": piece, "rows": 1}, piece / speed)
        rows.append((phase, str(count), f"{speed:,.1f}", spread, share))
    print_table(("phase", "tokens", "tokens/s", "range", "share of the CPU's limit"), rows)


def _time_calls(call: MeasuredCall, repeats: int) -> None:
    def milliseconds() -> float:
        """The mean over a run of calls that is long enough to time."""
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < _SHORTEST_RUN or not count:
            call.plan(**call.inputs)
            count += 1
        return 1e3 * elapsed / count

    _, *times = (milliseconds() for _ in range(1 + repeats))
    shapes = ", ".join(f"{name} {array.shape}" for name, array in call.inputs.items())
    row = shapes, f"{statistics.median(times):,.3f}", f"{min(times):,.3f} to {max(times):,.3f}"
    print_table(("inputs", "ms a call", "range"), [row])


def _seconds(model: Model, calls: Sequence[list[int]]) -> float:
    model.reset()
    start = time.perf_counter()
    for tokens in calls:
        model.logits(tokens)
    return time.perf_counter() - start
