"""`check_kernels` and `ggjit check --node`, on the tutorial's plug-in and on kernels that are wrong."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ggjit as gg
from examples.ternary import ggjit_ternary
from ggjit.cli.nodes import node_from
from ggjit.testing import check_kernels
from ggjit.testing.oracle import error
from ggjit.vector import Lanes
from tests.kernels.isas import NATIVE, device_for

EXAMPLE = Path(ggjit_ternary.__file__)
FOREIGN = "neon" if "neon" not in NATIVE else "avx2"
X = gg.input("x", (gg.Dim("n", max=100),))


def test_the_tutorial_shows_the_whole_example_in_under_60_lines():
    page, source = (EXAMPLE.parents[2] / "docs/first-kernel.md").read_text(encoding="utf-8"), EXAMPLE.read_text()
    shown = "\n\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL))
    assert shown.startswith(source) and len(source.splitlines()) < 60


@pytest.mark.parametrize(("precision", "kernel", "bound"), [("default", "avx2", 1e-4), ("exact", "portable", 1e-10)])
def test_the_tutorials_kernels_multiply(precision, kernel, bound):
    random = np.random.default_rng(0)
    trits, x = random.integers(-1, 2, (7, 512)), random.standard_normal((3, 512), np.float32)
    x[1], x[2, 300] = 0, np.nan
    scales = np.abs(trits).reshape(7, 2, 256).mean(2).astype("f2").repeat(256, 1)
    with (
        gg.register_format("ternary", block_size=256, block_bytes=66, layout=ggjit_ternary.layout, zero=1),
        gg.register_kernel("linear", ggjit_ternary.ternary_portable, isa="all"),
        gg.register_kernel("linear", ggjit_ternary.ternary_avx2, isa="avx2", priority=2000, rounds=True),
    ):
        weights = gg.from_blocks(ggjit_ternary.encode(trits.reshape(-1, 256)), "ternary", trits.shape)
        y = gg.linear(gg.input("x", (gg.Dim("rows", max=4), 512)), weights, np.ones(7))
        plan = gg.compile(y, devices=[device_for("avx2")], precision=precision)
    assert [step.kernel for step in plan.steps] == [f"ternary_{kernel}"]
    assert error(plan(x=x), (x @ (trits * scales).T + 1).astype("f4")) < bound


def test_the_command_checks_and_times_an_installed_plugin(tmp_path, run_python):
    project = tomllib.loads(EXAMPLE.with_name("pyproject.toml").read_text())["project"]
    (info := tmp_path / "ggjit_ternary-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: ggjit-ternary\nVersion: 1.0\n")
    lines = (f"{name} = {module}\n" for name, module in project["entry-points"]["ggjit.plugins"].items())
    (info / "entry_points.txt").write_text("[ggjit.plugins]\n" + "".join(lines))
    script = f"""
    import sys
    sys.path += [{str(tmp_path)!r}, {str(EXAMPLE.parent)!r}]
    from ggjit.cli import main
    gg.quantize(np.ones((1, 256)), "ternary")  # before any device is needed
    main(["check", "--node", "take(ternary[2,256], [1], axis=0)", "--isa", "generic", "--threads", "1"])
    """
    assert re.search(r"take +generic +ok +0\.0e\+00 +[\d.]+ .?s +\d+% of the read bandwidth", run_python(script))


def relu_by(change):
    def relu(k, x, out):
        for _ in k.parallel(1):
            for lanes, values in x.vectors():
                out[lanes] = change(k, values)

    return relu


def stray(k, x, out):
    k.checks_bounds = False
    for _ in k.parallel(1):
        out[Lanes(x.shape[0], 4)] = 0


def test_each_kernel_has_a_verdict_on_each_isa():
    def misspelt(k, x):
        return k.intrinsic("llvm.maxnum.v4f32", x, portable=lambda x: x.at_least(0))

    with (
        gg.register_kernel("relu", relu_by(lambda k, x: x.at_least(0)), name="right", isa=["generic", FOREIGN]),
        gg.register_kernel("relu", relu_by(lambda k, x: abs(x)), name="wrong", isa="generic"),
        gg.register_kernel("relu", relu_by(misspelt), name="misspelt", isa=FOREIGN),
        gg.register_kernel("relu", stray, isa="generic"),
    ):
        results = check_kernels(gg.relu(X), {"x": np.arange(-5, 6)}, timed=False)
    assert {(each.kernel, each.isa, each.emulated): bool(each) for each in results} == {
        **{("elementwise", name, False): True for name in NATIVE},
        ("right", "generic", False): True,
        ("right", FOREIGN, True): True,
        ("wrong", "generic", False): False,
        ("misspelt", FOREIGN, True): False,
        ("stray", "generic", False): False,
    }
    assert not results
    for text in (
        "ran the portable definitions",
        "wrong on generic: the error is 1,",
        "bytes outside",
        "LLVM could not",
    ):
        assert text in str(results)


def test_a_kernel_that_rounds_must_say_so():
    coarse = relu_by(lambda k, x: x.at_least(0) * 1.001)
    for rounds in (False, True):
        with gg.register_kernel("relu", coarse, isa="generic", rounds=rounds):
            assert bool(check_kernels(gg.relu(X), isas="generic", timed=False)) == rounds


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: check_kernels(X), "is a leaf"),
        (lambda: check_kernels(-X, {"y": [1]}), "no input 'y'"),
        (lambda: check_kernels(-X, {"x": [[1]]}), "shape"),
        (lambda: check_kernels(-X, isas=["mmx"]), "no ISA named"),
        (lambda: node_from("relu(float32[3"), "expected a call"),
        (lambda: node_from("relu(float32[3], 1, 2)"), "expected a call"),
        (lambda: node_from("rleu(float32[3])"), "did you mean relu"),
        (lambda: node_from("relu(q4_0[3])"), "multiple of 32"),
    ],
)
def test_a_bad_request_is_refused(mistake, message):
    with pytest.raises(gg.Error, match=message):
        mistake()


def test_a_node_is_read_from_text():
    node = node_from("softmax(linear(float32[2,8], constant(float16[3,8])), axis=0)")
    assert (node.attrs["axis"], node.shape) == (0, (2, 3))
    assert [(x.op, x.dtype) for x in node.inputs[0].inputs] == [("input", "float32"), ("constant", "float16")]
