"""Runs a function of one tensor in ONNX Runtime or OpenVINO, by way of ONNX."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Session = Callable[[np.ndarray], np.ndarray]


class Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class Exported:
    """Exports at the first call. As in `torch.compile`, a size is dynamic once it has changed."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], load: Callable[[bytes], Session]
    ) -> None:
        self.module = Function(function).eval()
        self.load = load
        self.sizes: list[int | None] = []
        self.session: Session | None = None

    def __call__(self, x: Tensor) -> Tensor:
        known = zip(self.sizes or x.shape, x.shape, strict=True)
        sizes = [old if old == new else None for old, new in known]
        if self.session is None or sizes != self.sizes:
            self.sizes = sizes
            self.session = self.load(self.export(x))
        return torch.from_numpy(self.session(x.numpy()))

    def export(self, x: Tensor) -> bytes:
        dynamic = {i: torch.export.Dim.DYNAMIC for i, size in enumerate(self.sizes) if size is None}
        with torch.autocast("cpu", enabled=False):  # the engines choose their own precision
            program = torch.onnx.export(self.module, (x,), dynamic_shapes=(dynamic,), verbose=False)
        return program.model_proto.SerializeToString()


def onnxruntime_session(model: bytes | str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_onnxruntime(model: bytes) -> Session:
    session = onnxruntime_session(model)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


def load_openvino(model: bytes, bfloat16: bool) -> Session:
    sys.modules["openvino_telemetry"] = None  # OpenVINO then reports nothing to its makers
    import openvino

    core = openvino.Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        # Left alone, it picks bfloat16 on the CPUs that have it.
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
    }
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    return lambda x: compiled(x)[0]
