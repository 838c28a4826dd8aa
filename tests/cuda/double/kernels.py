"""Runs a kernel's optimised NVPTX IR on the host: each access gets a check, and each PTX instruction a function."""

import ctypes
import functools
import hashlib
import itertools
import re
from pathlib import Path

import llvmlite.binding
import numpy as np
from llvmlite import ir

from ggjit.buffers.host import address_of, allocate
from ggjit.kernels.jit import cache, llvm
from tests.cuda.double import fibers, instructions
from tests.cuda.double.fibers import FIELDS
from tests.cuda.double.streams import DriverError

HOST = llvm.Machine("haswell")  # it has fused multiply-add and half conversions, as a GPU does
_SPACES = {"1": "global", "3": "shared"}
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
_TYPE = r"(?P<type><\d+ x \w+>|\w+)"
_POINTER = r"(?P<pointer>ptr(?: addrspace\((?P<space>\d)\))? .*?)"
_ACCESSES = (
    re.compile(rf"  %\S+ = load (?:volatile )?{_TYPE}, {_POINTER}, align (?P<align>\d+)"),
    re.compile(rf"  store (?:volatile )?{_TYPE} .*?, {_POINTER}, align (?P<align>\d+)"),
    re.compile(rf"  %\S+ = atomicrmw \w+ {_POINTER}, {_TYPE} \S+ .*align (?P<align>\d+)"),
)
_ASSEMBLY = re.compile(r'call (.*?) asm (?:sideeffect )?"([\w.]+)([^"]*)", "([^"]*)"\((.*)\)')
_FAULTS = {
    fibers.OUT_OF_BOUNDS: ("ILLEGAL_ADDRESS", "an access outside its tensors"),
    fibers.OUT_OF_SHARED: ("ILLEGAL_ADDRESS", "an access outside its shared memory"),
    fibers.MISALIGNED: ("MISALIGNED_ADDRESS", "a misaligned access"),
    fibers.RACE: ("LAUNCH_FAILED", "a race on shared memory"),
    fibers.DIVERGED: ("LAUNCH_FAILED", "threads that wait at different instructions"),
    fibers.TOO_MANY_COPIES: ("LAUNCH_FAILED", "more asynchronous copies than the double can hold"),
}


class _Runtime:
    def __init__(self):
        self.state = allocate(8 * FIELDS["end"]).view(np.int64)
        self._memory = allocate(fibers.MAX_SHARED, 1024), allocate(fibers.MAX_THREADS * fibers.STACK_BYTES)
        self.state[FIELDS["shared"]], self.state[FIELDS["stacks"]] = map(address_of, self._memory)
        module = ir.Module()
        fibers.define(module)
        instructions.define(module)
        names = [function.name for function in module.functions if not function.is_declaration]
        sources = b"".join(Path(each.__file__).read_bytes() for each in (fibers, instructions))
        imports = {name: llvm.function_address(ctypes.CDLL("libm.so.6")[name]) for name in instructions.IMPORTS}
        imports["state"] = address_of(self.state)
        self._library = cache.load(hashlib.sha256(sources).hexdigest(), lambda: str(module), HOST, names, imports)
        self.symbols = self._library.addresses | {"shared": address_of(self._memory[0])}
        self.run = ctypes.CFUNCTYPE(None)(self.symbols["run"])
        target = llvmlite.binding.Target.from_triple(llvm.host_triple())
        self.quick_compiler = target.create_target_machine(HOST.cpu, opt=0, reloc="pic", codemodel="small")


_runtime = functools.cache(_Runtime)


