"""The ways of running a workload that are compared."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from benchmarks import serving
from benchmarks.workloads import Step, Wrap

ENGINES = (
    *("eager", "inductor", "tarry", "compiled", "captured"),
    *("xla_cpu", "torch_xla", "onnxruntime", "openvino"),
)

# The real PyTorch/XLA needs an older PyTorch. `make bench` installs both there.
PYTHONS = {"torch_xla": Path(__file__).parents[1] / "build/torch_xla/bin/python"}

# The serving engines take one forward pass: no gradients, writes in place or decoding loop.
EXPORTABLE = ("encoder_serve", "resnet50_infer", "distilbert_infer")

# A step that reads values, or whose sizes change, cannot be captured.
CAPTURABLE = (
    *("mlp_train", "lstm_cell_train", "resnet18_train", "bert_train"),
    *("resnet50_infer", "option_pricing", "heat_stencil"),
)


@dataclass(frozen=True)
class Engine:
    device: str = "cpu"
    wrap: Wrap = lambda function, **_: function
    sync: Callable[..., None] = lambda wait=False: None
    stats: Callable[[], dict] = dict
    wrap_step: Callable[[Step], Step] = lambda step: step


def is_training(workload: str) -> bool:
    return workload.endswith("_train")


def variants_of(engine: str, workload: str, bfloat16: bool) -> list[str]:
    """The configurations to try, of which the best counts; none if the engine does not apply."""
    if engine == "inductor":
        return [engine, "inductor-tuned"] + ["inductor-model"] * is_training(workload)
    if engine in ("onnxruntime", "openvino") and workload not in EXPORTABLE:
        return []
    if engine == "captured" and workload not in CAPTURABLE:
        return []
    if engine == "torch_xla" and workload == "llama_generate":
        return []  # it compiles for ten minutes, and then runs out of memory
    if engine in ("xla_cpu", "torch_xla") and workload == "packed_lengths_train":
        return []  # XLA would compile in every step
    if engine == "onnxruntime" and bfloat16:  # it has no counterpart of autocast
        return []
    return [engine]


def set_up(variant: str, training: bool = False, bfloat16: bool = False) -> Engine:
    """Changes process-wide state, so a process sets up one engine only."""
    match variant:
        case "eager":
            return Engine()
        case "tarry" | "xla_cpu":
            import tarry

            tarry.config.device = "cpu" if variant == "tarry" else variant
            return Engine(str(tarry.device()), sync=tarry.sync, stats=tarry.stats)
        case "compiled":
            return replace(set_up("tarry"), wrap=lambda function, **_: torch.compile(function))
        case "captured":
            return replace(set_up("tarry"), wrap_step=captured)
        case "torch_xla":
            os.environ["PJRT_DEVICE"] = "CPU"
            import torch_xla

            return Engine(str(torch_xla.device()), sync=torch_xla.sync)
        case "onnxruntime":
            return Engine(wrap=lambda f: serving.Exported(f, serving.load_onnxruntime))
        case "openvino":
            return Engine(
                wrap=lambda f: serving.Exported(f, lambda m: serving.load_openvino(m, bfloat16))
            )
    return inductor(variant, training)


def captured(step: Step) -> Step:
    """The first call creates the optimizer's state, and the second captures the step."""

    def make_capturable(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for group in optimizer.param_groups:
            group["capturable"] = True

    def results() -> Iterator[torch.Tensor]:
        with register_optimizer_step_pre_hook(make_capturable), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            result = step()
        yield result
        graph = torch.accelerator.Graph()
        with graph:
            result = step()
        while True:
            graph.replay()
            yield result

    return results().__next__


def inductor(variant: str, training: bool) -> Engine:
    """`-tuned` adds max-autotune and the C++ wrapper; `-model` leaves the optimizer eager."""
    from torch._inductor import config, cpu_vec_isa

    # It would silently emit scalar loops, up to eight times slower.
    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("Inductor cannot build vector code with this C++ compiler; set CXX")
    config.freezing = not training
    config.max_autotune = config.cpp_wrapper = variant == "inductor-tuned"

    def wrap(function: Callable, is_optimizer: bool = False) -> Callable:
        return function if is_optimizer and variant == "inductor-model" else torch.compile(function)

    return Engine(wrap=wrap)
