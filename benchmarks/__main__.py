"""Times workloads under several engines, side by side.

Each engine runs in a process of its own, and the processes take turns. A step is done when all
its work has ended and its result is on the host; the time given is the median after warm-up.
Peak memory is the whole process's. For ONNX Runtime and OpenVINO it includes PyTorch and the
exporter, and their first step includes exporting.

`compiled` is Tarry under `torch.compile`, and `captured` is Tarry with the whole step in a
`torch.accelerator.Graph`, and a capturable optimizer.

`xla_cpu` is Tarry with OpenXLA's CPU plugin in place of its own back end, and `torch_xla` is
PyTorch/XLA 2.9 on its CPU device. Both use every core, whatever `--threads` says.

Inductor is shown at its best. Weights are frozen for inference, and it gets the lowest figures
of its variants: the defaults, max-autotune with the C++ wrapper, and an eager optimizer. It needs
about half an hour for the ten workloads, so pass `--engines eager,tarry` while tuning.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import torch

from benchmarks import chart, machine
from benchmarks.engines import ENGINES
from benchmarks.measure import SUITES, WORKLOADS, Options, measure
from benchmarks.report import Report, markdown


def subset_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name for word in text.split(",") for name in SUITES.get(word, [word])]
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return list(dict.fromkeys(names))

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--only",
        type=subset_of(WORKLOADS),
        default=[name for name in WORKLOADS if name not in SUITES["zoo"]],
        help=",".join([*SUITES, *WORKLOADS]),
    )
    add("--engines", type=subset_of(ENGINES), default=list(ENGINES), help=",".join(ENGINES))
    add("--threads", type=int, default=torch.get_num_threads(), help="(%(default)s)")
    add("--untuned", action="store_true", help="give Inductor only its default settings")
    add("--bfloat16", action="store_true", help="run under bfloat16 autocast")
    add(
        "--output",
        type=Path,
        default=Path("build/bench"),
        help="the folder for results.json, results.md and chart.svg (%(default)s)",
    )
    args = parser.parse_args()
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    return args


def main() -> int:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    options = Options(args.threads, args.bfloat16, args.untuned)
    peak = machine.fma_peak_gflops(args.threads)
    report = Report(machine.cpu_name(), str(torch.__version__), options, args.engines, peak)

    for name in args.only:
        result = report.results[name] = measure(name, args.engines, options)
        times = (
            f"{e} {figures.step_ms:.2f} ms" for e, figures in result.engines.items() if figures
        )
        print(f"{name}: {', '.join(times)}", file=sys.stderr)
        # Written after each workload, so that an interrupted run keeps what it has.
        (args.output / "results.json").write_text(json.dumps(dataclasses.asdict(report), indent=1))
        (args.output / "results.md").write_text(markdown(report))

    if not chart.draw(report, args.output / "chart.svg"):
        (args.output / "chart.svg").unlink(missing_ok=True)  # it shows an earlier run
    print(f"\n{markdown(report)}\nThe files are in {args.output}.")
    return 1 if report.problems() else 0


if __name__ == "__main__":
    sys.exit(main())
