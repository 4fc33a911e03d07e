"""Draw docs/speed.svg from the column "To the best" of the tables in docs/benchmarks.md."""

from __future__ import annotations

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
PANELS = {
    "Kernels on the CPU": "NumPy, Numba, Intel's OpenCL, Taichi and Warp",
    "Kernels on a GPU": "CuPy's CUDA C and PyTorch",
    "Transfers": "PyTorch and CuPy",
}
"""The sections to draw, and their peers."""


def ratios(section: str) -> dict[str, float]:
    text = (DOCS / "benchmarks.md").read_text().split(f"## {section}\n")[1].split("\n## ")[0]
    found = {}
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        header, _, *rows = ([cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table.splitlines())
        found |= {row[0]: float(row[header.index("To the best")]) for row in rows if row[1]}
    return found


def main() -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "hal", "font.size": 8}
    figure, panels = plt.subplots(1, len(PANELS), figsize=(12, 3.8), layout="constrained")
    for panel, (section, peers) in zip(panels, PANELS.items(), strict=True):
        names, values = zip(*ratios(section).items(), strict=True)
        colours = ["#2a6fb0" if value >= 1 else "#c8742b" for value in values]
        panel.barh(names, [value - 1 for value in values], left=1, color=colours)
        for row, value in enumerate(values):
            panel.annotate(f" {value:g}", (max(value, 1), row), va="center")
        panel.axvline(1, color="black", linewidth=0.6)
        panel.set(xscale="log", xlim=(0.4, 2 * max(values)), title=f"{section}: times the best of\n{peers}")
        panel.invert_yaxis()
        panel.xaxis.set_visible(False)
        panel.spines[:].set_visible(False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
