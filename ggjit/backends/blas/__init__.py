"""The blas device: an accelerator that calls NumPy's BLAS, LAPACK, FFT and sort on host buffers."""

from ggjit.backends.blas.device import BlasDevice
from ggjit.backends.registry import register_backend

_DEVICES = [BlasDevice()]
register_backend("blas", lambda: _DEVICES)
