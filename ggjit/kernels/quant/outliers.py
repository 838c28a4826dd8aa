"""The rule by which a product sets a row's largest activations aside, to multiply them in float32.

Rounding a part of 32 activations to 8 bits adds noise in proportion to its peak. That is harmless while the peak
counts in the result. If its weights are zero, the result is made of the small values that the rounding has erased.

The weights are not consulted. Instead, the noise must be small beside the energy that a row keeps when *any*
sixteenth of its values is left out. With m for that many values, and any cap, this energy is at least

    Σ min(x², cap²) − m · cap²

The cap is chosen so that Σ peak² = `NOISE_RATIO` · m · cap², and a row passes if Σ min(x² / cap², 1) ≥ 2m. Its relative
squared error is then about 32 / (12 · 127²) · `NOISE_RATIO` = 1e-3 at most. While a row fails, the values above half
of its largest remaining one become *outliers*, which count as zero among the peaks. Each of them is above the cap and
adds 1 to the sum, so there are fewer than 2m.
"""

from __future__ import annotations

from typing import Any

NOISE_RATIO = 6  # half of what the bound of 2e-3 allows


def enough(inner: Any) -> Any:
    """Returns 2m for a row of `inner` values, which is a size or an IR value.

    A short row allows for a few more outliers than a sixteenth.
    """
    return inner // 8 + 8
