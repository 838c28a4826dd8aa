"""Makes simulated devices from their descriptions on the command line."""

from typing import Any

import ggjit as gg
from ggjit.errors import ArgumentError
from ggjit.quantities import parse_bytes

_MOST_DEVICES = 64


def is_simulated(text: str) -> bool:
    return text.partition(",")[0].partition(":")[0] == "sim"


def resolved(texts: list[str] | None) -> list[str | gg.Device] | None:
    """A description such as "sim:gpu,count=4,speed=30,memory=24GiB" becomes devices, and other names stay."""
    devices: list[str | gg.Device] = []
    for text in texts or ():
        devices += _described(text, len(devices)) if is_simulated(text) else [text]
    return devices or None


def _described(text: str, number: int) -> list[gg.Device]:
    from ggjit.testing import SimulatedDevice

    head, *options = text.split(",")
    arguments: dict[str, Any] = {}
    for key, _, value in (option.partition("=") for option in options):
        if key in ("memory", "bandwidth"):
            arguments[key] = parse_bytes(f"{head}: {key}", value.removesuffix("/s"))
        elif key in ("speed", "latency", "count"):
            try:
                arguments[key] = (int if key == "count" else float)(value)
            except ValueError:
                raise ArgumentError(f"{head}: {key}={value!r} is not a number") from None
        elif key == "ops":
            arguments[key] = value.split("+")
        else:
            raise ArgumentError(
                f"{head} has no option {key!r}; it has count, speed, memory, bandwidth, latency and ops"
            )
    name, count = head.partition(":")[2], arguments.pop("count", None)
    if count is None:
        return [SimulatedDevice(name or f"sim{number}", **arguments)]
    if not 1 <= count <= _MOST_DEVICES:
        raise ArgumentError(f"{head}: count must be from 1 to {_MOST_DEVICES}, not {count}")
    return [SimulatedDevice(f"{name or 'sim'}{each + number * (not name)}", **arguments) for each in range(count)]
