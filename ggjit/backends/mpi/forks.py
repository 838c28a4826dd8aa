"""Lets a forked child of a rank exit, which mpi4py would prevent.

When Python has ended, mpi4py calls `MPI_Finalize`, in a child too, where it waits for ever for the other ranks. The
first thing that `MPI_Finalize` does is to delete the attributes of `COMM_SELF`, and MPICH gives up if that fails. So
one attribute has a deleter that fails in any other process. It is native code, as Python cannot run by then.
"""

from __future__ import annotations

import ctypes
import os

from mpi4py import MPI

from ggjit.kernels.jit import cache, llvm

_SOURCE = """
declare i32 @getpid()

define i32 @copy(ptr %communicator, i32 %key, ptr %rank_process, ptr %value, ptr %copy, ptr %is_copied) nounwind {
  store i32 0, ptr %is_copied
  ret i32 0
}

define i32 @delete(ptr %communicator, i32 %key, ptr %value, ptr %rank_process) nounwind {
  %process = call i32 @getpid()
  %expected = ptrtoint ptr %rank_process to i32
  %is_child = icmp ne i32 %process, %expected
  %status = zext i1 %is_child to i32
  ret i32 %status
}
"""


def skip_finalize_in_children() -> None:
    if not hasattr(os, "fork"):
        return
    imports = {"getpid": llvm.function_address(ctypes.CDLL(None).getpid)}
    code = cache.load(_SOURCE, lambda: _SOURCE, llvm.Machine(""), ["copy", "delete"], imports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(code))  # it must outlive the interpreter
    key, process = ctypes.c_int(), ctypes.c_void_p(os.getpid())
    copy, delete = (ctypes.c_void_p(code.addresses[name]) for name in ("copy", "delete"))
    if ctypes.CDLL(MPI.__file__).MPI_Comm_create_keyval(copy, delete, ctypes.byref(key), process) == MPI.SUCCESS:
        MPI.COMM_SELF.Set_attr(key.value, 0)
