"""Draw the first table of docs/benchmarks.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

PAGE = Path(__file__).parent.parent / "docs/benchmarks.md"
TIMES = "\N{MULTIPLICATION SIGN}"
ROW = re.compile(  # work, peer, ratio and target
    rf"^\| ([^|]+) \| ([^|]+) \|.* \| ([\d,.]+){TIMES} \| (?:([\d.]+){TIMES})?[^|]*\|$", re.M
)


def main():
    rows = ROW.findall(PAGE.read_text().split("\n## ")[1])[::-1]
    names = [f"{work} / {peer}".replace("`", "") for work, peer, _, _ in rows]
    ratios = [float(ratio.replace(",", "")) for _, _, ratio, _ in rows]
    targets = {place: float(row[3]) for place, row in enumerate(rows) if row[3]}
    colours = ["#d08030" if r < targets.get(at, 0) else "#4878a8" for at, r in enumerate(ratios)]
    figure = Figure(figsize=(9.5, 1 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.barh(names, ratios, color=colours, log=True)
    axes.scatter(list(targets.values()), list(targets), 150, "black", marker="|", label="target")
    for place, ratio in enumerate(ratios):
        axes.text(1.1 * max(ratio, targets.get(place, 0)), place, f"{ratio:,g}{TIMES}", va="center")
    axes.set(xlabel="times as fast as the peer", xlim=(0.9, 3 * max(ratios)))
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="center right", frameon=False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


if __name__ == "__main__":
    main()
