"""Compiles a launch to PTX, through the code cache."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from ggjit.errors import ArgumentError
from ggjit.kernels.cuda.emitter import emit, shared_size
from ggjit.kernels.cuda.instructions import WARP
from ggjit.kernels.gpu.ir import KernelProgram
from ggjit.kernels.gpu.launch import Launch
from ggjit.kernels.gpu.target import Target
from ggjit.kernels.jit import cache, llvm

ARCHITECTURES = (75, 80, 90)
"""Those that code is generated for. A GPU gets the latest that it has, and its driver compiles that for it."""

_PTX_VERSION = "ptx78"  # the first with sm_90, of CUDA 11.8


def target_for(capability: int, device: object = None) -> Target:
    """The shared memory is what every GPU of the architecture allows a block that opts in."""
    architecture = max(each for each in ARCHITECTURES if each <= capability)
    return Target(
        family="nvidia",
        subgroup=WARP,
        f16=True,
        int8_dot=True,
        shared_bytes=(64 if architecture < 80 else 99) << 10,
        binding_bytes=1 << 62,
        bindings=40,
        capability=architecture,
        device=device,
    )


def capability_of(architecture: str) -> int:
    names = {f"sm_{each}": each for each in ARCHITECTURES}
    if architecture not in names:
        raise ArgumentError(f"there is no PTX for {architecture!r}; the architectures are {', '.join(names)}")
    return names[architecture]


class Code(NamedTuple):
    text: str
    name: str
    shared_bytes: int
    checks_indices: bool


def _machine(target: Target) -> llvm.Machine:
    return llvm.Machine(f"sm_{target.capability}", (_PTX_VERSION,), "nvptx64-nvidia-cuda")


def _name(launch: Launch) -> str:
    return "ggjit_" + re.sub(r"\W", "", launch.generator.__name__, flags=re.ASCII).strip("_")


def _source(launch: Launch, program: KernelProgram) -> str:
    return emit(program, _name(launch), [window.size for window in launch.windows])


def compiled(launch: Launch, target: Target) -> Code:
    """The first line says what a launch must know, so that a warm start builds no program."""

    program = functools.cache(lambda: launch.program(target))

    def header() -> str:
        memories = program().memories
        shared = sum(shared_size(memory) for memory in memories if memory.space == "shared")
        checks = "; checks indices" * any(memory.space == "status" for memory in memories)
        return f"// {shared} bytes of dynamic shared memory{checks}\n"

    text = cache.assembly(launch.key(target), lambda: _source(launch, program()), _machine(target), header)
    words = text[: text.index("\n")].split()
    return Code(text, _name(launch), int(words[1]), "checks" in words)


def listing(launch: Launch, target: Target, language: str) -> str:
    return cache.listing(_source(launch, launch.program(target)), _machine(target), language)
