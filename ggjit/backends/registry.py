"""Finds the devices. Each module beside this one, and each plug-in, may register a backend that lists some."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ggjit import discovery
from ggjit.backends.device import Device
from ggjit.errors import ArgumentError, DeviceError, Error
from ggjit.locks import Lock

_backends: dict[str, BackendRegistration] = {}


class BackendRegistration(discovery.Registration):
    """A registered backend: its `name`, its `devices()`, and the `reason` if it could not list them."""

    def __init__(self, name: str, list_devices: Callable[[], Iterable[Device]]) -> None:
        super().__init__(lambda: _backends.__delitem__(name))
        self.name, self.reason = name, ""
        self._list_devices = list_devices
        self._is_builtin = _is_builtin(list_devices)
        self._devices: list[Device] | None = None
        self._lock = Lock()

    def devices(self) -> list[Device]:
        """A user's backend is asked once. A built-in one follows the settings, so it is asked every time."""
        with self._lock:
            if self._devices is None or self._is_builtin:
                try:
                    self._devices, self.reason = [_checked(each) for each in self._list_devices()], ""
                except Exception as error:
                    if self._is_builtin and isinstance(error, Error):
                        raise  # a setting is wrong, and running elsewhere would hide that
                    self._devices, self.reason = [], discovery.describe(error)
            return list(self._devices)

    def __repr__(self) -> str:
        return f"<backend {self.name}>"


def _is_builtin(list_devices: object) -> bool:
    return str(getattr(list_devices, "__module__", "")).startswith("ggjit.backends.")


def _checked(device: object) -> Device:
    if not isinstance(device, Device):
        raise TypeError(f"it lists {device!r}, which is not a Device")
    if missing := [name for name in ("name", "type", "memory") if not hasattr(device, name)]:
        raise TypeError(f"its {type(device).__name__} has no {', '.join(missing)}")
    return device


def register_backend(name: str, list_devices: Callable[[], Iterable[Device]]) -> BackendRegistration:
    """Adds the devices that `list_devices()` gives, when they are first needed, to `devices()`.

    If it raises, as for a missing driver, the backend has no devices, and the handle and `ggjit devices` say why.
    """
    if not isinstance(name, str) or not name or not callable(list_devices):
        raise ArgumentError(
            f"register_backend: expected a name and a function that lists devices, got {name!r}, {list_devices!r}"
        )
    if not _is_builtin(list_devices):
        discovery.load_package("ggjit.backends")  # so that ours keep their names
    if name in _backends:
        raise ArgumentError(f"register_backend: there is already a backend named {name!r}")
    _backends[name] = BackendRegistration(name, list_devices)
    return _backends[name]


def _load() -> None:
    discovery.load_package("ggjit.backends")
    discovery.load_plugins()


def _survey() -> tuple[list[Device], dict[str, str]]:
    _load()
    found: dict[str, Device] = {}
    reasons = {}
    for backend in list(_backends.values()):
        for each in backend.devices():
            if found.setdefault(each.name, each) is not each:
                reasons[backend.name] = f"another device is already named {each.name!r}"
        if backend.reason:
            reasons[backend.name] = backend.reason
    return sorted(found.values(), key=lambda device: -device.priority), discovery.problems | reasons


def devices() -> list[Device]:
    """Every device that can be used here, best first."""
    return _survey()[0]


def problems() -> dict[str, str]:
    """By name, why a backend, a plug-in or a module of kernels is not available."""
    return _survey()[1]


def device(name_or_index: str | int | Device | None = None, *, type: str | None = None) -> Device:
    """The device with a name, or at an index in `devices()`, or the best one of a type."""
    if isinstance(name_or_index, Device):
        _load()  # plug-ins may have kernels for it
        return name_or_index
    everything, reasons = _survey()
    found = [each for each in everything if type in (None, each.type)]
    if isinstance(name_or_index, int):
        found = found[name_or_index:][:1] if name_or_index >= -len(found) else []
    elif name_or_index is not None:
        found = [each for each in found if each.name == name_or_index]
    if not found:
        wanted = ("" if name_or_index is None else f" {name_or_index!r}") + (f" of type {type!r}" if type else "")
        causes = "".join(f"; {name} did not load ({reason})" for name, reason in reasons.items())
        raise DeviceError(
            f"there is no device{wanted}; the devices are {', '.join(d.name for d in everything)}{causes}"
        )
    return found[0]
