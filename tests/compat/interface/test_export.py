"""Exported programs as StableHLO."""

import pytest
import torch
from torch.testing import assert_close

import torch_xla
from torch_xla import stablehlo


class Model(torch.nn.Module):
    def __init__(self, op=torch.tanh):
        super().__init__()
        self.linear, self.op = torch.nn.Linear(4, 3), op
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return {"y": self.op(self.linear(x) + torch.arange(3) * self.calls).t()}


def test_the_text_and_the_results():
    model, x = Model(), torch.randn(2, 4)
    program = stablehlo.exported_program_to_stablehlo(torch.export.export(model, (x,)))
    text = program.get_stablehlo_text()
    assert "stablehlo.dot_general" in text and "stablehlo.tanh" in text
    assert "-> (tensor<3x2xf32>) {" in text
    found = program(x + 1)
    assert found["y"].device.type == "xla"
    assert (model.calls.item(), model.linear.weight.device.type) == (0, "cpu")
    assert_close(found, model(x + 1), check_device=False)
    with pytest.raises(NotImplementedError, match="only as text"):
        program.get_stablehlo_bytecode()
    with pytest.raises(KeyError, match="only method"):
        program.evaluate("backward", (x,))


def test_saving_and_loading(tmp_path):
    model, x = Model(), torch.randn(2, 4)
    torch_xla.save_torch_model_as_stablehlo(model, (x,), tmp_path)
    loaded = stablehlo.StableHLOGraphModule.load(tmp_path)
    assert "stablehlo.tanh" in (tmp_path / "functions/forward.mlir").read_text()
    assert_close(loaded(x), model(x), check_device=False)
    loaded.save(tmp_path, stablehlo.StableHLOExportOptions(save_weights=False))
    with pytest.raises(FileNotFoundError, match="with its weights"):
        stablehlo.StableHLOGraphModule.load(tmp_path)


def test_what_cannot_be_exported():
    with pytest.raises(TypeError, match="torch.export.export, not a Model"):
        stablehlo.exported_program_to_stablehlo(Model())
    exported = torch.export.export(Model(torch.i0), (torch.ones(2, 4),))
    with pytest.raises(RuntimeError, match="without a lowering"):
        stablehlo.exported_program_to_stablehlo(exported)
