"""Users' generators of vector code: what they compute, what they get from ggjit, and how their mistakes end."""

import inspect
import platform

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.dtypes import PLAIN
from ggjit.kernels.jit import cache, llvm
from ggjit.testing.blocks import random_weights
from ggjit.vector import F32, I8, I16, I32, Lanes
from tests.kernels.isas import NATIVE, device_for

N = gg.Dim("n", max=50)
X = gg.input("x", (3, N))
RANDOM = np.random.default_rng(0)
ON_X86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="it names x86's instructions")


def like(x, *others):
    return x


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def rms_norm(k, x, out, *, eps):
    for (row,) in k.parallel(x.rows):
        squares = k.accumulator(F32)
        for lanes, values in x.row(row).vectors():
            squares.add(values * values, lanes)
        scale = 1 / k.apply("sqrt", squares.total() / x.shape[-1] + eps)
        for lanes, values in x.row(row).vectors():
            out.row(row)[lanes] = values * scale


def test_a_kernel_follows_dims_and_strides_and_takes_an_epilogue():
    x, bias = gg.input("x", (N, 4, 2)), gg.input("bias", (N,), "float16")
    with gg.register_kernel("rms_norm", rms_norm, isa="all"):
        plan = gg.compile((gg.tanh(gg.rms_norm(x.T[:, ::-2], eps=0.5) + bias) * N).astype("float64"))
    [step] = (step for step in plan.steps if step.kernel == "rms_norm")
    assert [node.op for node in step.nodes if node.ndim == 3] == ["rms_norm", "add", "tanh", "multiply", "astype"]
    for size in (50, 0, 1, 13):
        values, row = normal(size, 4, 2), normal(size).astype("float16")
        seen = values.T[:, ::-2]
        want = np.tanh(seen / np.sqrt((seen**2).sum(-1, keepdims=True) / max(size, 1) + 0.5) + row) * size
        np.testing.assert_allclose(plan(x=values, bias=row), want, atol=1e-4)


def test_a_chain_takes_an_epilogue_and_shows_its_code():
    def hypotenuse(k, a, b, out):
        for (row,) in k.parallel(out.rows):
            for lanes in k.vector_range(out.shape[-1]):
                out[row, lanes] = k.apply("hypot", a[row, lanes], b[row, lanes])

    with gg.register_kernel(("add", "relu"), hypotenuse, isa="all"):
        plan = gg.compile(gg.relu(X + 4) > 4.5)
    [step] = plan.steps
    assert plan(x=[[3, 0]] * 3).tolist() == [[True, False]] * 3
    assert "hypotenuse" in step.code() and "x float> @llvm.sqrt" in step.code() and "sqrt" in step.code("assembly")


def test_the_code_of_a_numba_kernel_shows_its_body():
    def times_1234(x, out):
        out[0] = x[0] * 1234

    [step] = gg.compile(gg.custom_op(like, times_1234)(gg.input("x", (1,), "int32"))).steps
    assert "1234\n" in step.code() and "1234" in step.code("assembly").replace("times_1234", "")


@gg.custom_op(lambda x: [x, ((), x.dtype)], isa="all")
def centred(k, x, out, peak):
    """Threads share the sums of the pieces, and then the subtraction."""
    pieces = (x.shape[0] + 999) // 1000
    sums = k.temporary("float32", pieces)
    for (piece,) in k.parallel(pieces, flops=10**6):
        (start, count), total = k.span(piece, 1000, x.shape[0]), k.accumulator(F32)
        for lanes in k.vector_range(count):
            total.add(x[lanes + start], lanes)
        sums[piece] = total.total()
    for (piece,) in k.parallel(pieces, flops=10**6):
        (start, count), total = k.span(piece, 1000, x.shape[0]), k.variable(F32, 0)
        for each in k.range(pieces):
            total.value += sums[each]
        for lanes in k.vector_range(count):
            out[lanes + start] = x[lanes + start] - total.value / x.shape[0]
        with k.when(piece == 0):
            peak[()] = x[Lanes(0, 8)].max()


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_an_op_may_have_several_parallel_loops_and_outputs(device):
    out, peak = centred(gg.input("x", (gg.Dim("n", min=8, max=90_000),)))
    plan = gg.compile((out + 1, peak), devices=[device], threads=2)
    for values in (normal(90_000) + 3, normal(1001)):
        got, largest = plan(x=values)
        np.testing.assert_allclose(got, values - values.mean() + 1, atol=1e-4)
        assert largest == values[:8].max()


def test_the_pools_threads_share_the_units():
    plan = gg.compile(centred(gg.input("x", (2_000_000,)))[0], threads=2)
    values = np.ones(2_000_000, np.float32)
    traces = (plan.profile({"x": values}).trace for _ in range(500))
    assert any(span.thread for trace in traces for spans in trace.spans.values() for span in spans)


