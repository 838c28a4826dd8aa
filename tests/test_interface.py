"""The public names, parameters and flags, and the members that docs/interface.md lists, are those in interface.txt.

A released line may gain optional parameters, and must otherwise stay. To record an addition:

    python -m tests.test_interface > tests/interface.txt
"""

import functools
import inspect
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

import typer

import ggjit as gg
from ggjit.cli.app import app
from ggjit.testing import SimulatedDevice, check_device, compare_devices, compare_policies
from tests.models.tiny import TinyLlama

CONSTRUCTED = ("Backend", "Buffer", "Dim", "Graph", "Lanes", "SimulatedDevice")
SUBCLASSED = ("Backend", "Buffer", "BufferType", "Device", "Event")
UNREMARKABLE = re.compile("__(init|new|repr|str|hash|reduce|getnewargs|(get|set|del)attr|replace|annotate.*)__")


class Memory(gg.BufferType):
    name = "bare"

    def alloc_buffer(self, size):
        return Bytes(self, size)


class Bytes(gg.Buffer):
    set = get = None


class Idle(gg.Backend):
    def graph_compute(self, graph, bindings, sizes=None):
        pass


class Bare(gg.Device):
    name, type, memory = "bare", "cpu", 1 << 30

    def supports_op(self, node):
        return True

    def init_backend(self, **params):
        return Idle(self)


def authors_objects():
    """What a generator, a lowering and a format's layout are given."""
    found, x = {"Isa": gg.vector.Isa(), "Lanes": gg.vector.Lanes(0, 4)}, gg.input("x", ())

    def generator(k, x, out):
        for _ in k.parallel(1):
            found.update(builder=k, view=x, value=x[()], variable=k.variable(gg.vector.F32, 0))
            found["accumulator"], out[()] = k.accumulator(gg.vector.F32), 0

    def lowering(out, x):
        found.update(element=out, operand=x, expression=x() + 1)
        return 0

    def layout(block):
        found["block"] = block
        return block.fields(2, 16, bits=4, run=16), block.half(0)

    gg.custom_op(lambda x: x, lowering, lowering=True)(x)
    results = gg.testing.check_kernels(gg.custom_op(lambda x: x, generator, isa="generic")(x), timed=False)
    with gg.register_format("bare", block_size=32, block_bytes=18, layout=layout) as handle:
        return found | {"handle": handle, "kernel results": results, "kernel result": results[0]}


def objects():
    """One of each kind that a public call gives or takes, as the least that it can be."""
    x, gpu = gg.input("x", (rows := gg.Dim("rows", max=2), 2)), SimulatedDevice("gpu", ops={"exp"}, speed=1e3)
    y, inputs, state = gg.exp(x), {"x": [[1, 2]]}, gg.state(())
    plan = gg.compile(y, devices=[gpu, "reference"])
    profile, report = plan.profile(inputs), check_device("reference", ops=["fwht"])
    bindings = gg.alloc_tensors([x], Memory())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = TinyLlama().save(Path(folder), "gguf")
        weights, model = gg.load_weights(path), gg.models.load(path, devices=["reference"])
    with gg.register_backend("bare", list) as backend, gg.register_kernel("exp", abs, backend="gpu") as kernel:
        found = gg.find_kernels(y, gpu)
    problems = []
    comparison = compare_policies(y, [gpu], [lambda problem: problems.append(problem) or {0: "gpu"}])
    return {
        "Tensor": y,
        "constant": gg.constant(1),
        "state": state,
        "write": gg.assign(state, 1),
        "dtype": y.dtype,
        "size": rows + 1,
        "Dim": rows,
        "layout": y.layout,
        "Graph": plan.graph,
        "Plan": plan,
        "variant": plan.variant({}),
        "interval": plan.timeline[0],
        "problem": problems[0],
        "comparison": comparison,
        "split": plan.splits[0],
        "copy": plan.splits[0].copies[0],
        "step": plan.steps[0],
        "candidate": plan.steps[0].candidates[0],
        "profile": profile,
        "timed step": profile.steps[0],
        "Device": Bare(),
        "capabilities": gpu.capabilities,
        "verdict": gpu.supports_op(y),
        "Backend": Idle(Bare()),
        "Event": gg.Event(),
        "BufferType": Memory(),
        "Buffer": bindings[x].buffer,
        "bindings": bindings,
        "slot": bindings[x],
        "kernel handle": kernel,
        "backend handle": backend,
        "found kernels": found,
        "found kernel": found[0],
        "weights": weights,
        "model": model,
        "tokenizer": model.tokenizer,
        "SimulatedDevice": gpu,
        "job": gpu.timeline[0],
        "report": report,
        "outcome": report.passed[0],
        "difference": compare_devices(y, inputs, Bare()),
        **dict(sorted(authors_objects().items())),
    }


