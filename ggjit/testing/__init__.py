"""Tools for testing devices."""

from ggjit.testing.checking import check_device
from ggjit.testing.comparison import compare_devices
from ggjit.testing.simulated import SimulatedDevice

__all__ = [
    "SimulatedDevice",
    "check_device",
    "compare_devices",
]
