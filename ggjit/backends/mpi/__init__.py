"""The other ranks of an MPI job, as the devices "mpi:1", "mpi:2" and so on. MPI is loaded only on request."""

from __future__ import annotations

from ggjit.backends.device import Device
from ggjit.backends.registry import UnavailableError, register_backend
from ggjit.errors import DeviceError
from ggjit.locks import Lock

_outcome: list[Device] | BaseException | None = None
_lock = Lock()


def start_mpi() -> list[Device]:
    """Every rank of an MPI job calls this. On rank 0 it gives the other ranks' devices, and adds them to `devices()`.

    On the other ranks it never returns: each serves its best device, and raises `SystemExit` when rank 0 exits.
    """
    global _outcome
    with _lock:
        if _outcome is None:
            _require_libraries()
            from ggjit.backends.mpi import startup

            try:
                _outcome = startup.join()
            except BaseException as error:  # the other ranks cannot join twice
                _outcome = error
        if isinstance(_outcome, BaseException):
            raise _outcome
        return list(_outcome)


def _require_libraries() -> None:
    try:
        import msgspec  # noqa: F401
        from mpi4py import MPI  # noqa: F401
    except (ImportError, RuntimeError) as error:  # mpi4py raises the latter if it finds no MPI library
        cause = str(error).partition("\n")[0]
        raise DeviceError(
            f"MPI cannot start ({cause}); run: pip install mpi4py msgspec, and if the machine has no MPI, "
            "pip install mpich"
        ) from error


def _list_devices() -> list[Device]:
    if _outcome is None:
        raise UnavailableError("it needs mpiexec, and --device mpi:1 or gg.start_mpi()")
    if isinstance(_outcome, BaseException):
        raise UnavailableError(str(_outcome))
    if not _outcome:
        raise UnavailableError("this job has only rank 0; start it with mpiexec -n 2, or more")
    return _outcome


register_backend("mpi", _list_devices)
