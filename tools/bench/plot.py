"""Draws the summary table of docs/performance.md as docs/performance.svg."""

from __future__ import annotations

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = Path(__file__).parents[2] / "docs" / "performance.md"
ROW = re.compile(r"^\| `[\w-]+` \| (.+) \| (.+) \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|$", re.MULTILINE)


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilec"})
    figure, axes = plt.subplots(figsize=(10, 6.4), layout="constrained")
    for work, peer, *ratios in reversed(ROW.findall(PAGE.read_text())):
        mean, lowest, highest = map(float, ratios)
        spread = [[mean - lowest], [highest - mean]]
        axes.errorbar([mean], [f"{work} / {peer}"], xerr=spread, fmt="o", color="C0" if mean >= 1 else "C3")
    axes.axvline(1, color="gray", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.6, 0.8, 1, 1.5, 2, 3, 5]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlabel("Speed relative to the peer: geometric mean and range")
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
