import ctypes
import platform
import re
from types import SimpleNamespace

import numpy as np
import pytest

import ggjit as gg
from ggjit.graph.dtypes import as_dtype
from ggjit.kernels.cpu.isa import all_isas, amx, available_isas
from ggjit.kernels.jit import arm, llvm
from tests.kernels.isas import FOR_INTEGERS, NATIVE, device_for
from tests.kernels.launches import steps_of


def product_assembly(name, dtype, rows):
    """The real instructions of an ISA, which this machine need not have."""
    isa = all_isas()[name]
    weights = gg.from_blocks(bytes(as_dtype(dtype).nbytes(96 * 512)), dtype, (96, 512))
    (step,) = steps_of(gg.Graph(gg.linear(gg.input("x", (rows, 512)), weights)), isa)
    machine = isa.machine._replace(triple=f"{isa.architecture or 'x86_64'}-unknown-linux-gnu")
    return llvm.assembly(step.work[-1].routines[0].source(isa), machine)


@pytest.mark.parametrize(
    ("isa", "dtype", "instruction", "register"),
    [
        ("avx512_vnni", "q4_0", "vpdpbusd", "zmm"),
        ("avx512_vnni", "q8_0", "vpdpbusd", "zmm"),
        ("avx512", "q4_0", "vpmaddubsw", "zmm"),
        ("avx512", "q8_0", "vpmaddwd", "zmm"),
        ("avx512", "float16", "vfmadd231ps", "zmm"),
        ("avx_vnni", "q8_0", "{vex}\tvpdpbusd", "ymm"),
        ("avx2", "q4_0", "vpmaddubsw", "ymm"),
        ("avx512_vnni", "iq4_nl", "vpshufb", "zmm"),
        ("avx512_bf16", "bfloat16", "vdpbf16ps", "zmm"),
        ("neon_bf16", "bfloat16", "bfdot", ".8h"),
        ("generic", "q8_0", "pmaddwd", "xmm"),
        ("neon", "q8_0", "smlal", ".8h"),
        ("neon", "float16", "fmla", ".s["),
        ("neon_dotprod", "q4_0", "sdot", ".4b["),
        ("neon_i8mm", "q8_0", "smmla", ".16b"),
    ],
)
def test_products_use_the_isas_own_instruction(isa, dtype, instruction, register):
    lines = product_assembly(isa, dtype, rows=60).splitlines()
    assert sum(instruction in line and register in line for line in lines) >= 24
    assert register == "zmm" or not any("zmm" in line for line in lines)


@pytest.mark.parametrize("dtype", ["q4_0", "bfloat16"])
def test_many_rows_use_the_matrix_unit_and_release_it(dtype):
    assembly = product_assembly("amx", dtype, rows=60)
    assert all(instruction in assembly for instruction in ("ldtilecfg", "tdpbf16ps", "tilerelease"))


def test_a_process_that_is_refused_tiles_falls_back_to_vnni(monkeypatch):
    monkeypatch.delenv("GGJIT_ISA", raising=False)
    monkeypatch.setattr(llvm, "host_architecture", lambda: "x86_64")
    monkeypatch.setattr(llvm, "host_features", lambda: frozenset({*amx.Amx.features, "avx512bf16"}))
    monkeypatch.setattr(amx, "tiles_are_granted", lambda: False)
    assert next(iter(available_isas())) == "avx512_vnni"
    monkeypatch.setenv("GGJIT_ISA", "amx")
    with pytest.raises(gg.DeviceError, match="does not grant"):
        gg.device("cpu")


def test_a_single_row_on_i8mm_shuffles_no_weights():
    assembly = product_assembly("neon_i8mm", "q4_0", rows=1)
    assert "sdot" in assembly and not re.search("zip|uzp|smmla", assembly)


@pytest.mark.parametrize("isa", FOR_INTEGERS)
@pytest.mark.parametrize("dtype", ["q8_0", "q4_0", "q5_0", "q6_k"])
def test_the_largest_codes_and_activations_do_not_saturate(isa, dtype):
    scale, block = np.float16(1).tobytes(), as_dtype(dtype)
    codes = (b"\x7f" if dtype == "q8_0" else b"\xff") * (block.block_bytes - 2)
    weights = gg.from_blocks(codes + scale if dtype == "q6_k" else scale + codes, dtype, (1, block.block_size))
    patterns = [[1] * 4, [-1] * 4, [1, 1, 0, 0], [0, 0, -1, -1], [1, 1, -1, 0], [1, 0, 1, 0]]
    x = np.tile(np.array(patterns, np.float32), block.block_size // 4)
    plan = gg.compile(gg.linear(gg.input("x", x[:2].shape), weights), devices=[device_for(isa)])
    got = np.concatenate([plan(x=pair) for pair in np.split(x, 3)])
    np.testing.assert_allclose(got, x @ weights.numpy().T, rtol=1e-6)


def test_the_best_isa_is_the_default_and_any_that_is_present_can_be_forced(monkeypatch):
    monkeypatch.delenv("GGJIT_ISA", raising=False)
    assert gg.device("cpu").description.endswith(NATIVE[0])
    assert NATIVE[0] != "generic" or platform.machine() != "x86_64" or "avx2" not in llvm.host_features()
    for name in NATIVE:
        monkeypatch.setenv("GGJIT_ISA", name)
        assert gg.device("cpu").description.endswith(name)


def test_forcing_an_isa_that_is_absent_or_unknown_is_a_clear_error(monkeypatch):
    monkeypatch.setattr(llvm, "host_architecture", lambda: "x86_64")
    monkeypatch.setattr(llvm, "host_features", lambda: frozenset({"sse2", "neon"}))
    for name, cause in [
        ("avx2", "this CPU lacks avx2"),
        ("neon", "it is for aarch64 processors, and this one is x86_64"),
        ("mmx", "no such ISA"),
    ]:
        monkeypatch.setenv("GGJIT_ISA", name)
        with pytest.raises(gg.DeviceError, match=cause):
            gg.compile(gg.input("x", (3,)) + 1)


def test_a_cpu_without_f16c_runs_on_generic(monkeypatch):
    features = frozenset(all_isas()["avx512_vnni"].features) - {"f16c"}
    monkeypatch.delenv("GGJIT_ISA", raising=False)
    monkeypatch.setattr(llvm, "host_features", lambda: features)
    assert gg.device("cpu").description.endswith("generic")


@pytest.mark.parametrize(
    ("answers", "best"),
    [
        ({b"hw.optional.arm.FEAT_DotProd": 1, b"hw.optional.arm.FEAT_I8MM": 1}, "neon_i8mm"),
        ({b"hw.optional.arm.FEAT_DotProd": 1, b"hw.optional.arm.FEAT_I8MM": 0}, "neon_dotprod"),
        ({}, "neon"),
    ],
)
def test_an_arm_mac_is_asked_by_sysctl(monkeypatch, answers, best):
    def sysctlbyname(name, value, *_):
        value.contents.value = answers.get(name, -1)
        return 0 if name in answers else -1

    monkeypatch.setattr(llvm, "host_triple", lambda: "arm64-apple-darwin24.0.0")
    monkeypatch.setattr(llvm, "host_features", llvm.host_features.__wrapped__)
    monkeypatch.setattr(arm, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(sysctlbyname=sysctlbyname))
    names = ["neon_i8mm", "neon_dotprod", "neon", "generic"]
    assert list(available_isas()) == names[names.index(best) :]
