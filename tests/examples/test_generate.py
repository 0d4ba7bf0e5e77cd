import pytest

import generate
import tarry

MODEL = "distilbert/distilgpt2"  # small, and downloaded for the other example already


@pytest.mark.parametrize("mode", ["greedy", "beam"])
def test_tokens_are_eagers(mode, capsys):
    generate.main(["Once upon a time", "--model", MODEL, "--mode", mode, "--tokens", "8"])
    output = capsys.readouterr().out
    assert output.startswith("Once upon a time")
    assert "The tokens are the same as eager's." in output


def test_quantised_weights_give_the_tokens_that_they_give_on_the_cpu(capsys):
    model, tokenizer = generate.load_model(MODEL)
    prompt = tokenizer("Once upon a time", return_tensors="pt").input_ids
    want = generate.generate(tarry.quantize(model, "int8"), prompt, 2).tokens
    with tarry.explain() as report:
        generate.main(["Once upon a time", "--model", MODEL, "--weights", "int8", "--tokens", "2"])
    assert "quantized_matmul" in str(report)
    assert capsys.readouterr().out.startswith(f"Once upon a time{tokenizer.decode(want)}\n")


@pytest.mark.parametrize(
    ("argv", "message"), [([""], "the prompt is empty"), (["--tokens", "2000"], "takes 1024")]
)
def test_bad_request_gets_one_line(argv, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}$"):
        generate.main([*argv, "--model", MODEL])