def _size(type):
    lanes, element = re.fullmatch(r"(?:<(\d+) x )?(\w+)>?", type).groups()
    return -(-int(lanes or 1) * (_BITS.get(element) or int(element[1:])) // 8)


def _host_source(source):
    declarations = {f"declare void @check.{space}(i64, i64, i64, i64)" for space in _SPACES.values()}
    numbers = itertools.count()

    def called(match):
        """The operands go in the order in which the instruction's text names them."""
        result, opcode, text, constraints, operands = match.groups()
        results, named = constraints.count("="), re.findall(r"\$\d+|-?\d+", text)
        assert named[:results] == [f"${number}" for number in range(results)], text
        given = dict(enumerate(_split(operands), results))
        ordered = [given[int(each[1:])] if each[0] == "$" else f"i32 {each}" for each in named[results:]]
        types = (re.match(r"ptr addrspace\(\d\)|\w+", operand)[0] for operand in ordered)
        declarations.add(f"declare {result} @ptx.{opcode}({', '.join(types)})")
        return f"call {result} @ptx.{opcode}({', '.join(ordered)})"

    def checked(line):
        for writes, pattern in enumerate(_ACCESSES):
            if (access := pattern.match(line)) and access["space"] in _SPACES:
                address, space = f"%checked.{next(numbers)}", _SPACES[access["space"]]
                yield f"  {address} = ptrtoint {access['pointer']} to i64"
                facts = f"i64 {_size(access['type'])}, i64 {access['align']}, i64 {int(writes > 0)}"
                yield f"  call void @check.{space}(i64 {address}, {facts})"
        yield _ASSEMBLY.sub(called, line)

    source = source.replace("ptx_kernel ", "").replace("@llvm.nvvm.", "@ptx.")
    lines = [each for line in source.splitlines() if not line.startswith("target ") for each in checked(line)]
    return "\n".join([*lines, *sorted(declarations)])


def _split(operands):
    """At the commas outside brackets."""
    parts, depth = [""], 0
    for character in operands:
        depth += (character in "(<[") - (character in ")>]")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part]


class Kernel:
    def __init__(self, source):
        runtime = _runtime()
        self.name, parameters = re.search(r"^define .*?@(\w+)\((.*)\) .*{$", source, re.MULTILINE).groups()
        extents = (re.search(r"dereferenceable\((\d+)\)", parameter) for parameter in _split(parameters))
        self.extents = [extent and int(extent[1]) for extent in extents]
        """For each parameter, the bytes that it may reach, if the code says."""
        self.threads = int(re.search(r'"nvvm.reqntid"="(\d+)"', source)[1])
        with llvm.lock, llvmlite.binding.parse_assembly(_host_source(source)) as module:
            module.triple, module.data_layout = llvm.host_triple(), str(runtime.quick_compiler.target_data)
            module.verify()
            self._library = llvm.Library(runtime.quick_compiler.emit_object(module), [self.name], runtime.symbols)

    def run(self, blocks, shared_bytes, ranges):
        """Each argument is the start of a range that it may touch. Gives `(start, end, writes)` of what it did."""
        assert len(ranges) <= fibers.MAX_ARGUMENTS
        runtime = _runtime()
        state, count = runtime.state, 2 * len(ranges)
        starts, ends = zip(*sorted(ranges, reverse=True), strict=True)
        fields = {"kernel": [self._library.addresses[self.name]], "blocks": [blocks], "threads": [self.threads]}
        fields |= {"shared_bytes": [shared_bytes], "arguments": [start for start, _ in ranges], "fault": [0]}
        fields |= {"ranges": [len(ranges)], "starts": starts, "ends": ends}
        fields |= {"touched_from": [1 << 62] * count, "touched_to": [0] * count}
        for name, values in fields.items():
            state[FIELDS[name] : FIELDS[name] + len(values)] = values
        runtime.run()
        if fault := state[FIELDS["fault"]]:
            status, reason = _FAULTS[fault]
            block, thread, address = (state[FIELDS[name]] for name in ("block", "thread", "fault_address"))
            raise DriverError(status, f"{self.name}: {reason}, in thread {thread} of block {block}, at {address:#x}")
        starts, ends = (state[FIELDS[name] :][:count].tolist() for name in ("touched_from", "touched_to"))
        return [(starts[entry], ends[entry], entry % 2 == 1) for entry in range(count) if ends[entry]]


loaded = functools.lru_cache(64)(Kernel)
