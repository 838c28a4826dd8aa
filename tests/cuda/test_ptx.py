"""NVIDIA's assembler takes every kernel's PTX, and spills no register."""

import importlib.metadata
import re
import subprocess

import pytest

from ggjit.discovery import load_package
from ggjit.graph.ops.identities import IDENTITIES
from ggjit.graph.patterns import AnyCustomOp
from ggjit.kernels import registry
from tests.cli.conftest import ggjit as ggjit

BY_ARCHITECTURE = {"linear", "matmul", "attention", "astype", "fwht", "softmax"}


def ops_with_kernels():
    for package in ("ggjit.kernels.gpu.ops", "ggjit.kernels.cuda.ops"):
        load_package(package)
    return {op for backend, op in registry._kernels if backend == "cuda" and op not in (AnyCustomOp.ROOT, *IDENTITIES)}


def ptxas():
    (path,) = (each for each in importlib.metadata.files("nvidia-cuda-nvcc") if each.stem == "ptxas")
    return path.locate()


@pytest.mark.full
@pytest.mark.parametrize("architecture", [pytest.param("sm_75", marks=pytest.mark.long), "sm_80"])
def test_ptxas_assembles_every_kernel_with_no_spill(ggjit, tmp_path, architecture):
    """sm_90 has the kernels of sm_80."""
    ops = {op for op in ops_with_kernels() if architecture == "sm_80" or op in BY_ARCHITECTURE}
    chosen = [word for op in sorted(ops) for word in ("--op", op)]
    assert ggjit("check", "--emit-ptx", tmp_path, "--arch", architecture, *chosen).status == 0
    files, program, complaints = sorted(tmp_path.glob("*.ptx")), ptxas(), {}
    for file in files:
        command = [program, "--verbose", "--warning-as-error", "--gpu-name", architecture, "-o", tmp_path / "out", file]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode or " 0 bytes spill stores, 0 bytes spill loads" not in done.stderr:
            complaints[file.name] = done.stderr
    assert complaints == {}

    assert ops <= {file.stem.split("-")[1] for file in files}
    copies = "ld.global.v4" if architecture == "sm_75" else "cp.async.cg"
    for name, instructions in {
        "matvec_dp4a-linear-q4_0": ["dp4a", copies],
        "matmul_mma_int8-linear-q4_k": [r"mma\.sync\S+s8", "ldmatrix"],
        "matmul_mma-residual-float16": [r"mma\.sync\S+f16", copies],
        "attend_mma-heads128-float16": [r"mma\.sync\S+f16", copies],
        "decode_strips-astype-q6_k": [copies, "st.global.v4"],
        "fwht_shuffled-fwht": ["shfl.sync"],
    }.items():
        assert all(re.search(each, (tmp_path / f"{name}.ptx").read_text()) for each in instructions), name


def test_one_op_can_be_emitted(ggjit, tmp_path):
    status, _, note = ggjit("check", "--emit-ptx", tmp_path / "new", "--arch", "sm_80", "--op", "relu")
    (file,) = (tmp_path / "new").iterdir()
    assert status == 0 and "wrote 1 " in note and ".target sm_80" in file.read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--emit-ptx", "."], "go together"),
        (["--arch", "sm_80"], "go together"),
        (["--emit-ptx", ".", "--arch", "sm_61"], "the architectures are sm_75, sm_80, sm_90"),
        (["--emit-ptx", ".", "--arch", "sm_80", "--op", "nope"], "no cases for nope"),
        (["--emit-ptx", __file__, "--arch", "sm_80", "--op", "relu"], "cannot write PTX"),
    ],
)
def test_bad_arguments_are_one_line(ggjit, arguments, complaint):
    status, _, message = ggjit("check", *arguments)
    assert status and complaint in message and message.count("\n") == 1