EXTENDS = {"constant": "Tensor", "state": "Tensor", "write": "Tensor", "Dim": "size", "SimulatedDevice": "Device"}
EXTENDS["accumulator"] = "variable"


def members_of(value):
    """By name: the function of a method, or else None."""
    found = dict.fromkeys(name for name in getattr(value, "__dict__", ()) if not name.startswith("_"))
    for kind in reversed(type(value).__mro__):
        for name, member in vars(kind).items():
            is_operator = name.startswith("__") and inspect.isfunction(member) and not UNREMARKABLE.fullmatch(name)
            is_written = not is_operator or member.__code__.co_filename.endswith(".py")  # not made by `dataclass`
            if kind.__module__.startswith("ggjit.") and is_written and (is_operator or not name.startswith("_")):
                found[name] = member if inspect.isfunction(member) and not is_operator else None
    for name in getattr(type(value).__base__, "__annotations__", {}).keys() & vars(type(value)):
        if not name.startswith("_"):
            found.setdefault(name)  # what a subclass must set
    return dict(sorted(found.items()))


def documented():
    """For each kind in the table of objects, the names of its members."""
    page = (Path(__file__).parents[1] / "docs/interface.md").read_text()
    rows = re.findall(r"^\| `?([\w ]+)`? \|.*\|(.*)\|$", page.split("## Objects")[1].split("\n## ")[0], re.MULTILINE)
    return {kind: set(re.findall(r"`(\w+)", members)) for kind, members in rows[1:]}


@functools.cache
def kinds():
    """For each kind of object: the Python types that it is also, and the members that it adds to them."""
    values, found = objects(), {}
    for kind, value in values.items():
        inherited = members_of(values[EXTENDS[kind]]) if kind in EXTENDS else {}
        bases = [base.__name__ for base in (Mapping, list, tuple) if isinstance(value, base)]
        found[kind] = bases, {name: each for name, each in members_of(value).items() if name not in inherited}
    return found


def parameters(function, skip=0):
    """Without their annotations, which promise nothing to a running program."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()][skip:]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def lines():
    for module in (gg, gg.fft, gg.linalg, gg.lowering, gg.models, gg.random, gg.testing, gg.vector):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value) or name in CONSTRUCTED:
                yield path + parameters(value)
            elif inspect.isclass(value) and issubclass(value, Exception):
                yield f"{path}: {', '.join(base.__name__ for base in value.__bases__)}"
            else:
                yield path
            if required := getattr(value, "__abstractmethods__", None):  # one more would break every subclass
                yield f"{path} requires {', '.join(sorted(required))}"
    listed = documented()
    for kind, (bases, members) in kinds().items():
        yield from (f"<{kind}> is a {base}" for base in bases)
        for name, method in members.items():
            if name in listed[kind] or name.startswith("__"):
                yield f"<{kind}>.{name}{parameters(method, skip=1) if method else ''}"
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for each in command.params or [None]:
            default = "" if each is None or each.default is None else f" = {each.default}"
            yield " ".join(["$ ggjit", name, *(each.opts if each else ())]) + default


def test_the_interface_is_the_recorded_one():
    assert list(lines()) == Path(__file__).with_name("interface.txt").read_text().splitlines()


def test_every_member_that_the_docs_list_exists():
    listed = documented()
    assert listed.keys() == kinds().keys()
    assert not {(kind, name) for kind, (_, members) in kinds().items() for name in listed[kind] - members.keys()}


def test_a_subclass_inherits_no_undocumented_name_that_its_author_might_choose():
    listed = documented()
    unlisted = {name for kind in SUBCLASSED for name in kinds()[kind][1].keys() - listed[kind] if name[0] != "_"}
    long = {"configured_with_options", "generated_code_for_step", "graph_plan_compute_timed"}
    assert unlisted == {*long, "optimize_without_a_backend"}


if __name__ == "__main__":
    print(*lines(), sep="\n")
