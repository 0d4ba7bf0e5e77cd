"""Draws each engine's speed relative to eager's."""

from pathlib import Path

from benchmarks.report import LABELS, Report

COLOURS = {
    "tarry": "#0072b2",
    "compiled": "#56b4e9",
    "captured": "#003c5f",
    "xla_cpu": "#009e73",
    "torch_xla": "#d55e00",
    "inductor": "#e69f00",
    "onnxruntime": "#999999",
    "openvino": "#cc79a7",
}


def draw(report: Report, path: Path) -> bool:
    """Returns False if there is nothing to draw: that takes eager and one other engine."""
    # Imported here, so that it does not add to the memory of the measured processes.
    import matplotlib
    from matplotlib.figure import Figure

    bars = {engine: {} for engine in COLOURS}  # speed-up by height on the page
    ticks = {}
    row = 0.0
    for name, result in report.results.items():
        eager = result.engines.get("eager")
        engines = [engine for engine in COLOURS if result.engines.get(engine)]
        if eager and engines:
            ticks[row + (len(engines) - 1) / 2] = name
            for offset, engine in enumerate(engines):
                bars[engine][row + offset] = eager.step_ms / result.engines[engine].step_ms
            row += len(engines) + 0.8
    if not ticks:
        return False

    figure = Figure(figsize=(8, 1.4 + 0.17 * row), layout="constrained")
    axes = figure.subplots()
    for engine, ratios in bars.items():
        if ratios:
            style = {"height": 0.9, "color": COLOURS[engine], "label": LABELS[engine]}
            drawn = axes.barh(list(ratios), list(ratios.values()), **style)
            axes.bar_label(drawn, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(list(ticks), list(ticks.values()))
    axes.set_ylim(row - 1, -1)
    axes.set_xlabel(f"times as fast as eager PyTorch\n{report.setting()}", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    # Fixed ids and no date, so that the file changes only when the figures do.
    with matplotlib.rc_context({"svg.hashsalt": "tarry"}):
        figure.savefig(path, metadata={"Date": None})
    return True
