"""Generates the built-in function behind the CPU's shortcuts, so that a short call runs no Python at all.

It reads the fields of NumPy's arrays directly, as a C extension does. It holds the GIL from its look at `in_use` to its
end, which keeps every other call off the plan's arena and off the one scratch memory.
"""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from itertools import zip_longest

import numpy as np
from llvmlite import ir

from ggjit.backends.cpu.records import TableRow
from ggjit.backends.shortcuts import BY_NAME, CallForm, Shortcut, no_shortcut
from ggjit.buffers.host import address_of, allocate
from ggjit.errors import Error
from ggjit.graph.dtypes import Array
from ggjit.kernels.cpu.kernel import SCRATCH_BYTES
from ggjit.kernels.jit.builder import Builder, Variable
from ggjit.kernels.jit.values import I32, I64, POINTER, VOID, Index, Value

PYTHON_FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyObject_CallObject", "PyObject_CallOneArg", "PyDict_Size", "PyDict_GetItem"),
    *("PyTuple_New", "PyTuple_GetItem", "PyTuple_SetItem", "PyBytes_FromStringAndSize"),
)
_DENSE_AND_ALIGNED = 0x101  # NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED
_WRITEABLE = 0x400
_METH_FASTCALL = 0x80
_MOST_INDICES = 1 << 16  # of an input; checking more would keep the GIL for too long

_ArrayField = IntEnum(
    "_ArrayField", "TYPE DATA RANK SHAPE STRIDES BASE DTYPE FLAGS", start=object.__basicsize__ // 8 - 1
)
"""The words of a `PyArrayObject`. The rank and the flags have 32 bits."""


class _Call(IntEnum):
    """The record of one shortcut. An `_Argument` follows it for each input and then each output."""

    INPUTS = 0
    ARRAYS = 1
    TABLE = 2
    ROWS = 3
    SLOTS = 4
    SCRATCH = 5
    IN_USE = 6
    # Python's objects:
    NONE = 7
    NDARRAY = 8
    EMPTY = 9
    FAIL = 10
    BY_NAME = 11


class _Argument(IntEnum):
    SLOT = 0
    FORM = 1
    """The tuple of its shape and dtype, for `np.empty`."""
    DTYPE = 2
    RANK = 3
    SHAPE = 4
    NAME = 5
    FLAGS = 6
    """Those that an input must have."""
    INPUT = 7
    """For an output, the position of the input whose array it is, or −1."""
    INDICES = 8
    """How many values must lie from `START` up to `STOP`. They have `INDEX_BYTES` each."""
    INDEX_BYTES = 9
    START = 10
    STOP = 11


_USUAL = _DENSE_AND_ALIGNED, -1, 0, 0, -(2**63), 2**63 - 1  # an argument's words from `FLAGS` on


def _pointer(address: Value) -> Value:
    return Value(address.builder, address.builder.ir.inttoptr(address.ir, POINTER))


def _word(address: Value, number: Index, element: ir.Type = I64) -> Value:
    return _pointer(address).offset(number, I64).load(element)


def emit(module: ir.Module) -> None:
    """Adds `shortcut(self, arguments, count)`, a `METH_FASTCALL` function whose `self` starts with its record."""
    b = Builder(module, "shortcut", I64, [I64] * 3)
    own, given, given_count = b.parameters
    record = _word(b.call("PyTuple_GetItem", I64, own, b.index(0)), _ArrayField.DATA)

    def argument(position: Value) -> Value:
        return record + 8 * (len(_Call) + position * len(_Argument))

    def bind(position: Value, array: Value) -> None:
        slots = _pointer(_word(record, _Call.SLOTS))
        slots.offset(_word(argument(position), _Argument.SLOT), I64).store(_word(array, _ArrayField.DATA))

    def decline_if(condition: Value, outputs: Value | None = None) -> None:
        with b.when(condition, likely=False):
            if outputs is not None:
                b.call("Py_DecRef", VOID, outputs)
            b.call("Py_IncRef", VOID, none := _word(record, _Call.NONE))
            b.ret(none)

    def input_at(position: Value) -> Value:
        array = Variable(b.index(0))
        with b.when(named.value == 0):
            array.value = _word(given, position)
        with b.when(named.value != 0):
            array.value = b.call("PyDict_GetItem", I64, named.value, _word(argument(position), _Argument.NAME))
        return array.value

    count, found, named = _word(record, _Call.INPUTS), Variable(given_count), Variable(b.index(0))
    with b.when(given_count == 2), b.when(_word(given, 0) == _word(record, _Call.BY_NAME)):
        named.value = _word(given, 1)
        found.value = b.call("PyDict_Size", I64, named.value)
    decline_if(found.value != count)
    for position in b.range(count):
        decline_if((array := input_at(position)) == 0)
        decline_if(_word(array, _ArrayField.TYPE) != _word(record, _Call.NDARRAY))
        _check_array(b, array, argument(position), decline_if)

    # Allocating can run the collector, and so let other threads in. Nothing after it can.
    output_count = _word(record, _Call.ARRAYS) - count
    with b.when((outputs := b.call("PyTuple_New", I64, output_count)) == 0, likely=False):
        b.ret(0)
    for number in b.range(output_count):
        wanted, output = argument(count + number), Variable(b.index(0))
        with b.when((position := _word(wanted, _Argument.INPUT)) < 0):
            output.value = b.call("PyObject_CallObject", I64, _word(record, _Call.EMPTY), _word(wanted, _Argument.FORM))
        with b.when(position >= 0):
            output.value = input_at(position)
            b.call("Py_IncRef", VOID, output.value)
        with b.when(output.value == 0, likely=False):
            b.call("Py_DecRef", VOID, outputs)
            b.ret(0)
        b.call("PyTuple_SetItem", I32, outputs, number, output.value)
    decline_if(_word(_word(record, _Call.IN_USE), 0) != 0, outputs)

    for position in b.range(count):
        bind(position, input_at(position))
    for number in b.range(output_count):
        bind(count + number, b.call("PyTuple_GetItem", I64, outputs, number))
    _run_table(b, record, outputs)
    b.ret(outputs)
    b.finish()


