"""Kernels on a GPU or the double: conformance cases, and cases that reach what only CUDA's own kernels have."""

import functools
from math import inf, nan
from unittest import mock

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.cases import Case, N, bools, floats, ints, weights
from ggjit.graph.dtypes import QUANTIZED
from ggjit.kernels import registry
from ggjit.testing import conformance
from ggjit.testing.conformance import Trial
from ggjit.testing.oracle import error
from tests import any_gpu
from tests.onnx import test_rewritten_results as spelled

AMPERE, TURING = 80, 75
full = functools.partial(pytest.param, marks=pytest.mark.full)


def cuda_kernels():
    return [kernel for (backend, _), kernels in registry._kernels.items() if backend == "cuda" for kernel in kernels]


def without_those_above(kernel):
    ranked = {
        key: tuple(x for x in each if x.priority <= kernel.priority or key[1] not in kernel.pattern.roots)
        for key, each in registry._kernels.items()
    }
    return mock.patch.dict(registry._kernels, ranked)


def rotated_into_a_cache(gpu):
    def plan(device):
        x, positions = gg.input("x", (2, 3, 16)), gg.input("p", (3,), "int32")
        return gg.compile(gg.set_rows(gg.state((2, 9, 16)), positions, gg.rope(x, positions)), devices=[device])

    ours, inputs = plan(gpu), {"x": np.random.default_rng(0).standard_normal((2, 3, 16)), "p": [4, 0, 8]}
    assert error(ours(**inputs), plan("reference")(**inputs)) < 1e-10
    return [step.kernel for step in ours.steps]


@pytest.mark.full
def test_every_kernel_passes_a_case_of_each_of_its_ops(gpu, use_cublas):
    """Those that lose on a CUDA device are given their turn."""
    use_cublas(12)
    passed = set()
    for trial in (trial for trial in conformance.trials() if not trial.strided):
        node = conformance.computed_nodes(trial)[0]
        for kernel, _, applies in registry.candidates(node, "cuda", gpu.kernel_target):
            if applies and (kernel.name, trial.op) not in passed:
                with without_those_above(kernel):
                    passed |= {(name, trial.op) for name in conformance.run(trial, gpu) or ()}
    for kernel in cuda_kernels():
        if kernel.name.startswith("rope_set_rows"):  # no case of one op reaches a fusion
            with without_those_above(kernel):
                passed |= {(name, "rope") for name in rotated_into_a_cache(gpu)}
    for_users_ops = {"lowering"}  # see test_custom_ops.py
    assert {kernel.name for kernel in cuda_kernels()} - for_users_ops == {name for name, _ in passed}


def format_trials():
    for trial in conformance.trials(["linear", "astype"]):
        formats = {argument.dtype for argument in trial.case.args if hasattr(argument, "dtype")}
        if formats & {dtype.name for dtype in QUANTIZED} and trial.precision == "default":
            is_common = bool(formats & {"q4_0", "q6_k"})
            if is_common or not trial.strided:
                yield full(trial, TURING if trial.strided else AMPERE, id=str(trial))


@pytest.mark.parametrize(("trial", "architecture"), list(format_trials()))
def test_own_kernels_read_every_weight_format(gpu_for, trial, architecture):
    assert set(conformance.run(trial, gpu_for(architecture))) <= {"product_mma_int8", "dequantize_staged"}


def attention(heads, shared, queries, keys, dim, q="float32", special=(), value_dim=None, **options):
    values = floats(shared, keys, value_dim or dim, dtype="float16", special=special)
    operands = floats(heads, queries, dim, dtype=q), floats(shared, keys, dim, dtype="float16"), values
    return Trial("attention", Case(*operands, **options))


def linear(x, *shape, dtype):
    return Trial("linear", Case(x, weights(*shape, dtype=dtype)))


OWN_CASES = {
    "a ring of strips, and a ragged last one": (linear(floats(2, 5152), 9, 5152, dtype="q8_0"), AMPERE),
    "four rows to a warp": (linear(floats(1, 32), 8195, 32, dtype="q4_0"), TURING),
    "several tiles of codes": (linear(floats(131, 160), 67, 160, dtype="q5_1"), AMPERE),
    "codes on Turing": (linear(floats(37, 256), 131, 256, dtype="q2_k"), TURING),
    "float16 tiles, and huge activations": (
        linear(floats(131, 104, low=-1e7, high=1e7), 133, 104, dtype="float16"),
        AMPERE,
    ),
    "float16 on Turing": (linear(floats(N, 72, dtype="float16"), 19, 72, dtype="float16"), TURING),
    "bfloat16 with a ragged depth": (linear(floats(N, 67, special=(nan,)), 19, 67, dtype="bfloat16"), AMPERE),
    "a long strip": (Trial("astype", Case(weights(3, 1088, dtype="q5_0"), "float32")), AMPERE),
    "split keys": (attention(4, 2, 2, 700, 24, positions=ints(2, low=300, high=700), window=390), AMPERE),
    "split keys that run out": (attention(9, 1, 2, 300, 16, positions=ints(2, low=0, high=9)), TURING),
    "float16 queries": (attention(2, 1, 70, 83, 128, q="float16", causal=True), AMPERE),
    "a window on Turing": (attention(2, 2, 67, 151, 80, value_dim=8, causal=True, window=23), TURING),
    "values that are not finite": (attention(2, 1, 19, 23, 16, special=(nan, inf, -inf), causal=True), AMPERE),
    "a mask, and queries that see nothing": (attention(2, 1, 19, 7, 8, causal=True, mask=bools(19, 7)), AMPERE),
    "a float mask, and live keys": (
        attention(2, 2, 9, N, 8, mask=floats(2, 1, N, special=(-inf,) * 9), scale=-3.0),
        AMPERE,
    ),
}


