"""`tarry.stablehlo`, which needs no plugin."""

import pytest
import torch

import tarry


def test_the_text_is_of_what_the_tensors_need_and_nothing_is_launched():
    x = torch.ones(2, 3).to("xla")
    tarry.sync(wait=True)
    launched = tarry.stats()["programs_launched"]
    product, other = x @ x.t(), x.tanh()
    text = tarry.stablehlo(product)
    assert "@main(%0: tensor<2x3xf32>) -> (tensor<2x2xf32>)" in text
    assert "stablehlo.dot_general" in text and "stablehlo.tanh" not in text
    assert tarry.stablehlo() == tarry.stablehlo(product, other) != text
    assert tarry.stats()["programs_launched"] == launched
    assert product.tolist() == [[3, 3], [3, 3]]
    assert "stablehlo." not in tarry.stablehlo(product)


def test_an_op_on_the_host_parts_two_modules():
    before, after = tarry.stablehlo(torch.ones(3).to("xla").exp().digamma().sin()).split("// ---")
    assert "stablehlo.exponential" in before and "stablehlo.sine" in after


@pytest.mark.parametrize("wrong", [torch.ones(1), 3, [torch.ones(1)]])
def test_only_device_tensors_are_taken(wrong):
    with pytest.raises(TypeError, match="tensors on the xla device"):
        tarry.stablehlo(wrong)
