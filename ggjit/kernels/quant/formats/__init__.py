"""Quantised weight formats, a file to each. One says how its blocks decode; generators do the rest."""

from __future__ import annotations

from ggjit.discovery import load_package
from ggjit.graph.dtypes import DType
from ggjit.kernels.quant.blocks import FORMATS, WeightFormat


def format_of(dtype: DType) -> WeightFormat | None:
    load_package(__name__)
    return FORMATS.get(dtype)
