"""Finds the devices. Each module beside this one, and each plug-in, may register a backend that lists some."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ggjit import discovery
from ggjit.backends.device import Device
from ggjit.errors import ArgumentError, DeviceError, Error
from ggjit.locks import Lock

_backends: dict[str, BackendRegistration] = {}
_unverified: set[str] = set()
"""The backends that are asked for their devices only when one of them is named."""

_Survey = tuple[list[Device], dict[str, str]]


class UnavailableError(Exception):
    """Why a built-in backend has no devices here, in words for the user."""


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
                except UnavailableError as error:
                    self._devices, self.reason = [], str(error)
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
    if lack := _lack_of(device):
        raise TypeError(f"its {lack}")
    return device


def _lack_of(device: Device) -> str:
    missing = [name for name in ("name", "type", "memory") if not hasattr(device, name)]
    return f"{type(device).__name__} has no {', '.join(missing)}" if missing else ""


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
        if name in _backends:  # one of ours registers again if Ctrl-C stopped its import
            raise ArgumentError(f"register_backend: there is already a backend named {name!r}")
    _backends[name] = BackendRegistration(name, list_devices)
    return _backends[name]


def register_unverified_backend(name: str, list_devices: Callable[[], Iterable[Device]]) -> None:
    """Registers a built-in backend that has never passed its tests on real hardware.

    Its devices, named "name:N", are not `automatic`, so a plan that names none of them does not even list them.
    """
    register_backend(name, list_devices)
    _unverified.add(name)


def _load() -> None:
    discovery.load_package("ggjit.backends")
    discovery.load_plugins()


def _survey(only_for: str | None = None) -> _Survey:
    """Lists the devices and the problems. With `only_for`, an unverified backend is asked only if it has that name."""
    _load()
    found: dict[str, Device] = {}
    reasons = {}
    for backend in list(_backends.values()):
        if backend.name in _unverified and only_for not in (None, backend.name):
            continue
        for each in backend.devices():
            if found.setdefault(each.name, each) is not each:
                reasons[backend.name] = f"another device is already named {each.name!r}"
        if backend.reason:
            reasons[backend.name] = backend.reason
    return sorted(found.values(), key=lambda device: -device.priority), discovery.problems | reasons


def devices() -> list[Device]:
    """Every device that can be used here, best first."""
    return _survey()[0]


def automatic_devices() -> list[Device]:
    """The devices for a plan that names none, best first."""
    found, _ = _survey(only_for="")
    return [each for each in found if each.automatic]


def problems() -> dict[str, str]:
    """The reason, by name, why each backend, plug-in or module of kernels is not available."""
    return _survey()[1]


def device(name_or_index: str | int | Device | None = None, *, type: str | None = None) -> Device:
    """The device with a name, or at an index in `devices()`, or the best one of a type.

    A name may end in options for the device, as in "webgpu:0,memory=2GiB".
    """
    if isinstance(name_or_index, Device):
        if lack := _lack_of(name_or_index):
            raise DeviceError(f"a device needs a name, a type and memory, but this {lack}")
        _load()  # plug-ins may have kernels for it
        return name_or_index
    if isinstance(name_or_index, int):
        found = [each for each in devices() if type in (None, each.type)]
        found = found[name_or_index:][:1] if name_or_index >= -len(found) else []
    else:
        found = automatic_devices() if name_or_index is None else _named(name_or_index)
        found = [each for each in found if type in (None, each.type)]
    if not found:
        everything, reasons = _survey()
        wanted = ("" if name_or_index is None else f" {name_or_index!r}") + (f" of type {type!r}" if type else "")
        causes = "".join(f"; {name} did not load ({reason})" for name, reason in reasons.items())
        names = ", ".join(each.name + " (only when named)" * (not each.automatic) for each in everything)
        raise DeviceError(f"there is no device{wanted}; the devices are {names}{causes}")
    return found[0]


def _named(text: str) -> list[Device]:
    name, *options = str(text).split(",")
    listed, _ = _survey(only_for=name.partition(":")[0])
    if exact := [each for each in listed if each.name == text]:
        return exact
    pairs = (option.partition("=") for option in options)
    settings = {key.strip(): value.strip() for key, _, value in pairs}
    return [each.configured_with_options(settings) for each in listed if each.name == name]