@pytest.mark.full
@pytest.mark.parametrize(("trial", "architecture"), OWN_CASES.values(), ids=OWN_CASES)
def test_own_kernels_at_their_edges(gpu_for, trial, architecture):
    (kernel,) = conformance.run(trial, gpu_for(architecture))
    assert kernel in ("product_mma_int8", "product_mma", "flash_mma", "dequantize_staged")


@pytest.mark.full
@pytest.mark.parametrize(("masking", "c"), spelled.USUAL_MASKS)
def test_attention_from_onnx_gives_what_is_spelled(gpu, masking, c):
    assert "attention" in spelled.check_masking(gpu, masking, c)


@pytest.mark.full
def test_a_half_precision_mask_from_onnx_absorbs_small_scores(gpu):
    spelled.test_a_half_precision_mask_absorbs_small_scores(gpu)


@pytest.mark.full
def test_huge_queries_and_unused_cache_rows_do_no_harm(gpu):
    random, positions = np.random.default_rng(0), np.arange(20, 31)
    q, cache = 1e7 * random.standard_normal((2, 11, 16)), random.standard_normal((1, 300, 16)).astype(np.float16)
    cache[:, 31:] = nan
    tokens = gg.Dim("tokens", max=11)
    given = gg.input("q", (2, tokens, 16)), gg.input("p", (tokens,), "int32")
    y = gg.attention(given[0], cache, cache, positions=given[1], scale=1e-7)
    ours, theirs = (gg.compile(y, devices=[device]) for device in (gpu, "reference"))
    for count in (1, 11):
        inputs = {"q": q[:, :count], "p": positions[:count]}
        assert error(ours(**inputs), theirs(**inputs)) < 1e-10


@pytest.mark.full
@pytest.mark.parametrize(("keys", "kernel"), [(8192, "flash_mma"), (12_000, "flash_f16")])
def test_attention_over_many_alike_keys_keeps_the_bound(gpu, keys, kernel):
    any_gpu.check_attention_over_many_alike_keys(gpu, keys, kernel)


def gate(dtype):
    random, x = np.random.default_rng(0), gg.input("x", (gg.Dim("rows", max=512), 128))
    first, second = (random.standard_normal((136, 128)) / 11 for _ in range(2))
    make = gg.quantize if dtype == "q4_0" else gg.constant
    return gg.silu(gg.linear(x, make(first, dtype))) * gg.linear(x, make(second, dtype))


@pytest.mark.full
@pytest.mark.parametrize(
    ("dtype", "version", "kernel"),
    [
        ("q4_0", 12, "product_mma_int8"),
        ("float16", 12, "cublas"),
        ("float32", 12, "cublas"),
        ("float16", None, "product_mma"),
        ("float16", 99, "product_mma"),
    ],
)
def test_a_gate_is_one_step_with_cublas_or_without(gpu, use_cublas, calls, dtype, version, kernel):
    use_cublas(version)
    ours, theirs = (gg.compile(gate(dtype), devices=[device]) for device in (gpu, "reference"))
    assert [step.kernel for step in ours.steps] == [kernel]
    for rows in (1, 9, 10):
        x = np.random.default_rng(rows).standard_normal((rows, 128))
        assert error(ours(x=x), theirs(x=x)) < (1e-10 if dtype == "float32" else 4e-4)  # two products, each within 1e-4
    assert calls["cublasGemmEx"] == 4 * (kernel == "cublas")


@pytest.mark.parametrize("transposed", ["", "x", "w", "xw"])
def test_cublas_takes_operands_as_they_lie(gpu, use_cublas, calls, transposed):
    use_cublas(12)
    arrays = {name: np.random.default_rng(size).standard_normal((size, 300)) for name, size in (("x", 290), ("w", 310))}
    x, w = (gg.input(name, array.shape) for name, array in arrays.items())
    x = x[3:283, 5:].T if "x" in transposed else x[3:203, 5:285]
    w = w[1:281, 2:].T if "w" in transposed else w[1:, 2:282]
    ours, theirs = (gg.compile(gg.linear(x, w), devices=[device]) for device in (gpu, "reference"))
    assert error(ours(**arrays), theirs(**arrays)) < 1e-10 and calls["cublasGemmEx"] == 1


def test_exact_precision_and_turing_pass_over_the_kernels_that_they_rule_out(gpu_for):
    def kernel(dtype, architecture, **options):
        backend, y = gpu_for(architecture).init_backend(**options), gate(dtype)
        return backend.steps(gg.Graph([y]))[0].kernel

    assert [kernel("bfloat16", each) for each in (AMPERE, TURING)] == ["product_mma", "product"]
    assert not {kernel(dtype, AMPERE, precision="exact") for dtype in ("q4_0", "float16")} & {
        "product_mma",
        "product_mma_int8",
    }
