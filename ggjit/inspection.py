"""What the Array API standard lets a program ask of a namespace: its capabilities, devices and dtypes."""

from __future__ import annotations

from typing import Any

from ggjit.backends.registry import devices
from ggjit.graph.dtype_info import isdtype
from ggjit.graph.dtypes import BFLOAT16, COMPLEX64, FLOAT16, FLOAT32, INT64, PLAIN, DType
from ggjit.graph.scopes import Pin
from ggjit.graph.shapes import MAX_RANK


class NamespaceInfo:
    """The answers are the same for every device, as a plan places a node elsewhere if a device lacks its dtype."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> None:
        """There is none: the scheduler chooses one for each node that is not pinned."""

    def devices(self) -> list[str]:
        """The names of the devices that can hold any tensor, which leaves out accelerators such as `blas`."""
        return [device.name for device in devices() if device.type != "accelerator"]

    def default_dtypes(self, *, device: Pin = None) -> dict[str, DType]:
        return {"real floating": FLOAT32, "complex floating": COMPLEX64, "integral": INT64, "indexing": INT64}

    def dtypes(self, *, device: Pin = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """The standard's dtypes, by name. The 16-bit floats are not among those."""
        standard = (dtype for dtype in PLAIN if dtype not in (FLOAT16, BFLOAT16))
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    return NamespaceInfo()
