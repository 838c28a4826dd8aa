"""Code for platforms that cannot run here must compile, and need no symbol that the loader would not give it."""

import io

import lief
import numpy as np
import pytest

from ggjit.backends.cpu import loop
from ggjit.kernels.cpu.calls import FunctionCall
from ggjit.kernels.cpu.isa import all_isas
from ggjit.kernels.jit import llvm, native
from ggjit.kernels.jit.snapshot import Snapshot
from ggjit.testing import conformance
from tests.kernels.launches import a_trial_for_each_kernel, as_if_on, launches_of, trial_steps

MAC_ARM, MAC_X86, WINDOWS = "arm64-apple-macosx11.0", "x86_64-apple-macosx10.15", "x86_64-pc-windows-msvc"
TRIALS = list(conformance.trials())


def undefined_symbols(code, triple):
    """LIEF's symbols do not keep their file alive, so `parsed` has to."""
    if triple == WINDOWS:  # `_fltused` only marks an object that uses floats: nothing refers to it
        parsed = lief.COFF.parse(io.BytesIO(code))
        return {s.name for s in parsed.symbols if s.is_undefined} - {"_fltused"}
    if "apple" in triple:
        parsed = lief.MachO.parse(io.BytesIO(code))
        return {s.name.removeprefix("_") for s in parsed.at(0).symbols if s.type == s.TYPE.UNDEFINED}
    parsed = lief.ELF.parse(io.BytesIO(code))
    return {s.name for s in parsed.symbols if s.name and s.shndx == 0}


def unresolved(source, machine, triple):
    code = llvm.object_code(source, machine._replace(triple=triple))
    return undefined_symbols(code, triple) - set(llvm.helper_names(triple))


@pytest.mark.parametrize("triple", [MAC_ARM, MAC_X86, WINDOWS, "aarch64-unknown-linux-gnu"])
def test_the_loop_needs_just_its_imports(triple):
    with as_if_on(triple):
        source = loop._source()
    assert unresolved(source, llvm.Machine(""), triple) == set(loop._imports())


def test_a_large_stack_frame_on_windows_calls_a_helper_that_the_loader_gives():
    source = """
        define void @f(ptr %callee) {
          %frame = alloca [8192 x i8]
          call void %callee(ptr %frame)
          ret void
        }"""
    assert undefined_symbols(llvm.object_code(source, llvm.Machine("", (), WINDOWS)), WINDOWS) == {"__chkstk"}
    assert unresolved(source, llvm.Machine(""), WINDOWS) == set()


def test_a_numba_function_has_no_unwind_table_on_windows():
    def allocates(x, out):
        out[:] = np.sort(x) ** 2.5

    types = [native.ArrayType("float32", 1, True, is_input) for is_input in (True, False)]
    source = native._compile(Snapshot(allocates, native.CHECKED), types).source
    asking = "define void @g(ptr %f) uwtable(sync) {\n call void %f()\n call void %f()\n ret void\n}\n"
    parsed = lief.COFF.parse(io.BytesIO(llvm.object_code(source + asking, llvm.Machine("", (), WINDOWS))))
    names = {section.name for section in parsed.sections}
    assert ".text" in names and not names & {".pdata", ".xdata"}


@pytest.mark.full
@pytest.mark.parametrize(("triple", "name"), [(MAC_ARM, "neon_i8mm"), (MAC_X86, "avx512_vnni"), (WINDOWS, "generic")])
@pytest.mark.long
def test_every_kernel_needs_just_what_the_loader_gives(triple, name):
    """On x86, only the conversions of half floats need other helpers under macOS than under Windows."""
    isa, found, routines = all_isas()[name], {}, {}
    conversions = [number for number, trial in enumerate(TRIALS) if trial.op == "astype" and not trial.strided]
    for number in {*conversions, *(a_trial_for_each_kernel(isa) if triple != MAC_X86 else ())}:
        for launch in launches_of(trial_steps(TRIALS[number], isa)):
            given = {native.ENTRY} if isinstance(launch, FunctionCall) else {each.name for each in launch.routines}
            routines |= {repr(each): each for each in launch.routines}
            if symbols := unresolved(launch.source(isa), isa.machine, triple) ^ given:
                found[str(TRIALS[number])] = symbols
    assert found == {}
    assert not any(unresolved(each.source(isa), isa.machine, triple) for each in routines.values())
