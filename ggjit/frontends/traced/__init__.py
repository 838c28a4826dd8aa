"""Arrays that act as NumPy's do, and build a graph in place of computing.

An `array` is a view of a `storage`, which holds the newest version of some memory as a tensor. NumPy hands its
`ufuncs` and its `functions` to such arrays through `__array_ufunc__` and `__array_function__`, and ggjit's own
functions reach them through `interop`. `numbers` stand for the scalars that change from call to call.
"""

from ggjit.frontends.traced import functions, indexing, ufuncs  # noqa: F401  # they register what NumPy hands over
from ggjit.loops.lowerings import affine  # noqa: F401  # it lowers the view behind sliding windows
