"""The plan, and the call of it, that `explain`, `draw` and `bench` describe."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Argument, Option

import ggjit as gg
from ggjit.cli.options import load_model
from ggjit.errors import ArgumentError
from ggjit.graph.dims import upper
from ggjit.models.batch import MAX_TOKENS
from ggjit.reports.profiling import Profile
from ggjit.reports.variants import VariantReport
from ggjit.runtime.plan import Plan

AnyModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A .onnx or GGUF file, a checkpoint's folder, or a hub repository: owner/name or owner/name:Q4_K_M.",
    ),
]
Profiled = Annotated[bool, Option("--profile", help="Run the model, and time each step.")]
TokensOption = Annotated[
    int | None, Option(min=1, help="Tokens in the call: 1 for decoding; by default, the most that it takes.")
]
Dims = Annotated[
    list[str] | None, Option("--dim", metavar="NAME=SIZE", help="A symbolic size of an ONNX model; repeat for several.")
]
_CALLS = 3  # the first one pages memory in


class MeasuredCall(NamedTuple):
    plan: Plan
    shown: Plan | VariantReport
    inputs: Mapping[str, Any]

    def profile(self) -> Profile:
        """The fastest of a few calls."""
        return min((self.plan.profile(self.inputs) for _ in range(_CALLS)), key=lambda profile: profile.seconds)


def is_onnx(name: str, dims: list[str] | None, **language_options: object) -> bool:
    """Whether a model is an ONNX file. An option that is for the other kind of model is an error."""
    if not name.lower().endswith(".onnx"):
        if dims:
            raise ArgumentError(f"--dim is for .onnx files, not for {name}")
        return False
    if given := [option for option, value in language_options.items() if value is not None]:
        raise ArgumentError(
            f"--{given[0].replace('_', '-')} is for language models; a .onnx file takes --dim NAME=SIZE"
        )
    return True


def onnx_call(name: str, dims: list[str] | None, devices: list[str] | None, threads: int | None) -> MeasuredCall:
    """A call of an ONNX model at its bounds. Floats are random, and integers are 1, a valid index and mask."""
    bounds = {}
    for text in dims or ():
        if not (found := re.fullmatch("(.+)=([0-9]{1,18})", text)):
            raise ArgumentError(f"--dim takes a name and a size, as in batch=8, not {text!r}")
        bounds[found[1]] = int(found[2])
    plan = gg.compile(gg.load_onnx(name, bounds), devices=devices or None, threads=threads)
    random, inputs = np.random.default_rng(0), {}
    for label, tensor in plan.graph.inputs.items():
        shape = tuple(map(upper, tensor.shape))
        values = random.standard_normal(shape, np.float32) if tensor.dtype.kind == "float" else np.ones(shape, bool)
        inputs[label] = values.astype(tensor.dtype.dtype, copy=False)
    return MeasuredCall(plan, plan, inputs)


def call_of(
    name: str,
    dims: list[str] | None,
    tokens: int | None,
    context: int | None,
    quantize: str | None,
    devices: list[str] | None,
    threads: int | None,
    revision: str | None,
) -> MeasuredCall:
    """The call to measure. For a language model, it reads some tokens into an empty cache for one row of logits."""
    if is_onnx(name, dims, tokens=tokens, context=context, quantize=quantize, revision=revision):
        return onnx_call(name, dims, devices, threads)
    model = load_model(name, context, quantize, devices, threads, revision)
    most = min(model.context, MAX_TOKENS)
    if (count := tokens or most) > most:
        raise ArgumentError(f"--tokens is {tokens}, but one call of this model takes at most {most}")
    ids = np.random.default_rng(0).integers(model.vocabulary, size=count)
    shown = model.plan if tokens is None else model.plan.variant({"tokens": count, "rows": 1})
    return MeasuredCall(model.plan, shown, {"tokens": ids, "positions": np.arange(count), "rows": [count - 1]})