@gg.custom_op(like, isa="all")
def copied(k, x, out):
    pairs = zip(x.parts, out.parts, strict=True) if x.dtype.kind == "complex" else [(x, out)]
    for _ in k.parallel(1):
        for source, target in pairs:
            for lanes, values in source.vectors():
                target[lanes] = values


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
def test_every_dtype_loads_and_stores(dtype):
    values = (RANDOM.integers(0, 250, 11) * (1 + 2j if dtype.kind == "complex" else 1)).astype(dtype.dtype)
    got = gg.compile(copied(gg.input("x", (11,), dtype)))(x=values)
    np.testing.assert_array_equal(got, values, strict=True)


@pytest.mark.parametrize(("dtype", "device"), [("q4_0", "reference"), ("q6_k", "cpu")])
def test_blocks_load_as_floats(dtype, device):
    weights = random_weights((3, 512), gg.placeholder((256,), dtype).dtype, RANDOM)
    np.testing.assert_array_equal(gg.compile(copied(weights[1]), devices=[device])(), weights.numpy()[1])


@gg.custom_op(lambda table, at: (at.shape, table.dtype), isa="all")
def divided_entries(k, table, at, out):
    for _ in k.parallel(1):
        for lanes, indices in at.vectors():
            out[lanes] = -(2**31) / table.gather(indices, lanes)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_generators.py:{first + next(n for n, line in enumerate(lines) if text in line)}: "


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_bad_index_is_an_error_at_its_line_and_no_division_traps(device):
    plan = gg.compile(divided_entries(*(gg.input(name, (3,), "int32") for name in "ab")), devices=[device])
    with pytest.raises(gg.BoundsError, match=r"test_generators.py:\d+: index 3 is out of range for a size of 3"):
        plan(a=[1, 2, 3], b=[0, 3, 1])
    assert plan(a=[0, -1, 1 << 30], b=[2, 1, 0]).tolist()[:2] == [-2, -(2**31)]


def test_a_vector_past_the_end_is_caught():
    def overrun(k, x, out):
        for (row,) in k.parallel(3):
            out[row, Lanes(0, 8)] = 1

    plan = gg.compile(gg.custom_op(like, overrun, isa="all")(X))
    with pytest.raises(gg.BoundsError, match=line_of(overrun, "= 1") + "index 7"):
        plan(x=np.ones((3, 7)))
    assert plan(x=np.zeros((3, 8))).all()


def lane_count(k, x, out):
    for _ in k.parallel(1):
        out[0] = k.lanes


def test_a_named_isa_serves_the_cpus_that_extend_it():
    y = gg.relu(gg.input("x", (1,)))
    with gg.register_kernel("relu", lane_count, isa=["avx2", "neon_dotprod"]):
        for name, lanes in {"avx512_vnni": 8, "neon_i8mm": 4}.items():
            assert gg.compile(y, devices=[device_for(name)])(x=[0]) == lanes
        assert "it is for avx2 or neon_dotprod" in gg.compile(y, devices=[device_for("generic")]).steps[0].reason
    with gg.register_kernel("relu", lane_count, isa="avx_vnni"):  # which AVX-512's VNNI does not imply
        assert gg.find_kernels(y, device_for("avx512_vnni"))[0].name == "elementwise"


def test_an_op_for_another_cpu_runs_on_its_portable_definitions():
    foreign = "neon" if "neon" not in NATIVE else "avx2"
    with pytest.warns(gg.GgjitWarning, match=f"it is for {foreign}"):
        plan = gg.compile(gg.custom_op(like, lane_count, isa=foreign)(gg.input("x", (1,))))
    assert plan(x=[0]) == gg.vector.find_isa(foreign).lanes


def test_code_is_cached_until_a_helper_is_edited(monkeypatch, tmp_path):
    monkeypatch.setenv("GGJIT_CACHE_DIR", str(tmp_path))
    helpers, compiled, compile = {"change": lambda x: x + 41}, [], llvm.object_code
    monkeypatch.setattr(llvm, "object_code", lambda *given: compiled.append(given[1].is_isolated) or compile(*given))

    @gg.custom_op(like, isa="all")
    def changed(k, x, out):
        for _ in k.parallel(1):
            out[0] = helpers["change"](x[0])

    def run():
        monkeypatch.setattr(cache, "_loaded", {})
        return gg.compile(changed(gg.input("x", (1,))))(x=[1]).item(), sum(compiled)

    assert [run(), run()] == [(42, 1), (42, 1)]
    helpers["change"] = lambda x: x * 7
    assert run() == (7, 2)


