import codecs
import os
import re
import socket
import subprocess
import sys

import pytest
import torch

import finetune
import tarry
from inputs import load_model, read_text

TEXT = "Zoë’s naïve café\n\n\tпривет, 世界 🙂\nthe end\n"
STEPS = 10


@pytest.fixture
def file(tmp_path):
    return tmp_path / "book.txt"


def error_of(*argv):
    """The message that the demo exits with, which must be a single line."""
    with pytest.raises(SystemExit) as stopped:
        finetune.main([str(word) for word in argv])
    message = stopped.value.code
    assert message.startswith("error: ") and "\n" not in message
    return message


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "bom"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_text_reads_like_a_clean_file(file, encoding, mark, line_end):
    file.write_bytes((mark + TEXT.replace("\n", line_end)).encode(encoding))
    assert read_text(file) == TEXT


def test_marks_of_joined_files_are_dropped(file):
    file.write_bytes(2 * TEXT.encode("utf-8-sig") + b"\x1a")
    assert read_text(file) == 2 * TEXT


def test_a_legacy_encoding_is_asked_for_and_not_guessed(file):
    file.write_bytes("first\ncafé\n".encode("cp1252"))
    assert re.search("not text in UTF-8.* --encoding", error_of("--text", file))
    assert "byte 0xe9 in position 9" in error_of("--text", file, "--encoding", "utf-8")
    assert read_text(file, "cp1252") == "first\ncafé\n"
    assert "not the name of a text encoding" in error_of("--text", file, "--encoding", "klingon")


@pytest.mark.parametrize("data", [b"", b" \r\n\t\n", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_empty_file(file, data):
    file.write_bytes(data)
    assert error_of("--text", file) == f"error: {file} is empty"


def test_missing_file(file):
    assert error_of("--text", file) == f"error: cannot read {file}: No such file or directory"


def test_folder(tmp_path):
    assert error_of("--text", tmp_path) == f"error: {tmp_path} is a folder, not a text file"


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(range(256)), bytes(64)])
def test_binary_file(file, data):
    file.write_bytes(data)
    assert re.match(f"error: {file} is (binary, )?not text", error_of("--text", file))


def test_stray_zero_byte_is_not_taken_for_utf16(file):
    file.write_bytes(b"a first line\nand a second one\0\n\nthe end\n")
    assert error_of("--text", file).endswith("line 2 holds '\\x00'")


def test_accents_are_composed(file):
    file.write_text("cafe\u0301", encoding="utf-8")
    assert read_text(file) == "caf\u00e9"


def test_text_shorter_than_a_sequence(file):
    file.write_text("one two three")
    assert "too short: it has 3 tokens" in error_of("--text", file)


def test_sequence_longer_than_the_model_takes():
    assert "between 2 and 1024" in error_of("--length", 1025)


def test_missing_model_folder(tmp_path):
    assert "no such folder" in error_of("--model", tmp_path / "model")


def test_folder_without_a_model(tmp_path):
    assert f"cannot load the model {tmp_path}: " in error_of("--model", tmp_path)


def test_unreachable_hub(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening: connections are refused
        env = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "no_proxy": "127.0.0.1",
        }
        result = subprocess.run(
            [sys.executable, finetune.__file__], env=env, capture_output=True, text=True
        )
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert line.startswith(f"error: cannot load the model {finetune.DEFAULT_MODEL}: ")


def train(device):
    model, tokenizer = load_model(finetune.DEFAULT_MODEL)
    batches = finetune.draw_batches(tokenizer, finetune.language_reference(), STEPS)
    return finetune.train(model, batches, device)


@pytest.fixture(scope="module")
def lazy_run():
    """Tarry's losses, and the counters of each step."""
    losses, counters = [], []
    for step in train(tarry.device()):
        losses.append(step.loss)
        counters.append(tarry.stats())
        tarry.reset_stats()
    return losses, counters


@pytest.fixture
def steady_counters(lazy_run):
    return lazy_run[1][finetune.WARM_UP_STEPS :]


def test_losses_are_eagers(lazy_run):
    expected = [step.loss for step in train(torch.device("cpu"))]
    assert len(expected) == STEPS
    assert lazy_run[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("counter", "expected"),
    [("programs_launched", 1), ("programs_compiled", 0), ("kernels_compiled", 0)],
)
def test_steady_step_is_one_cached_program(steady_counters, counter, expected):
    counts = [counters[counter] for counters in steady_counters]
    assert counts == [expected] * (STEPS - finetune.WARM_UP_STEPS)


def should_be_fused(op):
    """Whether an op, named as in "aten::sum.dim_IntList", is elementwise, reduces or normalises."""
    name = op.removeprefix("aten::").partition(".")[0]
    # PyTorch's tags leave these families out.
    if re.search("norm|softmax|loss|dropout|foreach|fused_adam|fill|zero|copy", name):
        return True
    packet = getattr(torch.ops.aten, name)
    tags = {tag.name for overload in packet.overloads() for tag in getattr(packet, overload).tags}
    return bool(tags & {"pointwise", "reduction"})


def test_ops_that_should_be_fused_are_recognised():
    fused = ["aten::add_.Tensor", "aten::sum.dim_IntList", "aten::native_layer_norm_backward"]
    others = ["aten::sort.stable", "aten::embedding_dense_backward", "aten::mm"]
    assert list(filter(should_be_fused, fused + others)) == fused


def test_steady_step_leaves_no_fusible_op_to_aten(steady_counters):
    called = {op for step in steady_counters for op, count in step["aten_calls"].items() if count}
    assert sorted(filter(should_be_fused, called)) == []


def test_demo_prints_both_runs_and_a_sample(file, capsys):
    file.write_text("The quick brown fox jumps over the lazy dog.\n" * 8, encoding="utf-16")
    finetune.main(["--text", str(file), "--steps", "4", "--batch", "1", "--length", "16"])
    output = capsys.readouterr().out
    rows = re.findall(r"^ +\d +(\d+\.\d+) +(\d+\.\d+) +\d+ +\d+$", output, re.MULTILINE)
    eager, lazy = ([float(loss) for loss in column] for column in zip(*rows, strict=True))
    assert len(eager) == 4 and eager[-1] < eager[0]
    assert lazy == pytest.approx(eager, abs=1e-3)
    assert "Steady step: eager" in output
    assert re.search("quick|fox|dog", output.partition("A sample")[2])
