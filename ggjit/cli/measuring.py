"""The plan, and the call of it, that `explain`, `draw` and `bench` describe."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from typer import Argument, Option

import ggjit as gg
from ggjit.cli.options import is_balanced, load_model
from ggjit.cli.simulated import is_simulated, resolved
from ggjit.errors import ArgumentError
from ggjit.graph.dims import resolve
from ggjit.models.batch import MAX_TOKENS
from ggjit.models.outline import outline
from ggjit.reports.profiling import Profile
from ggjit.reports.variants import VariantReport
from ggjit.runtime.plan import Plan
from ggjit.scheduler.options import Balance

AnyModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A saved graph, a .onnx or GGUF file, a checkpoint's folder, or a hub repository: owner/name[:Q4_K_M].",
    ),
]
Profiled = Annotated[bool, Option("--profile", help="Run the model, and time each step.")]
TokensOption = Annotated[
    int | None, Option(min=1, help="Tokens in the call: 1 for decoding; by default, the most that it takes.")
]
Dims = Annotated[
    list[str] | None,
    Option("--dim", metavar="NAME=SIZE", help="A size of an ONNX model or a saved graph; repeat for several."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Only schedule the model, from its header or its config.json.")]
PolicyOption = Annotated[
    str | None, Option("--policy", metavar="NAME", help="For a dry run: default, priority, heft or exhaustive.")
]
BalanceOption = Annotated[
    str | None, Option("--balance", metavar="HOW", help="For a dry run: share out the layers, or each tensor.")
]
_CALLS = 3  # the first one pages memory in


class MeasuredCall(NamedTuple):
    plan: Plan
    shown: Plan | VariantReport
    inputs: Mapping[str, Any]

    def profile(self) -> Profile:
        """The fastest of a few calls."""
        return min((self.plan.profile(self.inputs) for _ in range(_CALLS)), key=lambda profile: profile.seconds)


def _is_saved_graph(name: str) -> bool:
    from ggjit.formats.saved.container import Container

    try:
        return name.lower().endswith(".ggjit") or Container(Path(name).expanduser()).holds_a_graph
    except (gg.Error, ValueError, RuntimeError):  # it is no such file, and the models' loader will say what it is
        return False


def is_graph_file(name: str, dims: list[str] | None, **language_options: object) -> bool:
    """Whether a model is an ONNX file or a saved graph. An option that is for another kind of model is an error."""
    is_onnx = name.lower().endswith(".onnx")
    if not (is_onnx or _is_saved_graph(name)):
        if dims:
            raise ArgumentError(f"--dim is for .onnx files and saved graphs, not for {name}")
        return False
    if given := [option for option, value in language_options.items() if value is not None]:
        hint = f"; a {'.onnx file' if is_onnx else 'saved graph'} takes --dim NAME=SIZE"
        raise ArgumentError(f"--{given[0].replace('_', '-')} is for language models{hint}")
    return True


def _graph_in(name: str, dims: list[str] | None) -> tuple[gg.Graph, dict[str, int]]:
    """Also gives the sizes that are chosen. An ONNX model has none, as it takes them for its bounds."""
    sizes = {}
    for text in dims or ():
        if not (found := re.fullmatch("(.+)=([0-9]{1,18})", text)):
            raise ArgumentError(f"--dim takes a name and a size, as in batch=8, not {text!r}")
        sizes[found[1]] = int(found[2])
    return (gg.load_onnx(name, sizes), {}) if name.lower().endswith(".onnx") else (gg.load(name), sizes)


def graph_call(name: str, dims: list[str] | None, devices: list[str] | None, threads: int | None) -> MeasuredCall:
    """A call of a graph's file. Floats are random, and integers are 1, a valid index and mask."""
    graph, sizes = _graph_in(name, dims)
    plan = gg.compile(graph, devices=resolved(devices), threads=threads)
    live = {dim.name: dim.max for dim in graph.dims} | sizes
    shown = plan.variant(sizes) if sizes else plan
    random, inputs = np.random.default_rng(0), {}
    for label, tensor in plan.graph.inputs.items():
        shape = resolve(tensor.shape, live)
        values = random.standard_normal(shape, np.float32) if tensor.dtype.kind == "float" else np.ones(shape, bool)
        inputs[label] = values.astype(tensor.dtype.dtype, copy=False)
    return MeasuredCall(plan, shown, inputs)


class Request(NamedTuple):
    """The options that `explain` and `draw` share."""

    name: str
    dims: list[str] | None
    tokens: int | None
    context: int | None
    quantize: str | None
    devices: list[str] | None
    threads: int | None
    revision: str | None

    @property
    def is_graph_file(self) -> bool:
        options = {key: getattr(self, key) for key in ("tokens", "context", "quantize", "revision")}
        return is_graph_file(self.name, self.dims, **options)

    def is_dry(self, asked: bool, measures: bool, policy: str | None, balance: str | None) -> bool:
        """Whether to schedule the model without loading it."""
        if measures and (asked or policy or balance):
            raise ArgumentError("--dry-run, --policy and --balance run nothing, so they cannot be profiled")
        is_implied = self.name.endswith("config.json") or any(map(is_simulated, self.devices or ()))
        return not measures and bool(asked or policy or balance or is_implied)

    def schedule(self, policy: str | None, balance: str | None) -> VariantReport:
        if balance not in (None, "layers", "tensor"):
            raise ArgumentError(f"--balance takes layers or tensor, not {balance!r}")
        chosen: Balance = "tensor" if balance == "tensor" else bool(balance) or is_balanced(self.devices)
        graph: gg.Graph | gg.Tensor
        if self.is_graph_file:
            graph, sizes = _graph_in(self.name, self.dims)
        else:
            graph, context = outline(self.name, self.context, self.quantize, chosen is True, self.revision)
            sizes = {} if self.tokens is None else {"tokens": self._count(context), "rows": 1}
        devices, policy = resolved(self.devices), policy or "default"
        return gg.schedule(graph, devices=devices, policy=policy, balance=chosen, sizes=sizes, threads=self.threads)

    def call(self) -> MeasuredCall:
        """For a language model, the call reads some tokens into an empty cache for one row of logits."""
        if self.is_graph_file:
            return graph_call(self.name, self.dims, self.devices, self.threads)
        model = load_model(self.name, self.context, self.quantize, self.devices, self.threads, self.revision)
        ids = np.random.default_rng(0).integers(model.vocabulary, size=(count := self._count(model.context)))
        shown = model.plan if self.tokens is None else model.plan.variant({"tokens": count, "rows": 1})
        return MeasuredCall(model.plan, shown, {"tokens": ids, "positions": np.arange(count), "rows": [count - 1]})

    def _count(self, context: int) -> int:
        most = min(context, MAX_TOKENS)
        if (count := self.tokens or most) > most:
            raise ArgumentError(f"--tokens is {self.tokens}, but one call of this model takes at most {most}")
        return count
