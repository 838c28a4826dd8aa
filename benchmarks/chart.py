"""Draws docs/images/speed.svg from the table of prompt and decode speeds in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
ROW = r"^\| ([^|]+) \| {} \| \**([\d.]+)×\** \(([\d.]+) to ([\d.]+)\)"


def main() -> None:
    page = (DOCS / "performance.md").read_text()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "ggjit", "font.size": 9})
    figure, panels = plt.subplots(1, 2, figsize=(8, 3.4), sharex=True, sharey=True, layout="constrained")
    for panel, work, colour in zip(panels, ("prompt of 512", "decode"), ("#0072B2", "#E69F00"), strict=True):
        files, *figures = zip(*re.findall(ROW.format(work), page, re.MULTILINE), strict=True)
        ratio, low, high = np.array(figures, float)
        bars = panel.barh(files, ratio, xerr=(ratio - low, high - ratio), color=colour, error_kw={"lw": 0.8})
        panel.bar_label(bars, fmt="%.1f×", padding=3)
        panel.axvline(1, color="grey", linestyle="--", linewidth=0.8)
        panel.set(title=work.capitalize(), xlabel="Times llama.cpp's speed")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(DOCS / "images/speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
