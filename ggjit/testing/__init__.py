"""Tools for testing devices, kernels and schedulers."""

from ggjit.testing.checking import check_device
from ggjit.testing.comparison import compare_devices
from ggjit.testing.kernels import check_kernels
from ggjit.testing.random_problems import device_lists, graphs, random_devices, random_graph
from ggjit.testing.schedules import check_schedule, compare_policies
from ggjit.testing.simulated import SimulatedDevice

__all__ = [
    "SimulatedDevice",
    "check_device",
    "check_kernels",
    "check_schedule",
    "compare_devices",
    "compare_policies",
    "device_lists",
    "graphs",
    "random_devices",
    "random_graph",
]