def saturating_sum(name, lanes=16):
    def portable(a, b):
        return (a.to(I16) + b.to(I16)).at_least(-128).at_most(127).to(I8)

    def generator(k, x, out):
        for _ in k.parallel(1):
            out[Lanes(0, lanes)] = k.intrinsic(name, x[Lanes(0, lanes)], x[Lanes(0, lanes)], portable=portable)

    return generator


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_an_intrinsic_and_its_portable_definition_agree(device):
    op, values = gg.custom_op(like, saturating_sum("llvm.sadd.sat.v16i8"), isa="all"), np.arange(-128, 128, 16)
    got = gg.compile(op(gg.input("x", (16,), "int8")), devices=[device])(x=values)
    assert got.tolist() == np.clip(2 * values, -128, 127).tolist()


@ON_X86
@pytest.mark.parametrize(
    ("name", "lanes"),
    [("llvm.x86.avx512.pshuf.b.512", 64), ("llvm.x86.ssse3.pshuf.b.128", 32), ("llvm.x86.no.such.thing", 16)],
    ids=["aborts", "wrong types", "unknown"],
)
def test_an_intrinsic_that_llvm_cannot_compile_is_an_error_at_its_line(name, lanes):
    generator = saturating_sum(name, lanes)
    with pytest.raises(gg.GraphError, match=line_of(generator, "k.intrinsic") + "for generic"):
        gg.compile(gg.custom_op(like, generator, isa="generic")(gg.input("x", (64,), "int8")))


MISTAKES = {
    "x[0, 0] + x[0, 0].to(I32)": "same type",
    "x[0, 0].to(gg.int32)": "type of a lane",
    "x[0, 0] & x[0, 0]": "no bitwise",
    "x[0, 0].select(1, 2)": "LLVM could not compile",
    "x[0, Lanes(0, 3)].total()": "power of two",
    "x[0, Lanes(0, 4)][4]": "IndexError",
    "x[0]": "takes 2 indices",
    "x[x[0, 0], 0]": "is an integer",
    "x[Lanes(0, 2), Lanes(0, 2)]": "at most one Lanes",
    "x[unit, 0]": "is a scalar integer",
    "x[0, 0] = 1": "read-only",
    "out[0, 0] += 1": "write-only",
    "out[0, 0] = x[0, Lanes(0, 8)]": "does not fit",
    "out[0, 0] = unit[0]": "convert it",
    "if x[0, 0] > 0: pass": "use `when` or `select`",
    "for value in x: pass": "not iterable",
    "[i for i in k.range(5)][0] + 1": "used after its end",
    "k.variable(F32, 0).value = x[0, Lanes(0, 8)]": "cannot take",
    "next(k.parallel(2))": "cannot stand inside a loop",
    "k.scratch('float32', 1 << 20)": "3 MiB",
    "k.apply('frobnicate', x[0, 0])": "there are acos",
    "k.intrinsic('exit', unit[0], portable=abs)": "starts with 'llvm.'",
}


def compile_generator(source):
    exec(compile(source, "author.py", "exec"), namespace := {"gg": gg, "F32": F32, "I32": I32, "Lanes": Lanes})
    gg.compile(gg.custom_op(like, namespace["wrong"], isa="all")(X))


@pytest.mark.parametrize(("line", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_is_an_error_at_its_line(line, message):
    with pytest.raises(gg.GraphError, match=f"(?s)wrong: author.py:3: .*{message}"):
        compile_generator(f"def wrong(k, x, out):\n for unit in k.parallel(1):\n  {line}\n  out[0, 0] = 0")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "author.py:1: it has no k.parallel loop"),
        ("out[0, 0] = 1", "author.py:2: .*a store belongs inside"),
        ("k.accumulator(F32)", "author.py:2: .*belongs inside"),
        ("s = 0.0\n for unit in k.parallel(2):\n  s += x[0, 0]\n  out[0, 0] = s", "author.py:3: .*'s' cannot pass"),
        ("for unit in k.parallel(1):\n  n = 0\n  for i in k.range(2):\n   n += 1", "author.py:4: .*use k.variable"),
        ("return x", "must store into its outputs"),
        ("for unit in k.parallel(1):\n  for i in k.range(9): break", "the loop at author.py:3 was left early"),
    ],
)
def test_a_generator_of_the_wrong_form_is_an_error(body, message):
    with pytest.raises(gg.GraphError, match=message):
        compile_generator(f"def wrong(k, x, out):\n {body}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"isa": "mmx"}, "no ISA named 'mmx'"),
        ({"isa": []}, "isa must be"),
        ({"isa": "all", "rows": True}, "give one"),
        ({"isa": "all", "backend": "npu"}, "isa is for cpu"),
    ],
)
def test_a_bad_registration_is_refused(options, message):
    with pytest.raises(gg.ArgumentError, match=message):
        gg.register_kernel("relu", lane_count, **options)
