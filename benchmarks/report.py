"""A run's results, and their Markdown tables."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.measure import Figures, Options, Result

LABELS = {
    "eager": "eager",
    "inductor": "Inductor",
    "tarry": "Tarry",
    "compiled": "Tarry, compiled",
    "captured": "Tarry, captured",
    "xla_cpu": "XLA's CPU plugin",
    "torch_xla": "PyTorch/XLA",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


@dataclass
class Report:
    cpu: str
    torch_version: str
    options: Options
    engines: list[str]
    peak_gflops: float
    results: dict[str, Result] = field(default_factory=dict)

    def setting(self) -> str:
        threads = f"{self.options.threads} thread{'s' * (self.options.threads != 1)}"
        precision = "bfloat16 autocast" if self.options.bfloat16 else "float32"
        return f"{self.cpu}, {threads}, {precision}, PyTorch {self.torch_version}"

    def problems(self) -> list[str]:
        return [
            f"`{name}` {'disagrees with eager' if figures else 'failed'} under {LABELS[engine]}."
            for name, result in self.results.items()
            for engine, figures in result.engines.items()
            if figures is None or figures.agrees is False
        ]


def table(report: Report, title: str, cell: Callable[[Figures, Result], str]) -> str:
    def text(engine: str, result: Result) -> str:
        if engine not in result.engines:
            return ""
        figures = result.engines[engine]
        return cell(figures, result) if figures else "failed"

    rows = [
        ["workload", *(LABELS[engine] for engine in report.engines)],
        ["---", *("--:" for _ in report.engines)],
    ]
    for name, result in report.results.items():
        rows.append([f"`{name}`", *(text(engine, result) for engine in report.engines)])
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def speed_ups(report: Report) -> list[str]:
    groups = [[engine] for engine in report.engines if engine != "tarry"]
    groups += [["eager", "inductor"], ["onnxruntime", "openvino"]]
    lines = []
    for peers in groups:
        ratios = [
            min(result.engines[peer].step_ms for peer in peers) / result.engines["tarry"].step_ms
            for result in report.results.values()
            if all(result.engines.get(engine) for engine in ("tarry", *peers))
        ]
        if ratios:
            against = "the faster of " * (len(peers) > 1) + " and ".join(map(LABELS.get, peers))
            lines.append(
                f"Tarry is {statistics.geometric_mean(ratios):.2f} times as fast as {against} "
                f"(geometric mean of {len(ratios)}; the lowest is {min(ratios):.2f})."
            )
    return lines


def markdown(report: Report) -> str:
    def throughput(figures: Figures, result: Result) -> str:
        gflops = 1e3 * result.gflop / figures.step_ms
        return f"{gflops:.0f} ({gflops / report.peak_gflops:.0%})" if gflops else ""

    def errors(figures: Figures, _: Result) -> str:
        return ", ".join(f"{e:.0e}" if e else "0" for e in figures.errors or []) or "not compared"

    peak = f"the float32 FMA peak of {report.peak_gflops:.0f}"
    sections = [
        f"{report.setting()}.",
        table(report, "Step, ms", lambda figures, _: f"{figures.step_ms:.2f}"),
        "\n".join(f"- {line}" for line in speed_ups(report) + report.problems()),
        table(
            report, "First step from empty caches, s", lambda figures, _: f"{figures.first_s:.2f}"
        ),
        table(report, "Peak memory, MB", lambda figures, _: f"{figures.peak_mb:.0f}"),
        table(report, f"GFLOP/s, and share of {peak}", throughput),
        table(report, "Relative difference from eager, first and third step", errors),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
