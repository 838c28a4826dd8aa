"""NumPy's functions, for traced arrays. Most are written in NumPy itself, and so get its dtypes for free."""

from ggjit.frontends.traced.functions import (  # noqa: F401  # each registers its functions
    algebra,
    creation,
    elementwise,
    gathering,
    histograms,
    joining,
    reductions,
    signals,
    sorting,
    statistics,
    views,
)