def _check_array(b: Builder, array: Value, wanted: Value, decline_if: Callable[[Value], None]) -> None:
    rank, flags = _word(wanted, _Argument.RANK), _word(wanted, _Argument.FLAGS)
    decline_if(
        (_word(array, _ArrayField.DTYPE) != _word(wanted, _Argument.DTYPE))
        | (_word(array, _ArrayField.RANK, I32).to(I64) != rank)
        | (_word(array, _ArrayField.FLAGS, I32).to(I64) & flags != flags)
    )
    for axis in b.range(rank):
        decline_if(_word(_word(array, _ArrayField.SHAPE), axis) != _word(_word(wanted, _Argument.SHAPE), axis))
    data, width = _pointer(_word(array, _ArrayField.DATA)), _word(wanted, _Argument.INDEX_BYTES)
    for number in b.range(_word(wanted, _Argument.INDICES)):
        index = Variable(data.offset(number * width).load(I32).to(I64))
        with b.when(width == 8):
            index.value = data.offset(number, I64).load(I64)
        decline_if((index.value < _word(wanted, _Argument.START)) | (index.value >= _word(wanted, _Argument.STOP)))


def _run_table(b: Builder, record: Value, outputs: Value) -> None:
    """Runs each kernel whole. If one fails, `FAIL` gets its three words and its row, and raises."""
    slots, scratch = _word(record, _Call.SLOTS), _word(record, _Call.SCRATCH)
    for number in b.range(_word(record, _Call.ROWS)):
        row = _word(record, _Call.TABLE) + 8 * len(TableRow) * number
        with b.when((units := _word(row, TableRow.UNITS)) > 0):
            arguments = _word(row, TableRow.ARGUMENTS), slots, b.index(0), units, scratch
            with b.when(b.call_address(_word(row, TableRow.KERNEL), I32, *arguments) != 0, likely=False):
                _pointer(scratch).offset(3, I64).store(number)
                words = b.call("PyBytes_FromStringAndSize", I64, scratch, b.index(32))
                b.call("Py_DecRef", VOID, outputs)
                with b.when(words != 0):
                    b.call("PyObject_CallOneArg", I64, _word(record, _Call.FAIL), words)
                    b.call("Py_DecRef", VOID, words)
                b.ret(0)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


@cache
def _definition(code: int) -> int:
    """The address of a `PyMethodDef`. Python reads it even while it frees a function, so it is never freed."""
    definition = _MethodDefinition(b"shortcut", code, _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
    return ctypes.addressof(definition)


@cache
def _scratch() -> Array:
    return allocate(SCRATCH_BYTES)


@cache
def _is_possible() -> bool:
    """Whether there is a GIL, and arrays are laid out as `_ArrayField` says."""
    probe = np.empty((3, 5, 7), np.int16)
    words = (ctypes.c_int64 * (_ArrayField.FLAGS + 1)).from_address(id(probe))
    wanted = {
        _ArrayField.TYPE: id(np.ndarray),
        _ArrayField.DATA: address_of(probe),
        _ArrayField.DTYPE: id(probe.dtype),
    }
    return (
        getattr(sys, "_is_gil_enabled", lambda: True)()
        and all(words[field] == value for field, value in wanted.items())
        and (words[_ArrayField.RANK] & 0xFFFFFFFF, words[_ArrayField.FLAGS] & 0xFFFFFFFF) == (3, probe.flags.num)
    )


def make(
    code: int,
    form: CallForm,
    table: Array,
    slots: Array,
    slot_numbers: Sequence[int],
    in_use: ctypes.c_int64,
    error: Callable[..., Error],
) -> Shortcut:
    """A shortcut that runs a measured table. `error(row, *words)` must keep the table's code and memory alive."""

    def fail(words: bytes) -> None:
        *details, row = np.frombuffer(words, np.int64).tolist()
        raise error(row, *details)

    forms, names = (*form.inputs, *form.outputs), tuple(form.names)
    shapes = [np.array(shape, np.int64) for shape, _ in forms]
    arguments = [
        [slot, id(each), id(each[1]), len(shape), address_of(shape), id(name), *_USUAL]
        for slot, each, shape, name in zip_longest(slot_numbers, forms, shapes, names)
    ]
    for number, position in form.in_inputs.items():
        arguments[position][_Argument.FLAGS] |= _WRITEABLE
        arguments[len(form.inputs) + number][_Argument.INPUT] = position
    for position, start, stop in form.index_ranges:
        (shape, dtype), known = forms[position], arguments[position]
        start, stop = max(start, known[_Argument.START]), min(stop, known[_Argument.STOP])
        known[_Argument.INDICES :] = math.prod(shape), dtype.itemsize, start, stop
    if not _is_possible() or any(each[_Argument.INDICES] > _MOST_INDICES for each in arguments):
        return no_shortcut
    objects = None, np.ndarray, np.empty, fail, BY_NAME
    scratch = _scratch()
    head = [len(form.inputs), len(forms), address_of(table), len(table), address_of(slots), address_of(scratch)]
    head += [ctypes.addressof(in_use), *map(id, objects)]
    record = np.array(head + [word for each in arguments for word in each], np.int64)
    kept = record, forms, names, shapes, table, slots, scratch, in_use, objects
    function: Shortcut = _new_function(_definition(code), kept, None)
    return function
